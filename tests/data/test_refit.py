"""A padded or cropped variant of other proportions than the study's is fitted once."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from featherbench.core.errors import FeatherbenchError
from featherbench.core.shape import InputShape
from featherbench.data.refit import can_be_cut, store_for, unlabelled_for
from featherbench.data.store import open_store
from tests.tiny import prepared_study

FITS = {"pad": ImageOps.pad, "crop": ImageOps.fit}


def wide_photos(root, fit, changes=None):
    """A square study of photos that are twice as wide as high."""
    rng = np.random.default_rng(0)
    for index in range(24):
        (folder := root / "wide" / f"kind{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (32, 64, 3), np.uint8)).save(folder / f"{index}.png")
    datasets = {"toy": {"path": "wide", "unlabelled": "wide/kind0"}}
    settings = {"datasets": datasets, "image_size": 32, "image_fit": fit}
    return prepared_study(root, settings | (changes or {}))


def once(file, fit):
    return np.asarray(FITS[fit](Image.open(file), (40, 16), Image.Resampling.BICUBIC))


@pytest.mark.parametrize("fit", FITS)
def test_its_pixels_come_from_the_photos(tmp_path, fit):
    layout, shape = wide_photos(tmp_path, fit), InputShape(16, 40, fit)
    store = open_store(store_for(layout, "toy", shape))
    assert store.examples == open_store(layout.dataset("toy")).examples
    assert np.array_equal(store.images, [once(tmp_path / "wide" / i, fit) for i in store.ids])
    file = unlabelled_for(layout, "toy", shape, ["2.png"], tmp_path / "pixels")
    assert file.read_bytes() == once(tmp_path / "wide/kind0/2.png", fit).tobytes()


def test_photos_that_changed_or_are_gone_are_not_passed_off_as_the_stores(tmp_path):
    layout, shape = wide_photos(tmp_path, "pad"), InputShape(16, 40, "pad")
    Image.new("RGB", (64, 32)).save(tmp_path / "wide/kind0/0.png")
    with pytest.raises(FeatherbenchError, match="have changed"):
        store_for(layout, "toy", shape)
    shutil.rmtree(tmp_path / "wide")
    with pytest.raises(FeatherbenchError, match="needs the photos themselves"):
        store_for(layout, "toy", shape)
    assert store_for(layout, "toy", InputShape(16, 16, "pad")) == layout.dataset("toy")


def test_a_side_that_was_only_rounded_is_cut_from_the_store():
    stored = InputShape(115, 160, "pad")
    assert can_be_cut(InputShape(80, 112, "pad"), stored)
    assert not can_be_cut(InputShape(78, 112, "pad"), stored)
