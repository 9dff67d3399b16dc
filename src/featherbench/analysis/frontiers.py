"""Pareto frontiers with their stability under resampling, and rank correlations."""

import zlib
from collections.abc import Iterator, Mapping
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.stats import rankdata

from featherbench.analysis.candidates import DECIMALS, Candidate, Leaderboard, SeedPredictions
from featherbench.analysis.costs import Costs
from featherbench.analysis.results import (
    Correlation,
    Cost,
    Family,
    Frontier,
    FrontierPoint,
    LatencyRanks,
    Point,
)
from featherbench.core.resources import COUNTS, EAGER, RUNTIME_LABELS
from featherbench.core.study import SCHEDULES, Schedule, Score
from featherbench.models.catalogue import CATALOGUE
from featherbench.runs.predictions import Indices
from featherbench.stats.correlation import FEWEST_PAIRS, spearman
from featherbench.stats.frontier import on_frontier, on_frontiers

RESAMPLES = 1000
_WEIGHTS_AT_ONCE = 4_000_000

Floats = NDArray[np.floating]


def resample_scores(answers: Mapping[Point, SeedPredictions], score: Score) -> dict[Point, Floats]:
    """Return ``RESAMPLES`` scores for each point.

    All points meet the same draw of examples, in whole groups. Each model draws its own seeds,
    and keeps that draw in every runtime.
    """
    units = next(iter(answers.values())).split.units
    count, rng = int(units.max()) + 1, _generator("examples")
    step = max(1, _WEIGHTS_AT_ONCE // len(units))
    parts: dict[Point, list[Floats]] = {point: [] for point in answers}
    for start in range(0, RESAMPLES, step):
        draws = rng.integers(count, size=(min(step, RESAMPLES - start), count))
        copies = np.column_stack([np.bincount(d, minlength=count)[units] for d in draws])
        weights = copies.astype(np.float32)
        for point, own in answers.items():
            parts[point].append(weighted_scores(own, weights, score))
    resampled = {}
    for point, chunks in parts.items():
        by_seed = np.hstack(chunks)
        seeds = _generator(point.model).integers(len(by_seed), size=by_seed.shape)
        resampled[point] = np.take_along_axis(by_seed, seeds, 0).mean(axis=0).round(DECIMALS)
    return resampled


def weighted_scores(answers: SeedPredictions, weights: Floats, score: Score) -> Floats:
    """Return scores ``[seeds, draws]``.

    ``weights[examples, draws]`` counts each example's copies.
    """
    if score == "top1":
        hits = answers.correct.astype(weights.dtype) @ weights
        return 100 * hits.astype(float) / weights.sum(axis=0)

    def count(classes: Indices, counted: NDArray[np.bool_]) -> Floats:
        rows = np.flatnonzero(counted)
        shape = (len(answers.split.classes), len(classes))
        member = csr_array((np.ones(len(rows), weights.dtype), (classes[rows], rows)), shape)
        return (member @ weights).astype(float)

    labels, everyone = answers.split.labels, np.ones(len(weights), dtype=bool)
    actual, scores = count(labels, everyone), []
    for predicted, right in zip(answers.predicted, answers.correct, strict=True):
        whole = (actual + count(predicted, everyone)) / 2 if score == "macro_f1" else actual
        by_class = count(labels, right) / np.where(whole > 0, whole, 1)
        scores.append(100 * by_class.sum(axis=0) / (whole > 0).sum(axis=0))
    return np.stack(scores)


def resample_cost(cost: Cost) -> Floats:
    """Draw ``RESAMPLES`` values of a cost.

    Rounds are interleaved, so all models meet the same draw of them.
    """
    value = np.nan if cost.value is None else cost.value
    if len(cost.rounds) < 2 or not any(cost.rounds):
        return np.full(RESAMPLES, value)
    rounds = np.array(cost.rounds)
    rng = _generator(f"{cost.resource} {cost.runtime}")
    drawn = rounds[rng.integers(len(rounds), size=(RESAMPLES, len(rounds)))]
    # The value is the median of all passes, which the median of the rounds only comes near.
    return value + (np.median(drawn, axis=1) - np.median(rounds))


def _generator(name: str) -> np.random.Generator:
    """Return a random generator.

    It is seeded by name, so that adding a model changes no other model's draws.
    """
    return np.random.default_rng(zlib.crc32(name.encode()))


def frontiers(
    leaderboard: Leaderboard, costs: Costs, score: Score, runtimes: list[str], joint: list[str]
) -> list[Frontier]:
    resampled = resample_scores({e.point: e.test for e in leaderboard.candidates}, score)
    found = []
    for names, among in _plan(costs, runtimes, joint):
        candidates = leaderboard.in_runtimes(among)
        unmeasured = [
            e.point for e in candidates if any(costs.of(e.point, n).value is None for n in names)
        ]
        measured = [candidate for candidate in candidates if candidate.point not in unmeasured]
        found.append(
            Frontier(
                dataset=leaderboard.dataset,
                schedule=leaderboard.schedule,
                resources=names,
                runtimes=among,
                points=_points(measured, costs, names, score, resampled) if measured else [],
                unmeasured=unmeasured,
            )
        )
    return found


def joint_obstacle(costs: Costs, joint: list[str]) -> str | None:
    """Say why there can be no joint frontier over these resources, if there can be none."""
    if len(joint) == 1:
        return "The joint frontier is skipped: analysis.joint needs at least two resources."
    points = {Point(model=row.model, runtime=row.runtime) for row in costs.rows}
    for name in joint:
        if name.endswith("_p95_ms"):
            return f"The joint frontier is skipped: it takes median latencies, and not {name}."
        if all(costs.of(point, name).value is None for point in points):
            return f"The joint frontier is skipped: {name} was not measured in this study."
    return None


def _plan(
    costs: Costs, runtimes: list[str], joint: list[str]
) -> Iterator[tuple[list[str], list[str]]]:
    """List each frontier's resources and runtimes: the eager ones, then those across runtimes."""
    main = [column.name for column in costs.columns if column.main]
    eager = costs.own(EAGER)
    exported = {name for runtime in runtimes if runtime != EAGER for name in costs.own(runtime)}
    exported -= set(COUNTS)
    yield from (([name], [EAGER]) for name in main if name in eager)
    if joint and not set(joint) & (exported - eager):
        yield joint, [EAGER]
    for name in (name for name in main if name in exported):
        yield [name], [*runtimes, EAGER] if costs.needs_eager(name, runtimes) else runtimes
    if set(joint) & exported:
        yield joint, runtimes


def _points(
    candidates: list[Candidate],
    costs: Costs,
    names: list[str],
    score: Score,
    resampled: Mapping[Point, Floats],
) -> list[FrontierPoint]:
    scores = [candidate.test.scores.of(score) for candidate in candidates]
    rows = [[costs.of(candidate.point, name) for name in names] for candidate in candidates]
    values = np.array([[cost.value for cost in row] for row in rows])
    member = on_frontier([summary.mean for summary in scores], values)
    support = on_frontiers(
        np.column_stack([resampled[candidate.point] for candidate in candidates]),
        np.array([[resample_cost(cost) for cost in row] for row in rows]).transpose(2, 0, 1),
    ).mean(axis=0)
    return [
        FrontierPoint(
            **dict(candidate.point),
            score=scores[index],
            costs=values[index].tolist(),
            on_frontier=bool(member[index]),
            support=float(support[index]),
        )
        for index, candidate in enumerate(candidates)
    ]


ByModel = Mapping[str, float]


def cost_correlations(costs: Costs) -> Iterator[Correlation]:
    """Yield the correlations between eager costs.

    A resource that was not measured keeps its rows, which say so.
    """
    eager = [c for c in costs.columns if c.main and c.name in costs.own(EAGER)]
    latencies = [column.name for column in eager if column.kind == "latency"]
    memories = [column.name for column in eager if column.kind == "memory"]
    families: dict[Family, Iterator[tuple[str, str]]] = {
        "cost_latency": product(("params", "gmacs"), latencies),
        "latency_latency": combinations(latencies, 2),
        "params_memory": product(("params",), memories),
    }
    for family, pairs in families.items():
        for x, y in pairs:
            yield _correlate(family, x, y, None, costs.by_model(x), costs.by_model(y))


def score_correlations(leaderboards: list[Leaderboard], score: Score) -> Iterator[Correlation]:
    years = {model: entry.year for model, entry in CATALOGUE.items()}
    for schedule in SCHEDULES:
        scores = {
            leaderboard.dataset: {
                m: e.test.scores.of(score).mean for m, e in leaderboard.eager.items()
            }
            for leaderboard in leaderboards
            if leaderboard.schedule == schedule
        }
        for x, y in combinations(scores, 2):
            yield _correlate("dataset_dataset", x, y, schedule, scores[x], scores[y])
        for dataset, own in scores.items():
            yield _correlate("year_score", "year", dataset, schedule, years, own)


def latency_ranks(costs: Costs, runtimes: list[str]) -> Iterator[LatencyRanks]:
    """Yield one ranking for each environment in which a latency was measured."""
    for column, runtime in product(costs.columns, dict.fromkeys([EAGER, *runtimes])):
        if (
            column.main
            and column.kind == "latency"
            and (values := costs.by_model(column.name, runtime))
        ):
            yield LatencyRanks(
                label=column.label + ("" if runtime == EAGER else f", {RUNTIME_LABELS[runtime]}"),
                resource=column.name,
                runtime=runtime,
                ranks=dict(zip(values, rankdata(list(values.values())).tolist(), strict=True)),
                latency_ms=values,
            )


def _correlate(
    family: Family, x: str, y: str, schedule: Schedule | None, first: ByModel, second: ByModel
) -> Correlation:
    models = [model for model in first if model in second]
    rho, p, n = spearman([first[m] for m in models], [second[m] for m in models])
    if rho is not None:
        reason = None
    elif not first or not second:
        reason = "not measured"
    elif n < FEWEST_PAIRS:
        reason = f"not defined: fewer than {FEWEST_PAIRS} models"
    else:
        reason = "not defined: all models have the same value"
    return Correlation(family=family, x=x, y=y, schedule=schedule, n=n, rho=rho, p=p, reason=reason)
