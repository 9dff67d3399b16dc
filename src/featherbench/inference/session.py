"""A loaded model as a function from images to logits, and the preprocessing that feeds it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveFloat

from featherbench.core.shape import Fit, ImageSize, InputShape, Levels
from featherbench.inference.ood import MahalanobisDetector
from featherbench.models.records import Rgb

INPUT = "images"
OUTPUT = "logits"
FEATURES = "features_{}"
Floats = NDArray[np.float32]

_BATCH_PIXELS = 8 * 224 * 224
_LARGEST_BATCH = 64


class Session(ABC):
    """The files in a folder, on the CPU and in full precision unless they are int8.

    ``PACKAGE`` is what pip installs to run ``FILES``, and ``USAGE`` is the card's way to get
    ``logits`` from ``folder`` and a ``batch`` of one image.
    """

    TITLE: ClassVar[str]
    PACKAGE: ClassVar[str]
    FILES: ClassVar[tuple[str, ...]]
    USAGE: ClassVar[str]

    @abstractmethod
    def __init__(self, folder: Path, threads: int = 1, callers: int = 1) -> None:
        """Open the model in ``folder``.

        Each of ``callers`` Python threads may call at once, and keep ``threads`` cores busy.
        """

    @abstractmethod
    def outputs(self, images: Floats) -> list[Floats]:
        """Map ``[images, 3, height, width]`` to ``[images, classes]``, and then any features."""

    def __call__(self, images: Floats) -> Floats:
        return self.outputs(images)[0]


class Spares:
    """A runtime's objects that serve one thread at a time, kept from one call to the next."""

    def __init__(self) -> None:
        self._idle: list[Any] = []

    @contextmanager
    def one(self, make: Callable[[], Any]) -> Iterator[Any]:
        try:
            taken = self._idle.pop()
        except IndexError:
            taken = make()
        yield taken
        self._idle.append(taken)


def joined(outputs: list[list[Floats]]) -> list[Floats]:
    """Join the outputs of several passes, as those of one."""
    return (
        outputs[0] if len(outputs) == 1 else list(map(np.concatenate, zip(*outputs, strict=True)))
    )


def one_pass(session: Session, shape: InputShape) -> Callable[[], object]:
    """Make the call that a latency times: the network, and the out-of-distribution test."""
    image = np.random.default_rng(0).standard_normal((1, *shape.chw), np.float32)
    if not (features := session.outputs(image)[1:]):
        return lambda: session.outputs(image)
    detector = MahalanobisDetector.costing_as([each.shape[1] for each in features])
    return lambda: detector.flags(session.outputs(image)[1:])


class Preprocessing(BaseModel, frozen=True, allow_inf_nan=False):
    """How an image becomes a model's input.

    The fixed fields spell out, for a reader in any language, what this release always does.
    ``to_srgb`` is false for a model that was shipped when colour profiles were ignored.
    """

    image_size: ImageSize
    image_fit: Fit = "stretch"
    stored_size: ImageSize | None = None
    levels: Levels | None = None
    to_srgb: bool = True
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
        sizing = self.image_size, self.image_fit, self.stored_size
        return InputShape.of(*sizing, self.levels, self.to_srgb)


def batch_size(shape: InputShape) -> int:
    """Pick enough images to spread the cost of a call, and few enough to keep memory small."""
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
