"""Labels for image files, from a bundle. Nothing here imports torch or DVC."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from featherbench.core.threads import map_batches, usable_cores
from featherbench.data.images import UnreadableImageError, find_images, load_pixels
from featherbench.deploy.preprocessing import batch_size
from featherbench.deploy.shipped import Shipped
from featherbench.runs.decide import decide

Item = TypeVar("Item")
Result = TypeVar("Result")


class Answer(NamedTuple):
    """``prediction`` is always a class, and ``confidence`` its probability, from 0 to 1."""

    prediction: str
    confidence: float
    unsure: bool
    unfamiliar: bool


@dataclass(frozen=True)
class Label:
    """A file with its ``Answer``."""

    path: Path
    prediction: str
    confidence: float
    unsure: bool
    unfamiliar: bool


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
    def __init__(self, shipped: Shipped) -> None:
        self.shipped, self._workers = shipped, usable_cores()
        self._session = shipped.open(callers=self._workers)

    def label(self, files: Sequence[Path]) -> Iterator[Outcome]:
        """Yield an outcome for each file, in order."""
        return self.in_batches(self._label_batch, files)

    def in_batches(
        self, work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Hold only a few batches at a time.

        Each core takes whole batches, from decoding to logits, so none idles whichever of the two
        is slower.
        """
        step = max(1, min(batch_size(self.shipped.shape), ceil(len(items) / self._workers)))
        return map_batches(work, items, step, self._workers)

    def answers(self, pixels: Sequence[NDArray[np.uint8]]) -> list[Answer]:
        """For images that have the model's size."""
        if not pixels:
            return []
        logits, *features = self._session.outputs(self.shipped.batch(pixels))
        familiar = self.shipped.familiar
        flags = familiar.flags(features) if familiar else [False] * len(pixels)
        decided = decide(logits, self.shipped.rule)
        return [
            Answer(self.shipped.classes[best], round(float(chance), 6), bool(unsure), unfamiliar)
            for best, chance, unsure, unfamiliar in zip(*decided, flags, strict=True)
        ]

    def _label_batch(self, files: Sequence[Path]) -> list[Outcome]:
        outcomes: dict[Path, Outcome] = {}
        pixels = {}
        for path in files:
            try:
                pixels[path] = load_pixels(path, self.shipped.shape)
            except UnreadableImageError as error:
                # A new error, since the caught one's traceback would keep this batch alive.
                outcomes[path] = UnreadableImageError(path, error.reason)
        for path, answer in zip(pixels, self.answers(list(pixels.values())), strict=True):
            outcomes[path] = Label(path, *answer)
        return [outcomes[path] for path in files]
