import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from scipy.spatial.distance import cdist

from featherbench.data import duplicates
from featherbench.data.builtin import list_fashion_sample
from featherbench.data.duplicates import copy_sets, find_copies, signature


def scenes(count, seed):
    coarse = np.random.default_rng(seed).integers(30, 220, (count, 6, 8, 3), np.uint8)
    return [Image.fromarray(each).resize((96, 72), Image.Resampling.BICUBIC) for each in coarse]


def signatures(images):
    return np.stack([signature(image) for image in images])


def recompressed(image):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=60)
    return Image.open(file)


@pytest.mark.parametrize(
    "edit",
    [
        recompressed,
        ImageOps.mirror,
        lambda image: image.resize((40, 40)),
        lambda image: ImageEnhance.Brightness(image).enhance(1.1),
    ],
)
def test_a_copy_is_matched_with_its_original_and_with_no_other(edit):
    originals = scenes(30, seed=0)
    wanted = signatures([*map(edit, originals[:10]), *scenes(20, seed=1)])
    assert list(find_copies(wanted, signatures(originals))) == [(i, i) for i in range(10)]


def test_plain_pictures_are_copies_only_in_one_colour():
    plain = signatures(Image.new("RGB", (20, 20), name) for name in ("red", "blue", "red"))
    assert list(find_copies(plain[:1], plain[1:])) == [(0, 1)]


def test_the_tree_finds_what_comparing_every_pair_finds(monkeypatch):
    monkeypatch.setattr(duplicates, "_BLOCK", 16)
    known = signatures(scenes(60, seed=2))
    noise = np.random.default_rng(3).normal(size=known.shape) * np.arange(60)[:, None, None, None]
    wanted = (known + noise).clip(0, 255).astype(np.uint8)
    found = list(find_copies(wanted, known))
    views = [duplicates._vectors(each) for each in (wanted, wanted[:, :, ::-1])]
    gaps = np.minimum(*(cdist(view, duplicates._vectors(known)) for view in views))
    assert sorted(found) == list(map(tuple, np.argwhere(gaps < duplicates._near(known))))
    assert 10 < len(found) < 50


def test_images_that_all_look_alike_are_not_taken_for_copies():
    items = list_fashion_sample().items[:1000]
    known = signatures(Image.fromarray(pixels).convert("RGB") for _, pixels in items)
    assert len({at for at, _ in find_copies(known[:500], known[500:])}) < 15


def test_the_frames_of_each_video_form_one_set():
    frames = [
        scene.resize((96, 72), box=(step / 2, 0, 76 + step / 2, 72))
        for scene in scenes(12, seed=4)
        for step in range(30)
    ]
    found = copy_sets(signatures(frames), ["a"] * 180 + ["b"] * 180)
    assert found == np.arange(360).reshape(12, 30).tolist()


def test_under_a_fixed_camera_no_class_is_swallowed_and_a_true_copy_is_still_found():
    rng = np.random.default_rng(0)
    views = np.repeat(signatures(scenes(3, seed=5)), 30, axis=0)
    shots = rng.normal(views, 3).clip(0, 255).astype(np.uint8)
    shots[1] = shots[0, :, ::-1]
    assert copy_sets(shots, np.repeat(list("abc"), 30)) == [[0, 1]]
