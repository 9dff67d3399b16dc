"""Labels for image files, from a bundle. Nothing here imports torch or DVC."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import numpy as np

from featherbench.core.errors import FeatherbenchError
from featherbench.core.threads import map_batches, usable_cores
from featherbench.data.images import UnreadableImageError, find_images, load_pixels
from featherbench.deploy.bundle import BUNDLE_FILE, MODEL_FILE, Bundle, load_bundle
from featherbench.deploy.session import Session, require_extra


@dataclass(frozen=True)
class Label:
    """``confidence`` is the softmax probability of the prediction, from 0 to 1."""

    path: Path
    prediction: str
    confidence: float


Outcome = Label | UnreadableImageError


def list_images(paths: Iterable[Path]) -> tuple[list[Path], list[UnreadableImageError]]:
    """Expand folders at any depth. Return each file once, and the folders that gave none."""
    files: list[Path] = []
    problems = []
    for path in paths:
        try:
            found = find_images(path) if path.is_dir() else [path]
        except OSError as error:
            problems.append(UnreadableImageError(path, str(error)))
            continue
        files += found
        if not found:
            problems.append(UnreadableImageError(path, "the folder holds no images"))
    return list(dict.fromkeys(files)), problems


class Predictor:
    def __init__(self, folder: Path) -> None:
        require_extra("`featherbench predict`", ("onnxruntime",))
        self.bundle = load_bundle(folder)
        shape, classes = self.bundle.preprocessing.shape, len(self.bundle.classes)
        try:
            self._session = Session(folder / MODEL_FILE, threads=1)
        except Exception as error:  # ONNX Runtime's errors share no other type.
            raise FeatherbenchError(
                f"This ONNX Runtime cannot load {folder / MODEL_FILE}: {error} The file was "
                f"checked with version {self.bundle.provenance.versions.get('onnxruntime')}."
            ) from None
        if self._session.image_shape != list(shape.chw) or (
            self._session(np.zeros((1, *shape.chw), np.float32)).shape != (1, classes)
        ):
            raise FeatherbenchError(
                f"{folder / BUNDLE_FILE} is damaged: {MODEL_FILE} does not take {shape.pixels} px "
                f"images to {classes} classes. {Bundle.REMEDY}"
            )

    def label(self, files: Sequence[Path]) -> Iterator[Outcome]:
        """Yield an outcome for each file, in order, holding only a few batches at a time.

        Each core takes whole batches, from decoding to logits, so none idles whichever of the two
        is slower. Pillow and ONNX Runtime both release the GIL.
        """
        workers = usable_cores()
        step = max(1, min(self.bundle.preprocessing.batch_size, ceil(len(files) / workers)))
        return map_batches(self._label_batch, files, step, workers)

    def _label_batch(self, files: Sequence[Path]) -> list[Outcome]:
        preprocessing = self.bundle.preprocessing
        outcomes: dict[Path, Outcome] = {}
        pixels = {}
        for path in files:
            try:
                pixels[path] = load_pixels(path, preprocessing.shape)
            except UnreadableImageError as error:
                # A new error, since the caught one's traceback would keep this batch alive.
                outcomes[path] = UnreadableImageError(path, error.reason)
        if pixels:
            logits = self._session(preprocessing.normalize(list(pixels.values())))
            confidence = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
            for path, best, chance in zip(pixels, logits.argmax(axis=1), confidence, strict=True):
                outcomes[path] = Label(path, self.bundle.classes[best], round(float(chance), 6))
        return [outcomes[path] for path in files]
