"""From pixels to a model's input, the same way for scoring, calibration and prediction."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveFloat

from featherbench.core.shape import Fit, ImageSize, InputShape, Levels
from featherbench.deploy.session import Floats
from featherbench.models.records import Rgb

_BATCH_PIXELS = 8 * 224 * 224
_LARGEST_BATCH = 64


class Preprocessing(BaseModel, frozen=True, allow_inf_nan=False):
    """The fixed fields spell out, for a reader in any language, what this release always does."""

    image_size: ImageSize
    image_fit: Fit = "stretch"
    stored_size: ImageSize | None = None
    levels: Levels | None = None
    mean: Rgb
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    orientation: Literal["exif"] = "exif"
    channels: Literal["RGB"] = "RGB"
    resize: Literal["pillow_bicubic"] = "pillow_bicubic"
    crop: None = None
    divide_by: Literal[255] = 255
    layout: Literal["NCHW"] = "NCHW"

    @property
    def shape(self) -> InputShape:
        return InputShape.of(self.image_size, self.image_fit, self.stored_size, self.levels)


def batch_size(shape: InputShape) -> int:
    """Enough images to spread the cost of a call, and few enough to keep memory small."""
    return min(max(_BATCH_PIXELS // (shape.height * shape.width), 1), _LARGEST_BATCH)


def normalize(pixels: Sequence[NDArray[np.uint8]], mean: Rgb, std: Rgb) -> Floats:
    """Turn ``[height, width, 3]`` images into one ``[images, 3, height, width]`` batch."""
    shift, scale = (np.array(each, np.float32)[:, None, None] * 255 for each in (mean, std))
    batch = np.empty((len(pixels), 3, *pixels[0].shape[:2]), np.float32)
    for planes, image in zip(batch, pixels, strict=True):  # One image stays in the CPU's cache.
        planes[:] = image.transpose(2, 0, 1)
        planes -= shift
        planes /= scale
    return batch
