"""The small files of figures that ``dvc metrics`` reads."""

from typing import Any

from featherbench.analysis.candidates import Leaderboard
from featherbench.analysis.comparisons import difference
from featherbench.analysis.costs import Costs
from featherbench.analysis.results import Point, Results, ScoreRow
from featherbench.core.config import Config
from featherbench.core.resources import COUNTS, EAGER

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
    """Return ``{dataset: {schedule: {model: scores}}}``.

    The scores are in eager PyTorch, and averaged over seeds.
    """
    tree: dict[str, Any] = {}
    named = {dataset.name: of_test_set(dataset.test_set) for dataset in results.datasets}
    for row in results.scores:
        if row.runtime == EAGER:
            models = tree.setdefault(row.dataset, {}).setdefault(row.schedule, {})
            models[row.model] = _scores(row, results) | named[row.dataset]
    return tree


def resource_metrics(models: list[str], costs: Costs) -> dict[str, dict[str, Any]]:
    """Return ``{model: costs}``: the main resources of this machine, in eager PyTorch.

    Where that was not timed, the latencies and the file are of the runtime named by ``timed_in``.
    """
    local = [column for column in costs.columns if column.main and not column.target]
    latencies = [column.name for column in local if column.kind == "latency"]
    runtimes = dict.fromkeys([EAGER, *(row.runtime for row in costs.rows)])
    metrics: dict[str, dict[str, Any]] = {}
    for model in models:
        eager = Point(model=model)
        tried = (Point(model=model, runtime=runtime) for runtime in runtimes)
        timed = next((p for p in tried if any(costs.of(p, n).value for n in latencies)), eager)
        own = dict.fromkeys(costs.own(timed.runtime) - set(COUNTS), timed)
        points = dict.fromkeys(costs.own(EAGER), eager) | own
        metrics[model] = {
            each.name: figure(costs.of(points[each.name], each.name).value)
            for each in local
            if each.name in points
        }
        if timed != eager:
            metrics[model]["timed_in"] = timed.runtime
    return metrics


def _scores(row: ScoreRow, results: Results) -> Flat:
    flat = {name: points(summary.mean) if summary else None for name, summary in row.test}
    if results.score != "balanced_accuracy":
        del flat["balanced_accuracy"]
    if len(results.seeds) > 1:
        flat[f"{results.score}_sd"] = points(row.test.of(results.score).sd)
    return flat


def focus_scores(leaderboard: Leaderboard, config: Config) -> Flat:
    model, reference = leaderboard.eager[config.model], leaderboard.eager[config.reference]
    itself = config.model == config.reference
    given = model.test, reference.test, config.score, config.analysis.replicates
    gap = difference(*given, same_runs=itself, lossless=itself)
    val, test = model.val.scores, model.test.scores
    flat = {
        f"val_{config.score}": val.of(config.score).mean,
        "val_top1": val.top1.mean,
        "val_macro_f1": val.macro_f1.mean,
        config.score: test.of(config.score).mean,
        "top1": test.top1.mean,
        "top5": test.top5.mean if test.top5 else None,
        "macro_f1": test.macro_f1.mean,
    }
    if len(config.study.seeds) > 1:
        flat[f"{config.score}_sd"] = test.of(config.score).sd
    flat |= {"diff": gap.diff, "ci_low": gap.ci_low, "ci_high": gap.ci_high}
    return {name: points(value) for name, value in flat.items()} | {"p": figure(gap.p)}
