"""The rows that ``dvc plots`` pours into its templates."""

import json
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from featherbench.core.files import write_text
from featherbench.core.layout import Layout
from featherbench.core.runtimes import EAGER
from featherbench.core.study import RunKey
from featherbench.profiling.resources import resource
from featherbench.report.curves import Curve
from featherbench.report.findings import Findings
from featherbench.report.vega import inert
from featherbench.report.wording import share
from featherbench.runs.records import load_predictions
from featherbench.runs.scores import confusion

Datum = dict[str, Any]

_MATRICES = 3
_MOST_CLASSES = 20


def write_plot_data(
    layout: Layout, findings: Findings, curves: list[Curve], colours: dict[str, str]
) -> None:
    for name, rows in [
        ("frontiers", _frontiers(findings, colours)),
        ("curves", _curves(findings, curves, colours)),
        ("confusion", _confusions(layout, findings)),
    ]:
        lines = ",\n".join(json.dumps(row, allow_nan=False) for row in rows)
        write_text(layout.plots / "data" / f"{name}.json", f"[\n{lines}\n]\n")


def _band(mean: float, sd: float) -> Datum:
    return {"score": round(mean, 4), "low": round(mean - sd, 4), "high": round(mean + sd, 4)}


def _frontiers(findings: Findings, colours: dict[str, str]) -> Iterator[Datum]:
    frontiers = [
        (group, frontier)
        for group, across in product(findings.contests, (False, True))
        for frontier in findings.drawable(group, across_runtimes=across)
    ]
    for order, (group, frontier) in enumerate(frontiers):
        cost = resource(frontier.resources[0])
        across = ", across runtimes" * (frontier.runtimes != [EAGER])
        for point in frontier.points:
            yield {
                "panel": f"{group}{across}|{cost.label}",
                "order": order,
                "model": point.label,
                "label": point.label + f" [{share(point.support)}]" * (point.support > 0),
                "colour": colours[point.model],
                "cost": point.costs[0],
                **_band(point.score.mean, point.score.sd or 0),
                "frontier": point.on_frontier,
                "support": point.support,
                "last": True,
                "cost_title": f"{cost.heading}, log scale",
                "score_title": f"Test {findings.score_name} (%)",
            }


def _curves(findings: Findings, curves: list[Curve], colours: dict[str, str]) -> Iterator[Datum]:
    for curve in curves:
        mean = curve.mean
        for epoch, (minutes, score, sd) in enumerate(
            zip(mean.minutes, mean.score, curve.sd, strict=True), start=1
        ):
            yield {
                "panel": str(curve.group),
                "order": list(findings.ranked).index(curve.group),
                "model": curve.model,
                "colour": colours[curve.model],
                "epoch": epoch,
                "minutes": round(minutes, 5),
                **_band(score, sd),
                "last": epoch == len(mean.score),
                "score_title": f"Validation {findings.score_name} (%)",
            }


def _confusions(layout: Layout, findings: Findings) -> Iterator[Datum]:
    classes = {dataset.name: dataset.classes for dataset in findings.results.datasets}
    shown = [(g, row.model) for g, rows in findings.ranked.items() for row in rows[:_MATRICES]]
    for order, (group, model) in enumerate(shown):
        names = classes[group.dataset]
        counts = np.zeros((len(names), len(names)), dtype=np.int64)
        for seed in findings.results.seeds:
            found = load_predictions(layout.run(RunKey(model, *group, seed)), "test", names)
            counts += confusion(found.labels, found.predicted, len(names))
        errors = counts - np.diag(counts.diagonal())
        worst = np.argsort(-errors.sum(axis=0) - errors.sum(axis=1), kind="stable")[:_MOST_CLASSES]
        part = f"|the {len(worst)} most confused classes" * (len(worst) < len(names))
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
