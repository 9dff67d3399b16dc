"""What a model answered on one split, under each of its seeds."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from featherbench.analysis.results import ScoreSummary, Summary
from featherbench.core.errors import FeatherbenchError
from featherbench.data.store import Example
from featherbench.runs.records import HeldOut, load_predictions, predictions_file
from featherbench.runs.scores import Indices, score
from featherbench.stats.inputs import unit_numbers

# Equal scores must compare equal, whatever order their parts were added in.
DECIMALS = 10


@dataclass(frozen=True)
class Split:
    """Held-out examples. ``units`` numbers what is independent: a group, or a lone example."""

    name: HeldOut
    classes: list[str]
    ids: list[str]
    labels: Indices
    units: NDArray[np.intp]


@dataclass(frozen=True)
class Answers:
    """Arrays of ``[seeds, examples]``, with the examples in the order of ``split``."""

    split: Split
    predicted: Indices
    confidence: NDArray[np.floating]
    label_rank: Indices

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.equal(self.predicted, self.split.labels)

    @cached_property
    def scores(self) -> ScoreSummary:
        by_seed = [
            score(self.split.labels, predicted, ranks, len(self.split.classes))
            for predicted, ranks in zip(self.predicted, self.label_rank, strict=True)
        ]
        top5 = [scores.top5 for scores in by_seed if scores.top5 is not None]
        return ScoreSummary(
            top1=summarize(scores.top1 for scores in by_seed),
            top5=summarize(top5) if top5 else None,
            macro_f1=summarize(scores.macro_f1 for scores in by_seed),
            balanced_accuracy=summarize(scores.balanced_accuracy for scores in by_seed),
        )


def summarize(by_seed: Iterable[float]) -> Summary:
    values = [round(float(value), DECIMALS + 2) for value in by_seed]
    return Summary(
        mean=round(statistics.fmean(values), DECIMALS),
        sd=statistics.stdev(values) if len(values) > 1 else None,
        by_seed=values,
    )


def held_out(examples: Sequence[Example], name: HeldOut, classes: list[str]) -> Split:
    """One split of the rows of a split file."""
    rows = [example for example in examples if example.split == name]
    index = {label: position for position, label in enumerate(classes)}
    return Split(
        name,
        classes,
        [example.id for example in rows],
        # An unknown label matches no prediction file, which load_answers then reports.
        np.array([index.get(example.label, -1) for example in rows]),
        unit_numbers([example.group for example in rows], len(rows)),
    )


def load_answers(folders: Sequence[Path], split: Split) -> Answers:
    """Read one run's folder for each seed, joining its predictions to ``split`` on example id."""
    predicted, confidence, ranks = [], [], []
    for folder in folders:
        found = load_predictions(folder, split.name, split.classes)
        rows = {example: row for row, example in enumerate(found.ids)}
        order = np.array([rows.get(example, -1) for example in split.ids])
        if (
            len(found.ids) != len(order)
            or (order < 0).any()
            or (found.labels[order] != split.labels).any()
        ):
            raise FeatherbenchError(
                f"{predictions_file(folder, split.name)} holds other examples or labels than the "
                f"dataset's {split.name} split, so it is out of date. Run `dvc repro`."
            )
        predicted.append(found.predicted[order])
        confidence.append(found.confidence[order])
        ranks.append(found.label_rank[order])
    return Answers(split, np.stack(predicted), np.stack(confidence), np.stack(ranks))
