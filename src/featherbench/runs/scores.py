"""Scores of predictions, in percent. They follow scikit-learn's definitions."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

Indices = NDArray[np.integer]


class Scores(BaseModel, frozen=True):
    """``top5`` is ``None`` with five classes or fewer, where it could only be 100."""

    top1: float
    top5: float | None
    macro_f1: float
    balanced_accuracy: float


def confusion(labels: Indices, predictions: Indices, num_classes: int) -> NDArray[np.int64]:
    """Counts with a row for each true class and a column for each predicted one."""
    cells = labels.astype(np.int64) * num_classes + predictions
    return np.bincount(cells, minlength=num_classes**2).reshape(num_classes, num_classes)


def score(labels: Indices, predictions: Indices, label_ranks: Indices, num_classes: int) -> Scores:
    """Macro F1 averages over classes that occur or are predicted; recall over those that occur."""
    hits = np.bincount(labels[labels == predictions], minlength=num_classes)
    actual = np.bincount(labels, minlength=num_classes)
    both = actual + np.bincount(predictions, minlength=num_classes)
    return Scores(
        top1=100 * float(hits.sum() / len(labels)),
        top5=100 * float(np.mean(label_ranks <= 5)) if num_classes > 5 else None,
        macro_f1=100 * float(np.mean(2 * hits[both > 0] / both[both > 0])),
        balanced_accuracy=100 * float(np.mean(hits[actual > 0] / actual[actual > 0])),
    )
