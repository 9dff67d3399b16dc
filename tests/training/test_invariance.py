"""The augmentation that a dataset's own photos allow."""

import colorsys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from featherbench.core.config import Augment
from featherbench.training.invariance import settle

OPEN = dict.fromkeys(Augment.model_fields, "auto") | {"flip": "Auto"}


def arrow(pen, label, x, y):
    way = 2 * label - 1
    pen.polygon([(x + 14 * way, y), (x - 12 * way, y - 11), (x - 12 * way, y + 11)], "white")


def fruit(pen, label, x, y):
    colour = colorsys.hsv_to_rgb(0.06 + label / 30, 0.9, 0.9)
    pen.ellipse([x - 14, y - 14, x + 14, y + 14], tuple(int(255 * each) for each in colour))


def disc_or_square(pen, label, x, y):
    (pen.ellipse, pen.rectangle)[label]([x - 12, y - 12, x + 12, y + 12], "white")


def six_or_nine(pen, label, x, y):
    way = 2 * label - 1
    pen.ellipse([x - 8, y + 6 * way - 8, x + 8, y + 6 * way + 8], outline="white", width=3)
    pen.line([x - 7 * way, y + 6 * way, x - 7 * way, y - 16 * way], "white", 3)


def settled(shape, is_square=True, **given):
    rng, labels, images = np.random.default_rng(0), np.arange(80) % 2, []
    for label in labels:
        image = Image.fromarray(rng.integers(30, 70, (48, 48, 3), np.uint8))
        shape(ImageDraw.Draw(image), label, *rng.integers(20, 29, 2))
        images.append(np.asarray(image))
    names = [str(row) for row in range(80)]
    info = SimpleNamespace(classes=["a", "b"])
    store = SimpleNamespace(images=np.stack(images), labels=labels, groups=names, info=info)
    return settle(Augment(**OPEN | given), store, np.arange(80), is_square)


@pytest.mark.parametrize(
    ("shape", "erasing", "harmless"), [(arrow, "flip", "hue"), (fruit, "hue", "flip")]
)
def test_a_change_that_erases_a_class_is_turned_off_and_named(shape, erasing, harmless):
    augment, text = settled(shape)
    assert (getattr(augment, erasing), getattr(augment, harmless) > 0) == (0, True)
    assert f'{erasing} 0.0 (more would confuse "a" with "b")' in text


def test_shapes_with_no_right_way_up_are_turned_unless_the_input_is_oblong():
    augment = settled(disc_or_square).augment
    assert (augment.flip, augment.vertical_flip, augment.quarter_turn) == (0.5, 0.5, 0.5)
    assert settled(disc_or_square, is_square=False).augment.quarter_turn == 0


def test_a_class_that_is_a_direction_is_not_turned_to_face_another_way():
    augment, text = settled(arrow)
    assert (augment.quarter_turn, "(a class is a direction)" in text) == (0, True)


def test_two_flips_that_are_harmless_alone_are_not_both_used():
    augment = settled(six_or_nine).augment
    assert (augment.flip, augment.vertical_flip) == (0.5, 0)


def test_a_value_that_the_user_set_stands():
    assert settled(arrow, flip=0.3).augment.flip == 0.3
