"""``featherbench.load``: a bundle as an object. Nothing here imports torch or DVC."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import file_sha256
from featherbench.core.shape import InputShape
from featherbench.data.bit_depth import load_rightly
from featherbench.data.images import load_pixels, resize, upright_rgb
from featherbench.inference.bundle import open_bundle
from featherbench.inference.predict import BUNDLE_FILE, Predictor, Shipped, list_images

Pixels = NDArray[np.uint8]
Picture = str | os.PathLike[str] | Image.Image | Pixels

_PIXELS_HELD = 512 * 224 * 224


class Classifier:
    """An image classifier, as ``load`` gives it. Threads may share it, and it can be pickled.

    ``classes`` holds the names that it can predict.
    """

    def __init__(self, folder: Path, read: Callable[[Path], Shipped]) -> None:
        shipped = read(folder)
        self._predictor: Predictor | None = Predictor(shipped)
        self._source = read, folder, file_sha256(folder / BUNDLE_FILE)
        self.classes = list(shipped.classes)
        if shipped.lacks:
            note(f"note: {shipped.lacks}")

    def __getstate__(self) -> dict[str, Any]:
        # The copy loads at its first use, since an error in unpickling would hang a process pool.
        return vars(self) | {"_predictor": None}

    def predict(self, images: Picture | Iterable[Picture]) -> list[dict[str, Any]]:
        """Return a row for each image, with the keys of ``featherbench predict --json``.

        An image is a path, a Pillow image, or a uint8 array of ``[height, width]`` or ``[height,
        width, 3 or 4]`` in RGB order. A folder stands for its images, and ``path`` is ``None`` for
        an image in memory. One that cannot be read raises ``FeatherbenchError``.
        """
        predictor = self._predictor = self._predictor or _reopen(*self._source)
        shape = predictor.shipped.shape

        def rows_of(batch: Sequence[Picture | _Resized]) -> list[dict[str, Any]]:
            answers = predictor.answers([_pixels(image, shape) for image in batch])
            return [
                {"path": str(image) if isinstance(image, Path) else None, **answer._asdict()}
                for image, answer in zip(batch, answers, strict=True)
            ]

        rows: list[dict[str, Any]] = []
        drawn = _drawn(_as_several(images), shape)
        while some := list(islice(drawn, _PIXELS_HELD // (shape.height * shape.width))):
            rows += predictor.in_batches(rows_of, some)
        return rows


def load(bundle: str | os.PathLike[str]) -> Classifier:
    """Open a folder that ``featherbench export`` wrote."""
    return Classifier(Path(bundle).expanduser().absolute(), open_bundle)


@lru_cache(maxsize=4)
def _reopen(read: Callable[[Path], Shipped], folder: Path, record_sha256: str) -> Predictor:
    """Load a pickled classifier's bundle, once for all the tasks that a pool gives a process."""
    shipped = read(folder)
    if file_sha256(folder / BUNDLE_FILE) != record_sha256:
        raise FeatherbenchError(f"{folder} has changed since this model was loaded. Load it again.")
    return Predictor(shipped)


class _Resized(NamedTuple):
    pixels: Pixels


def _as_several(images: Any) -> Iterable[Any]:
    if isinstance(images, np.ndarray) and images.dtype.kind not in "OU":
        return images if images.ndim == 4 else [images]
    one = isinstance(images, str | bytes | Image.Image) or not isinstance(images, Iterable)
    return [images] if one else images


def _drawn(images: Iterable[Any], shape: InputShape) -> Iterator[Picture | _Resized]:
    """Yield each image in a form that drawing the next one cannot change.

    A camera or a reader of pages may refill one object, so its pixels are taken at once.
    """
    settled = type(images) in (list, tuple, np.ndarray)
    if settled:
        _refuse_repeated_reader(images)
    for given in images:
        for image in _expanded(given):
            yield image if settled or isinstance(image, Path) else _Resized(_pixels(image, shape))


def _refuse_repeated_reader(images: Iterable[Any]) -> None:
    several = (each for each in images if getattr(each, "is_animated", False))
    # A phone's photo often holds a second picture, which is no frame.
    readers = Counter(id(each) for each in several if each.format != "MPO")
    if (most := max(readers.values(), default=0)) > 1:
        raise FeatherbenchError(
            f"predict got one open file of several frames {most} times, and it shows only one of "
            "them. Give ImageSequence.Iterator(image) itself, or a copy of each frame."
        )


def _pixels(image: Picture | _Resized, shape: InputShape) -> Pixels:
    if isinstance(image, _Resized):
        return image.pixels
    if isinstance(image, str | os.PathLike):
        return load_pixels(image, shape)
    if isinstance(image, np.ndarray):
        image = Image.fromarray(_in_rgb_order(image))
    # A frame's fourth byte is often unused, and zero.
    if image.mode == "RGBA" and not image.format and not image.getchannel("A").getbbox():
        image = image.convert("RGB")
    try:
        return resize(upright_rgb(image, shape.levels, shape.to_srgb), shape)
    except ValueError as error:
        raise FeatherbenchError(f"predict cannot use an image: {error}.") from None


def _in_rgb_order(frame: Pixels) -> Pixels:
    """Drop a lone channel's axis, and put alpha last where it comes first.

    It does in BGRA that was reversed as if it were BGR, and in some screen captures.
    """
    if frame.shape[2:] == (1,):
        return frame[..., 0]
    if frame.shape[2:] != (4,):
        return frame
    spans = [(int(band.min()), int(band.max())) for band in np.moveaxis(frame, 2, 0)]
    first, *middle, last = (span in ((0, 0), (255, 255)) for span in spans)
    reversed_view = frame.strides[2] < 0
    leads = (first or not last) if reversed_view else (first and not (last or any(middle)))
    return frame[..., [1, 2, 3, 0]] if leads else frame


def _expanded(given: object) -> Sequence[Picture]:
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
        or given.shape[2:] not in ((), (1,), (3,), (4,))
        or not given.size
    ):
        raise FeatherbenchError(
            f"predict got an array of {given.dtype} with shape {given.shape}. Give uint8 pixels "
            "from 0 to 255, as [height, width] or [height, width, 3] in RGB order."
        )
    return [given]
