"""The small files that ``dvc metrics diff`` and ``dvc exp show`` read."""

from typing import Any

from featherbench.analysis.costs import Costs
from featherbench.analysis.results import Point, Results, ScoreRow
from featherbench.core.runtimes import EAGER

Flat = dict[str, float | None]

_POINT_DECIMALS = 4
_COST_DIGITS = 6


def points(value: float | None) -> float | None:
    """Round a score or a difference of scores."""
    return None if value is None else round(value, _POINT_DECIMALS)


def figure(value: float | None) -> float | None:
    """Round to significant digits, so that a small cost keeps its size. Counts stay exact."""
    if value is None:
        return None
    return int(value) if value.is_integer() else float(f"{value:.{_COST_DIGITS}g}")


def of_test_set(identity: str | None) -> dict[str, Any]:
    return {"test_set": identity} if identity else {}


def study_metrics(results: Results) -> dict[str, Any]:
    """``{dataset: {schedule: {model: scores}}}``, in eager PyTorch and averaged over seeds."""
    tree: dict[str, Any] = {}
    named = {dataset.name: of_test_set(dataset.test_set) for dataset in results.datasets}
    for row in results.scores:
        if row.runtime == EAGER:
            models = tree.setdefault(row.dataset, {}).setdefault(row.schedule, {})
            models[row.model] = _scores(row, results) | named[row.dataset]
    return tree


def resource_metrics(models: list[str], costs: Costs) -> dict[str, Flat]:
    """``{model: costs}``: the main resources of this machine, in eager PyTorch."""
    eager = costs.own(EAGER)
    names = [c.name for c in costs.columns if c.main and not c.target and c.name in eager]
    return {
        model: {name: figure(costs.of(Point(model=model), name).value) for name in names}
        for model in models
    }


def _scores(row: ScoreRow, results: Results) -> Flat:
    flat = {name: points(summary.mean) if summary else None for name, summary in row.test}
    if results.score != "balanced_accuracy":
        del flat["balanced_accuracy"]
    if len(results.seeds) > 1:
        flat[f"{results.score}_sd"] = points(row.test.of(results.score).sd)
    return flat
