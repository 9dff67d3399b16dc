"""The random choices of augmentation, one row for each image, distributed as torchvision's are."""

import numpy as np
from numpy.typing import NDArray

from featherbench.training.config import Augment

# The columns of a row. FACTORS are for brightness, contrast, saturation and hue, and TURNS says
# when each of those four is applied, from 0 to 3.
TOP, LEFT, HEIGHT, WIDTH, FLIP = range(5)
FACTORS = slice(5, 9)
TURNS = slice(9, 13)

_CROP_ATTEMPTS = 10


def draw(
    rng: np.random.Generator, count: int, height: int, width: int, augment: Augment
) -> NDArray[np.float32]:
    """Draw a crop, a flip and a colour jitter for each of ``count`` images of this size."""
    crop_height, crop_width, fitted = _crop_sizes(rng, count, height, width, augment)
    top = np.where(fitted, rng.integers(height - crop_height + 1), (height - crop_height) // 2)
    left = np.where(fitted, rng.integers(width - crop_width + 1), (width - crop_width) // 2)
    flip = rng.random(count) < augment.flip
    reach = np.array([augment.brightness, augment.contrast, augment.saturation, augment.hue])
    factors = np.array([1, 1, 1, 0]) + reach * rng.uniform(-1, 1, (count, 4))
    turns = rng.permuted(np.tile(np.arange(4), (count, 1)), axis=1)
    columns = [top, left, crop_height, crop_width, flip, factors, turns]
    return np.column_stack(columns).astype(np.float32)


def _crop_sizes(
    rng: np.random.Generator, count: int, height: int, width: int, augment: Augment
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.bool_]]:
    """The first attempt that fits in the image; failing that, the largest crop of allowed shape."""
    shape = (count, _CROP_ATTEMPTS)
    narrowest, widest = augment.crop_ratio
    area = height * width * rng.uniform(*augment.crop_scale, shape)
    ratio = np.exp(rng.uniform(np.log(narrowest), np.log(widest), shape))
    heights, widths = np.rint(np.sqrt(area / ratio)), np.rint(np.sqrt(area * ratio))
    fits = (heights > 0) & (heights <= height) & (widths > 0) & (widths <= width)
    first, fitted = (np.arange(count), fits.argmax(axis=1)), fits.sum(axis=1) > 0
    largest_height = np.clip(round(width / narrowest), 1, height)
    largest_width = np.clip(round(height * widest), 1, width)
    return (
        np.where(fitted, heights[first], largest_height).astype(np.int64),
        np.where(fitted, widths[first], largest_width).astype(np.int64),
        fitted,
    )
