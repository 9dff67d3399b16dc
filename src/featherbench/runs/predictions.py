"""A model's answers for one split, and the CSV file that keeps them."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import atomic_file
from featherbench.runs.scores import Indices, Scores, score

_COLUMNS = ["id", "label", "prediction", "confidence", "label_rank"]


@dataclass(frozen=True)
class Predictions:
    """``labels`` and ``predicted`` index ``classes``. A ``label_rank`` of 1 is a right answer."""

    classes: Sequence[str]
    ids: Sequence[str]
    labels: Indices
    predicted: Indices
    confidence: NDArray[np.floating]
    label_rank: Indices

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
        confidence = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
        rank = 1 + np.argmax(order == labels[:, None], axis=1)
        return cls(classes, ids, labels, order[:, 0], confidence, rank)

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
        with atomic_file(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([_COLUMNS, *rows])

    @classmethod
    def load(cls, path: Path, classes: Sequence[str]) -> Self:
        index = {name: position for position, name in enumerate(classes)}
        try:
            with path.open(encoding="utf-8", newline="") as file:
                header, *rows = filter(None, csv.reader(file))
            column = dict(zip(header, zip(*rows, strict=True), strict=True))
            return cls(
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
