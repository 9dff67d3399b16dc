"""The candidates of one dataset and schedule, with their predictions under each seed."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from featherbench.analysis.results import Failure, Point, ScoreRow, ScoreSummary, Summary
from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout, Place
from featherbench.core.resources import EAGER
from featherbench.core.study import RunKey, Schedule, Score
from featherbench.data.store import Example, fold_count, fold_name, for_seed, read_examples
from featherbench.inference.records import RuntimeResults, load_runtime, runtime_run_folder
from featherbench.runs.predictions import Indices, Predictions, Scores, score
from featherbench.runs.records import HeldOut, Run, load_predictions, load_run, predictions_file
from featherbench.runs.rule import DecisionRule
from featherbench.stats.paired import unit_numbers
from featherbench.stats.variance import RunNoise, pseudo_values, usual_noise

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
class SeedPredictions:
    """A model's predictions, as arrays of ``[seeds, examples]`` in the order of ``split``.

    With folds, rounds take the place of seeds.
    """

    split: Split
    predicted: Indices
    confidence: NDArray[np.floating]
    label_rank: Indices
    _values: dict[Score, NDArray[np.float64]] = field(default_factory=dict, init=False, repr=False)

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.equal(self.predicted, self.split.labels)

    def values(self, score: Score) -> NDArray[np.float64]:
        """Return each example's part in the score."""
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


@dataclass(frozen=True)
class MeanPredictions(SeedPredictions):
    """Predictions under several thresholds, whose scores are averaged. The arrays are the first's.

    The thresholds were set on these same examples, and ``influence`` is each one's part in that.
    """

    steps: Sequence[SeedPredictions]
    influence: NDArray[np.float64]

    def values(self, score: Score) -> NDArray[np.float64]:
        if score not in self._values:
            mean = np.mean([step.values(score) for step in self.steps], axis=0)
            self._values[score] = mean + self.influence
        return self._values[score]

    def _score(self, row: int, examples: slice | NDArray[np.bool_]) -> Scores:
        each = [dict(step._score(row, examples)) for step in self.steps]
        return Scores.model_validate(
            {
                name: None if value is None else statistics.fmean(own[name] for own in each)
                for name, value in each[0].items()
            }
        )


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
    """Return one split of the rows of a split file.

    With folds, val is all that the seeds hold out.
    """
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
    """Read the predictions of the seed at position ``run``.

    They must be for its part of ``split``.
    """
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


def joined(by_seed: Iterable[Predictions], split: Split) -> SeedPredictions:
    """Join each seed's predictions to ``split``, on example id."""
    tables = ((f.ids, np.array([f.predicted, f.confidence, f.label_rank])) for f in by_seed)
    predicted, confidence, rank = on_split(tables, split)
    return SeedPredictions(split, predicted.astype(int), confidence.copy(), rank.astype(int))


def on_split(
    by_seed: Iterable[tuple[Sequence[str], NDArray[np.float64]]], split: Split
) -> NDArray[np.float64]:
    """Turn each seed's ids and ``[columns, ids]`` into ``[columns, seeds, examples]``."""
    position, tables = {example: row for row, example in enumerate(split.ids)}, []
    for ids, columns in by_seed:
        table = np.zeros((len(columns), len(split.ids)))
        table[:, [position[example] for example in ids]] = columns
        tables.append(table)
    stacked = np.stack(tables, axis=1)
    return stacked if split.runs is None else np.take_along_axis(stacked, split.runs[None], axis=1)


def load_answers(folders: Sequence[Path], split: Split) -> SeedPredictions:
    """Read one run's folder for each seed."""
    return joined((read_run(folder, split, run) for run, folder in enumerate(folders)), split)


@dataclass(frozen=True)
class Candidate:
    """A model in a runtime, with that runtime's own answers. ``runs`` has one for each seed.

    Under requirements, ``rule`` is that of the run that ships, and ``test`` follows each run's own.
    ``val`` is then over a range of thresholds, and ``raw_val`` under none.
    """

    point: Point
    runs: list[Run]
    val: SeedPredictions
    test: SeedPredictions
    folders: Sequence[Path] = ()
    rule: DecisionRule | None = None
    raw_val: SeedPredictions | None = None

    def shipped(self, score: Score) -> int:
        """Return the position of the run that ``export`` ships.

        It is the best on its own validation images.
        """
        return max(range(len(self.runs)), key=lambda run: getattr(self.runs[run].val, score))

    @property
    def val_loss(self) -> float:
        """Of the kept checkpoints, in eager PyTorch."""
        return summarize(run.history[run.best_epoch - 1].val_loss for run in self.runs).mean

    @property
    def row(self) -> ScoreRow:
        return ScoreRow(
            **self.point.model_dump(),
            dataset=self.runs[0].dataset,
            schedule=self.runs[0].schedule,
            val=self.val.scores,
            test=self.test.scores,
            train_seconds=summarize(run.train_seconds for run in self.runs),
            epochs_run=summarize(len(run.history) for run in self.runs),
            best_epoch=summarize(run.best_epoch for run in self.runs),
        )


@dataclass(frozen=True)
class Leaderboard:
    """The candidates of one dataset and schedule.

    ``candidates`` holds every model in eager PyTorch, whichever runtimes the study lists.

    ``notes`` say how the seeds cover the folds. ``unranked`` holds the eager points of the models
    whose ``runtimes`` leave PyTorch out.
    """

    dataset: str
    schedule: Schedule
    candidates: list[Candidate]
    failures: list[Failure]
    notes: list[str] = field(default_factory=list)
    unranked: frozenset[Point] = frozenset()

    @property
    def eager(self) -> dict[str, Candidate]:
        return {candidate.point.model: candidate for candidate in self.in_runtimes([EAGER])}

    def in_runtimes(self, runtimes: list[str]) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.point.runtime in runtimes]

    def usual(self, name: HeldOut, score: Score) -> RunNoise | None:
        """Return the training noise that these models usually have."""
        own: list[SeedPredictions] = [getattr(candidate, name) for candidate in self.eager.values()]
        split: Split = getattr(self.candidates[0], name).split
        return usual_noise([each.values(score) for each in own], split.units, split.runs)


def load_exported(layout: Layout, runtimes: list[str]) -> list[RuntimeResults]:
    return [load_runtime(layout, runtime) for runtime in runtimes if runtime != EAGER]


def load_leaderboard(
    layout: Layout,
    config: Config,
    dataset: str,
    schedule: Schedule,
    exported: list[RuntimeResults],
    place: Place = "study",
) -> Leaderboard:
    """Read the runs that ``config`` lists, of which there must be at least one."""
    models = config.focus_models if place == "focus" else config.study.models_of(schedule)
    keys = {m: [RunKey(m, dataset, schedule, seed) for seed in config.study.seeds] for m in models}
    runs = {m: [_current_run(layout.run(key, place), config) for key in keys[m]] for m in models}
    examples, classes = read_examples(layout.split(dataset)), runs[models[0]][0].classes
    seeds = config.study.seeds
    val, test = (held_out(examples, name, classes, seeds) for name in ("val", "test"))

    candidates, failures = [], []
    for model in models:
        folders = [layout.run(key, place) for key in keys[model]]
        candidates.append(_candidate(Point(model=model), runs[model], folders, val, test))
        for results in (each for each in exported if each.runtime in config.runtimes_of(model)):
            point = Point(model=model, runtime=results.runtime)
            if reason := _failure(results, keys[model]):
                failures.append(
                    Failure(**point.model_dump(), dataset=dataset, schedule=schedule, reason=reason)
                )
            else:
                folders = [runtime_run_folder(layout, point.runtime, key) for key in keys[model]]
                candidates.append(_candidate(point, runs[model], folders, val, test))
    notes = list(fold_notes(fold_count(examples), seeds, len(val.ids)))
    unranked = frozenset(Point(model=m) for m in models if EAGER not in config.runtimes_of(m))
    return Leaderboard(dataset, schedule, candidates, failures, notes, unranked)


def fold_notes(folds: int, seeds: list[int], images: int) -> Iterator[str]:
    if not folds:
        return
    runs = Counter(seed % folds for seed in seeds)
    text = f"Validation scores are on {images:,} out-of-fold images"
    if missing := [str(fold) for fold in range(folds) if fold not in runs]:
        yield (
            f"{text}, from {len(runs)} of the {folds} folds. A seed validates on the fold of its "
            f"remainder by {folds}, so add {', '.join(missing)} to study.seeds to use every image."
        )
    else:
        yield f"{text}, from all {folds} folds."
    if max(runs.values()) > 1:
        yield "Some seeds share a fold. Their answers are averaged, and each image counts once."


def _candidate(
    point: Point, runs: list[Run], folders: list[Path], val: Split, test: Split
) -> Candidate:
    return Candidate(point, runs, load_answers(folders, val), load_answers(folders, test), folders)


def _current_run(folder: Path, config: Config) -> Run:
    run = load_run(folder)
    if run.shape.direct != config.shape_of(run.model):
        raise FeatherbenchError(
            f"{run.key} was trained at {run.shape}, and params.yaml now says "
            f"{config.shape_of(run.model)}. Run `dvc repro`."
        )
    return run


def _failure(results: RuntimeResults, keys: list[RunKey]) -> str | None:
    """Return the first failure among the seeds, if any.

    One failed seed fails the point, since a mean over the others would flatter it.
    """
    failures = {run.key: run.failure for run in results.runs}
    for key in keys:
        if key not in failures:
            raise FeatherbenchError(
                f"{key} has not been run in {results.runtime} yet. Run `dvc repro`."
            )
    return next(filter(None, map(failures.get, keys)), None)
