"""What a student is to learn of each image, in a mapped file."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featherbench.core.files import atomic_file
from featherbench.teacher.probe import Examples, Floats, Indices, Probe

# A labelled image's target is this much its label, and the rest the teacher's view.
_LABELS_SHARE = 0.5
_BLOCK = 1024


def write_lesson(
    file: Path, rows: Indices, probe: Probe, training: Examples, further: Floats, kept: Indices
) -> None:
    """A record for each training image, and then for each ``kept`` row of ``further``.

    ``row`` numbers the image, with the further photos following on from the store's. ``target``
    holds the classes' probabilities, and ``features`` the teacher's, centred and of length 1.
    """
    from scipy.special import softmax

    count, width = training.features.shape
    fields = [("row", "<i8"), ("target", "<f4", training.classes), ("features", "<f2", width)]
    centre = training.features.mean(0)

    def records(start: int, features: Floats, labels: Indices | None) -> bytes:
        block = np.zeros(len(features), fields)
        block["row"] = rows[start : start + len(block)]
        block["target"] = softmax(probe.logits(features), axis=1)
        if labels is not None:
            block["target"] *= 1 - _LABELS_SHARE
            block["target"][np.arange(len(block)), labels] += _LABELS_SHARE
        away = features - centre
        block["features"] = away / np.maximum(np.linalg.norm(away, axis=1, keepdims=True), 1e-12)
        return block.tobytes()

    header = {"descr": np.dtype(fields).descr, "fortran_order": False, "shape": (len(rows),)}
    with atomic_file(file) as partial, partial.open("wb") as opened:
        np.lib.format.write_array_header_1_0(opened, header)
        opened.write(records(0, training.features, training.labels))
        for start in range(0, len(kept), _BLOCK):
            opened.write(records(count + start, further[kept[start : start + _BLOCK]], None))


def open_lesson(file: Path) -> NDArray[Any]:
    return np.load(file, mmap_mode="r")
