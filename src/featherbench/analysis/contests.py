"""The models that are ranked together: one dataset and one schedule, never mixed with another."""

from dataclasses import dataclass
from pathlib import Path

from featherbench.analysis.answers import Answers, Split, held_out, load_answers, summarize
from featherbench.analysis.results import Failure, Point, ScoreRow
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout, Place
from featherbench.core.runtimes import EAGER
from featherbench.core.study import RunKey, Schedule, StudyParams
from featherbench.data.store import read_examples
from featherbench.deploy.records import RuntimeResults, load_runtime, runtime_run_folder
from featherbench.runs.records import Run, load_run


@dataclass(frozen=True)
class Entrant:
    """A model in a runtime, with that runtime's own answers. ``runs`` has one for each seed."""

    point: Point
    runs: list[Run]
    val: Answers
    test: Answers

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
    """``entrants`` holds every model in eager PyTorch, whichever runtimes the study lists."""

    dataset: str
    schedule: Schedule
    entrants: list[Entrant]
    failures: list[Failure]

    @property
    def eager(self) -> dict[str, Entrant]:
        return {entrant.point.model: entrant for entrant in self.in_runtimes([EAGER])}

    def in_runtimes(self, runtimes: list[str]) -> list[Entrant]:
        return [entrant for entrant in self.entrants if entrant.point.runtime in runtimes]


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
    val, test = held_out(examples, "val", classes), held_out(examples, "test", classes)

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
    return Contest(dataset, schedule, entrants, failures)


def _entrant(
    point: Point, runs: list[Run], folders: list[Path], val: Split, test: Split
) -> Entrant:
    return Entrant(point, runs, load_answers(folders, val), load_answers(folders, test))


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
