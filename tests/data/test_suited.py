"""What a new study takes from its photos."""

import numpy as np
import pytest
from PIL import Image

from featherbench.core.config import Config
from featherbench.pipeline.project import create_study


def study_of(root, sizes, preset="custom"):
    """`sizes` gives the width and height of each image of each class."""
    rng = np.random.default_rng(0)
    for name, own in sizes.items():
        (root / "photos" / name).mkdir(parents=True)
        for number, (width, height) in enumerate(own):
            pixels = rng.integers(0, 256, (height, width, 3), np.uint8)
            Image.fromarray(pixels).save(root / "photos" / name / f"{number}.png")
    create_study(root / "study", preset, root / "photos")
    return Config.load(root / "study")


def crops(length):
    return [(round(side * length) + side % 5, side) for side in range(30, 60)]


@pytest.mark.parametrize(
    ("first", "second", "preset", "fit"),
    [
        (crops(1.1), crops(1.6), "custom", "pad"),
        (crops(1.1), [(w, h) if h % 2 else (h, w) for w, h in crops(1.6)], "custom", "pad"),
        (crops(1.3), crops(1.3), "custom", "stretch"),
        ([(40, 30)] * 30, [(48, 27)] * 30, "custom", "stretch"),  # Two cameras.
        (crops(1.1), crops(1.6), "paper", "stretch"),
    ],
)
def test_crops_whose_proportions_tell_the_class_are_padded(tmp_path, first, second, preset, fit):
    assert study_of(tmp_path, {"a": first, "b": second}, preset).image_fit == fit


@pytest.mark.parametrize(("count", "is_rare"), [(5, True), (30, False)])
def test_a_rare_class_gets_a_score_that_a_constant_answer_cannot_win(tmp_path, count, is_rare):
    config = study_of(tmp_path, {"ok": [(8, 8)] * 60, "bad": [(8, 8)] * count})
    found = (config.score == "balanced_accuracy", config.recipe.balances, config.recipe.probe_only)
    assert found == (is_rare,) * 3
