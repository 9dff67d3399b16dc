"""A bundle with thresholds, and pictures on which it gives every kind of answer."""

import colorsys
from itertools import product
from unittest import mock

import numpy as np
import pytest
from PIL import ExifTags, Image

import featherbench
from featherbench.runs import thresholds
from tests.data.spaces import PROPHOTO, encoded, rgb_profile
from tests.export.studies import SMALL, write_study
from tests.ports import decisions

RULE = {
    "claims": [(0, -4.0)],
    "slope": 1.0,
    "shift": 0.0,
    "sure_from": 2.0,
    "unsure_below": 0.88,
}


@pytest.fixture(scope="session")
def ruled_bundle(tmp_path_factory):
    """An export with thresholds that so few, and so easy, images would not give by themselves."""
    root, fit_rule = tmp_path_factory.mktemp("ruled"), thresholds.fit_rule
    write_study(root)
    with mock.patch.object(
        thresholds, "fit_rule", lambda *given: fit_rule(*given).model_copy(update=RULE)
    ):
        featherbench.Study(root).export(SMALL, root / "bundle")
    return root / "bundle"


def picture(hue, noise=25, size=(16, 16)):
    """Like the training images where the hue is a sixth, and the rest is left as it is."""
    colour = 255 * np.array(colorsys.hsv_to_rgb(hue, 0.7, 0.8))
    pixels = np.random.default_rng(0).normal(colour, noise, (size[1], size[0], 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def pictures():
    sizes = [(16, 16), (61, 37), (1, 1)]
    return [picture(step / 24, size=size) for size, step in product(sizes, range(24))]


def awkward_files(folder, predict):
    """Write files whose answers depend on their orientation, transparency or colour profile."""
    striped = np.array(picture(1 / 3, size=(24, 16)))
    striped[:, ::2] = np.array(picture(1 / 2, size=(12, 16)))
    stored, exif, faint = Image.fromarray(striped), Image.Exif(), picture(2 / 3)
    exif[ExifTags.Base.Orientation] = 8
    for suffix in ("jpg", "png"):
        stored.save(folder / f"turned.{suffix}", exif=exif, quality=100, subsampling=0)
    faint.putalpha(128)
    faint.save(folder / "faint.png")
    for mode in ("L", "LA", "P"):
        stored.convert(mode).save(folder / f"{mode}.png")
    wide = encoded(picture(1 / 8), PROPHOTO)
    profile = bytearray(rgb_profile(PROPHOTO))
    profile[68:80] = bytes.fromhex("0000f6d6 00010000 0000d32d")  # D50, which Chromium insists on.
    wide.save(folder / "wide.png", icc_profile=bytes(profile))
    for name, untreated in {"turned": stored, "faint": faint.convert("RGB"), "wide": wide}.items():
        right, wrong = predict([folder / f"{name}.png", untreated])
        assert abs(right["confidence"] - wrong["confidence"]) > 0.02
    return sorted(folder.iterdir())


def assert_same(rows, expected, tolerance=1e-3):
    assert decisions(rows) == decisions(expected), (rows, expected)
    confidences = [row["confidence"] for row in expected]
    found = [row["confidence"] for row in rows]
    assert found == pytest.approx(confidences, abs=tolerance), (found, confidences)
