"""What a model answered on one split, under each of its seeds."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from featherbench.analysis.results import ScoreSummary, Summary
from featherbench.core.errors import FeatherbenchError
from featherbench.core.study import Score
from featherbench.data.split_file import fold_count, fold_name, for_seed
from featherbench.data.store import Example
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import HeldOut, load_predictions, predictions_file
from featherbench.runs.scores import Indices, Scores, score
from featherbench.stats.inputs import unit_numbers
from featherbench.stats.jackknife import pseudo_values

# Equal scores must compare equal, whatever order their parts were added in.
DECIMALS = 10


@dataclass(frozen=True)
class Split:
    """Held-out examples. ``units`` numbers what is independent: a group, or a lone example.

    Where several folds are pooled, ``runs`` is ``[rounds, examples]``: the position, among the
    seeds, of the run that answers. A round covers each example once, and a fold's runs take turns.
    """

    name: HeldOut
    classes: list[str]
    ids: list[str]
    labels: Indices
    units: NDArray[np.intp]
    runs: NDArray[np.intp] | None = None

    def examples_of(self, run: int) -> NDArray[np.intp]:
        if self.runs is None:
            return np.arange(len(self.ids))
        return np.flatnonzero((self.runs == run).any(axis=0))


@dataclass(frozen=True)
class Answers:
    """Arrays of ``[seeds, examples]``, or of rounds with folds, in the order of ``split``."""

    split: Split
    predicted: Indices
    confidence: NDArray[np.floating]
    label_rank: Indices
    _values: dict[Score, NDArray[np.float64]] = field(default_factory=dict, init=False, repr=False)

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.equal(self.predicted, self.split.labels)

    def values(self, score: Score) -> NDArray[np.float64]:
        """Each example's part in the score."""
        if score not in self._values:
            labels, units = self.split.labels, self.split.units
            rows = [pseudo_values(labels, row, score, units) for row in self.predicted]
            self._values[score] = np.stack(rows)
        return self._values[score]

    @cached_property
    def scores(self) -> ScoreSummary:
        """With folds, a mean scores the pooled answers, and each seed its own fold."""
        by_seed = pooled = [self._score(row, slice(None)) for row in range(len(self.predicted))]
        if (runs := self.split.runs) is not None:
            owned = (runs == run for run in range(runs.max() + 1))
            by_seed = [self._score(own.any(axis=1).argmax(), own.any(axis=0)) for own in owned]

        def summary(name: str) -> Summary:
            whole = summarize(getattr(scores, name) for scores in pooled)
            if runs is None:
                return whole
            parts = summarize(getattr(scores, name) for scores in by_seed)
            return Summary(mean=whole.mean, sd=parts.sd, by_seed=parts.by_seed)

        return ScoreSummary.model_validate(
            {name: None if value is None else summary(name) for name, value in pooled[0]}
        )

    def _score(self, row: int, examples: slice | NDArray[np.bool_]) -> Scores:
        own = self.predicted[row, examples], self.label_rank[row, examples]
        return score(self.split.labels[examples], *own, len(self.split.classes))


def summarize(by_seed: Iterable[float]) -> Summary:
    values = [round(float(value), DECIMALS + 2) for value in by_seed]
    mean, freedom = statistics.fmean(values), len(values) - 1
    spread = math.dist(values, [mean] * len(values))
    return Summary(
        mean=round(mean, DECIMALS),
        sd=round(spread / math.sqrt(freedom), DECIMALS) if freedom else None,
        by_seed=values,
    )


def held_out(
    examples: list[Example], name: HeldOut, classes: list[str], seeds: Sequence[int]
) -> Split:
    """One split of the rows of a split file. With folds, val is all that the seeds hold out."""
    runs_of: dict[str, list[int]] = {}
    if name == "val" and (folds := fold_count(examples)):
        for run, seed in enumerate(seeds):
            runs_of.setdefault(fold_name(seed % folds), []).append(run)
    if len(runs_of) < 2:
        return _split([e for e in for_seed(examples, seeds[0]) if e.split == name], name, classes)
    rows = [example for example in examples if example.split in runs_of]
    rounds = math.lcm(*map(len, runs_of.values()))
    turns = {fold: np.resize(runs, rounds) for fold, runs in runs_of.items()}
    runs = np.column_stack([turns[example.split] for example in rows])
    return replace(_split(rows, name, classes), runs=runs)


def _split(rows: list[Example], name: HeldOut, classes: list[str]) -> Split:
    index = {label: position for position, label in enumerate(classes)}
    return Split(
        name,
        classes,
        [example.id for example in rows],
        # An unknown label matches no prediction file, which read_run then reports.
        np.array([index.get(example.label, -1) for example in rows]),
        unit_numbers([example.group for example in rows], len(rows)),
    )


def read_run(folder: Path, split: Split, run: int) -> Predictions:
    """The predictions of the seed at position ``run``, which must be for its part of ``split``."""
    found = load_predictions(folder, split.name, split.classes)
    own = split.examples_of(run)
    expected = zip((split.ids[row] for row in own), split.labels[own].tolist(), strict=True)
    given = zip(found.ids, found.labels.tolist(), strict=True)
    if len(found.ids) != len(own) or dict(given) != dict(expected):
        raise FeatherbenchError(
            f"{predictions_file(folder, split.name)} holds other examples or labels than the "
            f"dataset's {split.name} split, so it is out of date. Run `dvc repro`."
        )
    return found


def joined(by_seed: Iterable[Predictions], split: Split) -> Answers:
    """Join each seed's predictions to ``split``, on example id."""
    position, tables = {example: row for row, example in enumerate(split.ids)}, []
    for found in by_seed:
        table = np.zeros((3, len(split.ids)))
        own = [position[example] for example in found.ids]
        table[:, own] = found.predicted, found.confidence, found.label_rank
        tables.append(table)
    stacked = np.stack(tables, axis=1)
    if split.runs is not None:
        stacked = np.take_along_axis(stacked, split.runs[None], axis=1)
    return Answers(split, stacked[0].astype(int), stacked[1].copy(), stacked[2].astype(int))


def load_answers(folders: Sequence[Path], split: Split) -> Answers:
    """Read one run's folder for each seed."""
    return joined((read_run(folder, split, run) for run, folder in enumerate(folders)), split)
