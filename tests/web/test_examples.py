"""The programs in examples/, built as their README says, against `predict`."""

import numpy as np
import pytest

import featherbench
from tests.ports import PORTS, cpp_example, write_pixels
from tests.tiny import run
from tests.web.shipped import assert_same, awkward_files, picture, pictures

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ports")]


def port_of(name):
    if PORTS[name].lacks:
        pytest.skip(PORTS[name].lacks)
    return PORTS[name]


@pytest.mark.parametrize("name", ["Python", "Node", "C++"])
def test_an_example_gives_the_answers_of_predict(name, ruled_bundle, tmp_path):
    port, images = port_of(name), pictures()
    expected = featherbench.load(ruled_bundle).predict(images)
    for key in ("prediction", "unsure", "unfamiliar"):
        assert len({row[key] for row in expected}) > 1
    files = [write_pixels(image, tmp_path / f"{n}{port.suffix}") for n, image in enumerate(images)]
    assert_same(port.answers(ruled_bundle, files), expected)
    files[0].write_bytes(b"no image")
    with pytest.raises(AssertionError, match=r"Cannot read a frame|unsupported image|not an 8-bit"):
        port.answers(ruled_bundle, files[:1])


def test_python_answers_each_frame_of_a_video(ruled_bundle, tmp_path):
    import cv2

    frames, path = [picture(n / 6, size=(32, 24)) for n in range(6)], tmp_path / "lossless.avi"
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"FFV1"), 10, (32, 24))
    for frame in frames:
        video.write(np.array(frame)[..., ::-1])
    video.release()
    expected = featherbench.load(ruled_bundle).predict(frames)
    assert_same(PORTS["Python"].answers(ruled_bundle, [path]), expected)


def test_node_decodes_files_as_predict_does(ruled_bundle, tmp_path):
    predict = featherbench.load(ruled_bundle).predict
    files = awkward_files(tmp_path, predict)
    expected = predict(files)
    assert_same(port_of("Node").answers(ruled_bundle, files), expected, tolerance=0.01)


@pytest.mark.parametrize("content", [b"P6 2 2 255 short", b"P6 1 1 65535 sixsix", b"P6 -1 1 255 a"])
def test_cpp_refuses_a_damaged_image(ruled_bundle, tmp_path, content):
    port_of("C++")
    (tmp_path / "a.ppm").write_bytes(content)
    done = run(tmp_path, *cpp_example(), ruled_bundle, "a.ppm", check=False)
    assert (done.returncode, "unsure=" in done.stdout) == (1, False)
