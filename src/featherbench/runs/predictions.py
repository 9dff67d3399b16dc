"""A model's predictions for one split, and their scores as scikit-learn defines them."""

import csv
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import atomic_file, csv_lines

Indices = NDArray[np.integer]


class Scores(BaseModel, frozen=True):
    """A model's scores on one set of images.

    ``top5`` is ``None`` with five classes or fewer, where it could only be 100.
    """

    top1: float
    top5: float | None
    macro_f1: float
    balanced_accuracy: float


def confusion(labels: Indices, predictions: Indices, num_classes: int) -> NDArray[np.int64]:
    """Count answers, with a row for each true class and a column for each predicted one."""
    cells = labels.astype(np.int64) * num_classes + predictions
    return np.bincount(cells, minlength=num_classes**2).reshape(num_classes, num_classes)


def score(labels: Indices, predictions: Indices, label_ranks: Indices, num_classes: int) -> Scores:
    """Score a set of predictions.

    Macro F1 averages over classes that occur or are predicted; recall over those that occur.
    """
    hits = np.bincount(labels[labels == predictions], minlength=num_classes)
    actual = np.bincount(labels, minlength=num_classes)
    both = actual + np.bincount(predictions, minlength=num_classes)
    return Scores(
        top1=100 * float(hits.sum() / len(labels)),
        top5=100 * float(np.mean(label_ranks <= 5)) if num_classes > 5 else None,
        macro_f1=100 * float(np.mean(2 * hits[both > 0] / both[both > 0])),
        balanced_accuracy=100 * float(np.mean(hits[actual > 0] / actual[actual > 0])),
    )


_COLUMNS = ["id", "label", "prediction", "confidence", "label_rank"]


@dataclass(frozen=True)
class Predictions:
    """A model's predictions on one set of images.

    ``labels`` and ``predicted`` index ``classes``. A ``label_rank`` of 1 is a right answer.

    ``probabilities`` is [images, classes], or ``None`` where only the answers are known. Near 1
    a probability rounds, but the small ones in its row still tell how near it is.
    """

    classes: Sequence[str]
    ids: Sequence[str]
    labels: Indices
    predicted: Indices
    confidence: NDArray[np.floating]
    label_rank: Indices
    probabilities: NDArray[np.float32] | None = None

    @classmethod
    def from_logits(
        cls,
        classes: Sequence[str],
        ids: Sequence[str],
        labels: Indices,
        logits: NDArray[np.floating],
    ) -> Self:
        # A stable sort breaks ties as argmax does, so rank 1 and a right answer always agree.
        order = np.argsort(-logits, axis=1, kind="stable")
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        confidence = 1 / odds.sum(axis=1)
        probabilities = (odds * confidence[:, None]).astype(np.float32)
        rank = 1 + np.argmax(order == labels[:, None], axis=1)
        return cls(classes, ids, labels, order[:, 0], confidence, rank, probabilities)

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.equal(self.labels, self.predicted)

    @property
    def scores(self) -> Scores:
        return score(self.labels, self.predicted, self.label_rank, len(self.classes))

    def save(self, path: Path) -> None:
        rows = zip(
            self.ids,
            (self.classes[index] for index in self.labels),
            (self.classes[index] for index in self.predicted),
            (f"{value:.6f}" for value in self.confidence),
            self.label_rank,
            strict=True,
        )
        if self.probabilities is None:
            probabilities_file(path).unlink(missing_ok=True)
        else:
            with atomic_file(probabilities_file(path)) as partial, partial.open("wb") as array:
                np.save(array, self.probabilities.astype(np.float32))
        with atomic_file(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            file.writelines(csv_lines([_COLUMNS, *rows]))

    @classmethod
    def load(cls, path: Path, classes: Sequence[str]) -> Self:
        index = {name: position for position, name in enumerate(classes)}
        try:
            with path.open(encoding="utf-8", newline="") as file:
                header, *rows = filter(None, csv.reader(file))
            column = dict(zip(header, zip(*rows, strict=True), strict=True))
            answers = cls(
                classes,
                column["id"],
                np.array([index[name] for name in column["label"]]),
                np.array([index[name] for name in column["prediction"]]),
                np.array(column["confidence"], dtype=float),
                np.array(column["label_rank"], dtype=int),
            )
        except (OSError, KeyError, ValueError) as error:
            raise FeatherbenchError(
                f"{path} is missing or damaged ({error!r}). Run `dvc repro` or `dvc pull`."
            ) from None
        return replace(answers, probabilities=_probabilities(probabilities_file(path), answers))


def probabilities_file(path: Path) -> Path:
    """Return the path of the probabilities file.

    Its rows follow those of the CSV file at ``path``, and its columns follow the run's classes.
    """
    return path.with_suffix(".npy")


def _probabilities(path: Path, answers: Predictions) -> NDArray[np.float32] | None:
    if not path.exists():
        return None
    with suppress(OSError, EOFError, TypeError, ValueError):
        found: NDArray[np.float32] = np.load(path)
        if found.shape == (len(answers.ids), len(answers.classes)) and np.allclose(
            found[np.arange(len(found)), answers.predicted],
            answers.confidence,
            atol=1e-5,
            equal_nan=True,
        ):
            return found
    note(f"note: {path} is damaged or does not match the CSV file beside it, and is not used.")
    return None
