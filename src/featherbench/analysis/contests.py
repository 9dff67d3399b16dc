"""The models of one dataset and one schedule, with their answers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from featherbench.analysis.answers import Answers, Split, held_out, load_answers, summarize
from featherbench.analysis.results import Failure, Point, ScoreRow
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout, Place
from featherbench.core.runtimes import EAGER
from featherbench.core.study import RunKey, Schedule, Score, StudyParams
from featherbench.data.split_file import fold_count
from featherbench.data.store import read_examples
from featherbench.deploy.records import RuntimeResults, load_runtime, runtime_run_folder
from featherbench.runs.checks import RuleCheck
from featherbench.runs.records import HeldOut, Run, load_run
from featherbench.runs.rule import Rule
from featherbench.stats.components import RunNoise, usual_noise


@dataclass(frozen=True)
class Entrant:
    """A model in a runtime, with that runtime's own answers. ``runs`` has one for each seed.

    Under requirements the answers follow thresholds, and ``rule``, ``check`` and ``adjustable``
    are as in a ``Candidate``.
    """

    point: Point
    runs: list[Run]
    val: Answers
    test: Answers
    folders: Sequence[Path] = ()
    rule: Rule | None = None
    check: RuleCheck | None = None
    adjustable: bool = True

    def shipped(self, score: Score) -> int:
        """The position of the run that ``export`` ships: the best on its own validation images."""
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
class Contest:
    """``entrants`` holds every model in eager PyTorch, whichever runtimes the study lists.

    ``notes`` say how the seeds cover the folds.
    """

    dataset: str
    schedule: Schedule
    entrants: list[Entrant]
    failures: list[Failure]
    notes: list[str] = field(default_factory=list)

    @property
    def eager(self) -> dict[str, Entrant]:
        return {entrant.point.model: entrant for entrant in self.in_runtimes([EAGER])}

    def in_runtimes(self, runtimes: list[str]) -> list[Entrant]:
        return [entrant for entrant in self.entrants if entrant.point.runtime in runtimes]

    def usual(self, name: HeldOut, score: Score) -> RunNoise | None:
        """The training noise that these models usually have."""
        own: list[Answers] = [getattr(entrant, name) for entrant in self.eager.values()]
        split: Split = getattr(self.entrants[0], name).split
        return usual_noise([each.values(score) for each in own], split.units, split.runs)


def load_exported(layout: Layout, runtimes: list[str]) -> list[RuntimeResults]:
    return [load_runtime(layout, runtime) for runtime in runtimes if runtime != EAGER]


def load_contest(
    layout: Layout,
    params: StudyParams,
    dataset: str,
    schedule: Schedule,
    exported: list[RuntimeResults],
    place: Place = "study",
) -> Contest:
    """Read the runs that ``params`` lists, of which there must be at least one."""
    models = params.focus_models if place == "focus" else params.study.models_of(schedule)
    keys = {m: [RunKey(m, dataset, schedule, seed) for seed in params.study.seeds] for m in models}
    runs = {m: [_current_run(layout.run(key, place), params) for key in keys[m]] for m in models}
    examples, classes = read_examples(layout.split(dataset)), runs[models[0]][0].classes
    seeds = params.study.seeds
    val, test = (held_out(examples, name, classes, seeds) for name in ("val", "test"))

    entrants, failures = [], []
    for model in models:
        folders = [layout.run(key, place) for key in keys[model]]
        entrants.append(_entrant(Point(model=model), runs[model], folders, val, test))
        for results in exported:
            point = Point(model=model, runtime=results.runtime)
            if reason := _failure(results, keys[model]):
                failures.append(
                    Failure(**point.model_dump(), dataset=dataset, schedule=schedule, reason=reason)
                )
            else:
                folders = [runtime_run_folder(layout, point.runtime, key) for key in keys[model]]
                entrants.append(_entrant(point, runs[model], folders, val, test))
    notes = list(fold_notes(fold_count(examples), seeds, len(val.ids)))
    return Contest(dataset, schedule, entrants, failures, notes)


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


def _entrant(
    point: Point, runs: list[Run], folders: list[Path], val: Split, test: Split
) -> Entrant:
    return Entrant(point, runs, load_answers(folders, val), load_answers(folders, test), folders)


def _current_run(folder: Path, params: StudyParams) -> Run:
    run = load_run(folder)
    if run.shape.direct != params.shape_of(run.model):
        raise FeatherbenchError(
            f"{run.key} was trained at {run.shape}, and params.yaml now says "
            f"{params.shape_of(run.model)}. Run `dvc repro`."
        )
    return run


def _failure(results: RuntimeResults, keys: list[RunKey]) -> str | None:
    """One failed seed fails the point, since a mean over the others would flatter it."""
    failures = {run.key: run.failure for run in results.runs}
    for key in keys:
        if key not in failures:
            raise FeatherbenchError(
                f"{key} has not been run in {results.runtime} yet. Run `dvc repro`."
            )
    return next(filter(None, map(failures.get, keys)), None)
