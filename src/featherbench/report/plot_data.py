"""Learning curves, and the rows that ``dvc plots`` pours into its templates."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from featherbench.analysis.results import Results
from featherbench.core.files import write_text
from featherbench.core.layout import Layout
from featherbench.core.resources import EAGER, resource
from featherbench.core.study import RunKey
from featherbench.report.dvc_plots import inert
from featherbench.report.figures.scatter import Floats
from featherbench.report.results import Group, StudyResults
from featherbench.runs.predictions import confusion
from featherbench.runs.records import load_predictions, load_run


@dataclass(frozen=True)
class Trace:
    """The validation score after each epoch, and the cumulative time."""

    minutes: Floats
    score: Floats

    @property
    def epoch(self) -> Floats:
        return np.arange(1.0, len(self.score) + 1)


@dataclass(frozen=True)
class Curve:
    """A model's learning curve over seeds.

    ``mean`` and ``sd`` end where the first seed stopped, so that no seed drops out of them.
    """

    model: str
    group: Group
    seeds: list[Trace]

    def _shared(self, field: str) -> Floats:
        epochs = min(len(seed.score) for seed in self.seeds)
        return np.array([getattr(seed, field)[:epochs] for seed in self.seeds])

    @property
    def mean(self) -> Trace:
        return Trace(self._shared("minutes").mean(axis=0), self._shared("score").mean(axis=0))

    @property
    def sd(self) -> Floats:
        """Zero with one seed, which draws no band."""
        return self._shared("score").std(axis=0, ddof=int(len(self.seeds) > 1))


def load_curves(layout: Layout, results: Results) -> list[Curve]:
    traces: dict[tuple[str, Group], list[Trace]] = {}
    for row in results.runs:
        run = load_run(layout.run(RunKey(row.model, row.dataset, row.schedule, row.seed)))
        trace = Trace(
            np.array([epoch.seconds / 60 for epoch in run.history]),
            np.array([getattr(epoch.val, results.score) for epoch in run.history]),
        )
        traces.setdefault((row.model, Group(row.dataset, row.schedule)), []).append(trace)
    return [Curve(model, group, seeds) for (model, group), seeds in traces.items()]


Datum = dict[str, Any]

_MATRICES = 3
_MOST_CLASSES = 20


def write_plot_data(
    layout: Layout, study: StudyResults, curves: list[Curve], colours: dict[str, str]
) -> None:
    for name, rows in [
        ("frontiers", _frontiers(study, colours)),
        ("curves", _curves(study, curves, colours)),
        ("confusion", _confusions(layout, study)),
    ]:
        lines = ",\n".join(json.dumps(row, allow_nan=False) for row in rows)
        write_text(layout.plots / "data" / f"{name}.json", f"[\n{lines}\n]\n")


def _band(mean: float, sd: float) -> Datum:
    return {"score": round(mean, 4), "low": round(mean - sd, 4), "high": round(mean + sd, 4)}


def _frontiers(study: StudyResults, colours: dict[str, str]) -> Iterator[Datum]:
    frontiers = [
        (group, frontier)
        for group, across in product(study.comparable, (False, True))
        for frontier in study.drawable(group, across_runtimes=across)
    ]
    for order, (group, frontier) in enumerate(frontiers):
        cost = resource(frontier.resources[0])
        across = ", across runtimes" if frontier.runtimes != [EAGER] else ""
        for point in frontier.points:
            yield {
                "panel": f"{group}{across}|{cost.label}",
                "order": order,
                "model": point.label,
                "label": study.point_label(point),
                "colour": colours[point.model],
                "cost": point.costs[0],
                **_band(point.score.mean, point.score.sd or 0),
                "frontier": point.on_frontier,
                "support": point.support,
                "last": True,
                "cost_title": f"{cost.heading}, log scale",
                "score_title": f"Test {study.score_name} (%)",
            }


def _curves(study: StudyResults, curves: list[Curve], colours: dict[str, str]) -> Iterator[Datum]:
    for curve in curves:
        mean = curve.mean
        for epoch, (minutes, score, sd) in enumerate(
            zip(mean.minutes, mean.score, curve.sd, strict=True), start=1
        ):
            yield {
                "panel": str(curve.group),
                "order": list(study.ranked).index(curve.group),
                "model": curve.model,
                "colour": colours[curve.model],
                "epoch": epoch,
                "minutes": round(minutes, 5),
                **_band(score, sd),
                "last": epoch == len(mean.score),
                "score_title": f"Validation {study.score_name} (%)",
            }


def _confusions(layout: Layout, study: StudyResults) -> Iterator[Datum]:
    classes = {dataset.name: dataset.classes for dataset in study.results.datasets}
    shown = [(g, row.model) for g, rows in study.ranked.items() for row in rows[:_MATRICES]]
    for order, (group, model) in enumerate(shown):
        names = classes[group.dataset]
        counts = np.zeros((len(names), len(names)), dtype=np.int64)
        for seed in study.results.seeds:
            found = load_predictions(layout.run(RunKey(model, *group, seed)), "test", names)
            counts += confusion(found.labels, found.predicted, len(names))
        errors = counts - np.diag(counts.diagonal())
        worst = np.argsort(-errors.sum(axis=0) - errors.sum(axis=1), kind="stable")[:_MOST_CLASSES]
        part = f"|the {len(worst)} most confused classes" if len(worst) < len(names) else ""
        for actual, predicted in product(sorted(worst), repeat=2):
            count = int(counts[actual, predicted])
            yield {
                "panel": f"{group}|{model}{part}",
                "order": order,
                "model": model,
                "actual": inert(names[actual]),
                "predicted": inert(names[predicted]),
                "count": count,
                "share": round(100 * count / max(1, int(counts[actual].sum())), 2),
            }
