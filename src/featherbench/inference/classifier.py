"""``featherbench.load``: a bundle as an object. Nothing here imports torch or DVC."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featherbench.core.errors import FeatherbenchError, note
from featherbench.data.bit_depth import load_rightly
from featherbench.data.images import load_pixels, resize, upright_rgb
from featherbench.inference.bundle import open_bundle
from featherbench.inference.predict import Predictor, list_images

Picture = str | os.PathLike[str] | Image.Image | NDArray[np.uint8]
_Ready = Path | Image.Image | NDArray[np.uint8]


class Classifier:
    """An image classifier, as ``load`` gives it.

    ``classes`` holds the names that it can predict.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.classes = list(predictor.shipped.classes)

    def predict(self, images: Picture | Iterable[Picture]) -> list[dict[str, Any]]:
        """Return a row for each image, with the keys of ``featherbench predict --json``.

        An image is a path, a Pillow image, or a uint8 array of ``[height, width]`` or ``[height,
        width, 3 or 4]`` in RGB order. A folder stands for its images, and ``path`` is ``None`` for
        an image in memory. One that cannot be read raises ``FeatherbenchError``.
        """
        ready = [image for given in _as_several(images) for image in _expanded(given)]
        return list(self._predictor.in_batches(self._rows, ready))

    def _rows(self, images: Sequence[_Ready]) -> list[dict[str, Any]]:
        answers = self._predictor.answers([self._pixels(image) for image in images])
        return [
            {"path": str(image) if isinstance(image, Path) else None, **answer._asdict()}
            for image, answer in zip(images, answers, strict=True)
        ]

    def _pixels(self, image: _Ready) -> NDArray[np.uint8]:
        shape = self._predictor.shipped.shape
        if isinstance(image, Path):
            return load_pixels(image, shape)
        picture = image if isinstance(image, Image.Image) else Image.fromarray(image)
        try:
            return resize(upright_rgb(picture, shape.levels, shape.to_srgb), shape)
        except ValueError as error:
            raise FeatherbenchError(f"predict cannot use an image: {error}.") from None


def load(bundle: str | os.PathLike[str]) -> Classifier:
    """Open a folder that ``featherbench export`` wrote."""
    predictor = Predictor(open_bundle(Path(bundle).expanduser()))
    if lacks := predictor.shipped.lacks:
        note(f"note: {lacks}")
    return Classifier(predictor)


def _as_several(images: Any) -> Iterable[Any]:
    if isinstance(images, np.ndarray) and images.dtype.kind not in "OU":
        return images if images.ndim == 4 else [images]
    one = isinstance(images, str | bytes | Image.Image) or not isinstance(images, Iterable)
    return [images] if one else images


def _expanded(given: object) -> Sequence[_Ready]:
    if isinstance(given, str | os.PathLike):
        files, problems = list_images([Path(given).expanduser()])
        if problems:
            raise problems[0]
        return files
    if isinstance(given, Image.Image):
        try:
            load_rightly(given)  # Here, since two threads must not read one file.
        except (OSError, ValueError) as error:
            raise FeatherbenchError(f"predict cannot decode an image: {error}.") from None
        return [given]
    if not isinstance(given, np.ndarray):
        raise FeatherbenchError(
            f"predict takes paths, Pillow images and NumPy arrays, and not {type(given).__name__}."
        )
    if (
        given.dtype != np.uint8
        or given.ndim < 2
        or given.shape[2:] not in ((), (3,), (4,))
        or not given.size
    ):
        raise FeatherbenchError(
            f"predict got an array of {given.dtype} with shape {given.shape}. Give uint8 pixels "
            "from 0 to 255, as [height, width] or [height, width, 3] in RGB order."
        )
    return [given]
