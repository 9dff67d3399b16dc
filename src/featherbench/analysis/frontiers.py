"""A contest's frontiers, and how often each point stays on them under resampling."""

from collections.abc import Iterator, Mapping

import numpy as np

from featherbench.analysis.contests import Contest, Entrant
from featherbench.analysis.costs import Costs
from featherbench.analysis.resampling import Floats, resample_cost, resample_scores
from featherbench.analysis.results import Frontier, FrontierPoint, Point
from featherbench.core.runtimes import EAGER
from featherbench.core.study import Score
from featherbench.profiling.resources import COUNTS
from featherbench.stats.frontier import on_frontier, on_frontiers


def frontiers(
    contest: Contest, costs: Costs, score: Score, runtimes: list[str], joint: list[str]
) -> list[Frontier]:
    resampled = resample_scores({e.point: e.test for e in contest.entrants}, score)
    found = []
    for names, among in _plan(costs, runtimes, joint):
        entrants = contest.in_runtimes(among)
        unmeasured = [
            e.point for e in entrants if any(costs.of(e.point, n).value is None for n in names)
        ]
        measured = [entrant for entrant in entrants if entrant.point not in unmeasured]
        found.append(
            Frontier(
                dataset=contest.dataset,
                schedule=contest.schedule,
                resources=names,
                runtimes=among,
                points=_points(measured, costs, names, score, resampled) if measured else [],
                unmeasured=unmeasured,
            )
        )
    return found


def joint_obstacle(costs: Costs, joint: list[str]) -> str | None:
    """Why there can be no joint frontier over these resources, if there can be none."""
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
    """Each frontier's resources and runtimes: the eager ones, then those across runtimes."""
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
    entrants: list[Entrant],
    costs: Costs,
    names: list[str],
    score: Score,
    resampled: Mapping[Point, Floats],
) -> list[FrontierPoint]:
    scores = [entrant.test.scores.of(score) for entrant in entrants]
    rows = [[costs.of(entrant.point, name) for name in names] for entrant in entrants]
    values = np.array([[cost.value for cost in row] for row in rows])
    member = on_frontier([summary.mean for summary in scores], values)
    support = on_frontiers(
        np.column_stack([resampled[entrant.point] for entrant in entrants]),
        np.array([[resample_cost(cost) for cost in row] for row in rows]).transpose(2, 0, 1),
    ).mean(axis=0)
    return [
        FrontierPoint(
            **dict(entrant.point),
            score=scores[index],
            costs=values[index].tolist(),
            on_frontier=bool(member[index]),
            support=float(support[index]),
        )
        for index, entrant in enumerate(entrants)
    ]
