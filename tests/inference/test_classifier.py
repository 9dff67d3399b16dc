"""`load`, as a program uses it: on frames, and from threads and processes."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

import featherbench
from featherbench.inference import classifier
from tests.export.studies import SMALL, in_runtimes


@pytest.fixture(scope="module")
def model(small_bundle):
    return featherbench.load(small_bundle)


@pytest.fixture(scope="module")
def frames(small_study):
    files = sorted((small_study.root / "images").rglob("*.png"))[::5]
    return np.stack([Image.open(file) for file in files])


@pytest.fixture(scope="module")
def right(model, frames):
    rows = model.predict(frames)
    assert len({row["prediction"] for row in rows}) == 6
    return rows


@pytest.fixture
def stack(frames, tmp_path):
    first, *others = map(Image.fromarray, frames)
    first.save(tmp_path / "stack.tif", save_all=True, append_images=others)
    with Image.open(tmp_path / "stack.tif") as opened:
        yield opened


def test_each_page_of_one_open_file_gets_its_own_answer(model, stack, right):
    assert model.predict(ImageSequence.Iterator(stack)) == right


def test_pages_that_were_listed_without_copying_are_refused(model, stack):
    with pytest.raises(featherbench.FeatherbenchError, match="several frames 18 times"):
        model.predict(list(ImageSequence.Iterator(stack)))


@pytest.mark.parametrize("wrapped", [lambda buffer: buffer, lambda buffer: buffer[:]])
def test_a_refilled_buffer_is_read_before_its_next_frame(model, frames, right, wrapped):
    def camera():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield wrapped(buffer)

    assert model.predict(camera()) == right


def test_a_long_stream_is_labelled_a_part_at_a_time(model, frames, right, monkeypatch):
    monkeypatch.setattr(classifier, "_PIXELS_HELD", 5 * 24 * 24)
    found = model.predict(iter(frames))
    assert [row["prediction"] for row in found] == [row["prediction"] for row in right]


@pytest.mark.parametrize("fourth", [0, 255])
def test_four_channel_frames_give_their_colours(model, frames, right, fourth):
    extra = np.full_like(frames[..., :1], fourth)
    rgbx, bgrx = (np.concatenate([each, extra], 3) for each in (frames, frames[..., ::-1]))
    assert model.predict(bgrx[..., 2::-1]) == model.predict(rgbx) == right
    assert model.predict(bgrx[..., ::-1]) == model.predict(bgrx[..., ::-1].copy()) == right
    assert model.predict(list(map(Image.fromarray, rgbx))) == right


def test_real_transparency_in_an_array_is_laid_over_white(model, frames):
    clear, white = np.dstack([frames[0], np.full_like(frames[0, ..., 0], 255)]), frames[0].copy()
    clear[:8, :, 3], white[:8] = 0, 255
    assert model.predict(clear) == model.predict(white) != model.predict(frames[0])


def test_a_pickled_model_finds_its_folder_and_no_other_model_there(
    small_bundle, tmp_path, monkeypatch, frames, right
):
    monkeypatch.chdir(tmp_path)
    kept, changed = (
        pickle.dumps(featherbench.load(shutil.copytree(small_bundle, name))) for name in "ab"
    )
    monkeypatch.chdir("a")
    assert pickle.loads(kept).predict(frames) == right
    record = json.loads((tmp_path / "b/bundle.json").read_bytes())
    record["classes"].reverse()
    (tmp_path / "b/bundle.json").write_text(json.dumps(record))
    copy = pickle.loads(changed)
    with pytest.raises(featherbench.FeatherbenchError, match="has changed"):
        copy.predict(frames)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("runtime", in_runtimes("onnx", "openvino", "ncnn", "litert"))
def test_threads_forks_and_pools_give_the_same_rows(small_study, tmp_path, runtime):
    featherbench.Study(small_study.root).export(SMALL, tmp_path / "bundle", runtime=runtime)
    script = Path(__file__).with_name("concurrent_use.py")
    command = [sys.executable, script, tmp_path / "bundle", small_study.root / "images"]
    found = json.loads(subprocess.check_output(command))
    assert (len(found), [way for way, right in found.items() if not right]) == (8, [])
