"""The best point within a budget, the points that tie with it, and the nearest misses."""

import math
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from featherbench.analysis.answers import Answers
from featherbench.analysis.contests import Contest, Entrant
from featherbench.analysis.costs import Costs
from featherbench.analysis.differences import adjusted, caveats, difference
from featherbench.analysis.results import Candidate, Difference, Point, Selection
from featherbench.core.errors import some
from featherbench.core.runtimes import EAGER, INT8, fp32_form
from featherbench.core.study import Score
from featherbench.profiling.resources import resource
from featherbench.runs.records import HeldOut

NEAREST = 3
# Rounds that follow each other closely agree better than timings on different days do.
LEAST_TIMING_NOISE = 0.05
# One network's files differ a little in size from one runtime or input to the next.
SAME_COST = 0.02


@dataclass(frozen=True)
class Rules:
    """What a study's selections share. ``chosen_on`` is the only split that decides anything."""

    score: Score
    chosen_on: HeldOut
    runtimes: list[str]
    replicates: int


def choose(
    contest: Contest,
    costs: Costs,
    limits: Mapping[str, float],
    rules: Rules,
    budget: str | None = None,
) -> Selection:
    """A cost equal to its limit fits, and one that was not measured does not."""
    for_eager = [name for name in limits if costs.needs_eager(name, rules.runtimes)]
    runtimes = [*rules.runtimes, EAGER] if for_eager else rules.runtimes
    entrants = {entrant.point: entrant for entrant in contest.in_runtimes(runtimes)}
    scale = dict(limits) or {_usual_cost(costs, list(entrants)): 1.0}
    known = {p: _candidate(e, costs, limits, list(scale), rules) for p, e in entrants.items()}
    unmeasured = [p for p in known if any(known[p].costs[name] is None for name in limits)]
    measured = [point for point in known if point not in unmeasured]

    def answers(point: Point) -> Answers:
        return getattr(entrants[point], rules.chosen_on)

    def gap(a: Point, b: Point) -> Difference:
        same = a.model == b.model
        return difference(answers(a), answers(b), rules.score, rules.replicates, same_runs=same)

    def expense(candidate: Candidate) -> list[float]:
        """Its shares of the limits, largest first."""
        shares = ((candidate.costs[name], limit) for name, limit in scale.items())
        return sorted((math.inf if c is None else c / limit for c, limit in shares), reverse=True)

    def least(candidates: list[Candidate]) -> Candidate:
        """Where the largest shares are as good as equal, the other limits decide."""
        bound = min(expense(each)[0] for each in candidates) * (1 + SAME_COST)
        near = (each for each in candidates if expense(each)[0] <= bound)
        return min(near, key=lambda each: (expense(each)[1:], expense(each)))

    scores = {p: answers(p).scores.of(rules.score).mean for p in measured if not known[p].over}
    top = max(scores.values(), default=None)
    choice = least([known[p] for p in scores if scores[p] == top]) if scores else None
    fitting = sorted(scores, key=lambda p: (known[p] != choice, -scores[p], expense(known[p])))
    gaps = adjusted([gap(fitting[0], other) for other in fitting[1:]])
    others = [
        known[point].model_copy(update={"behind": behind})
        for point, behind in zip(fitting[1:], gaps, strict=True)
    ]
    ties = [other for other in others if other.behind and not other.behind.better]
    cheapest = least([choice, *ties]) if choice else None
    return Selection(
        budget=budget,
        limits=dict(limits),
        dataset=contest.dataset,
        schedule=contest.schedule,
        score=rules.score,
        chosen_on=rules.chosen_on,
        choice=choice,
        ties=ties,
        beaten=[other for other in others if other not in ties],
        cheapest=cheapest,
        cheapest_by=list(scale),
        nearest=[] if choice else sorted((known[p] for p in measured), key=expense)[:NEAREST],
        unmeasured=unmeasured,
        warnings=[text for point in measured for text in _timing_warnings(point, costs, limits)],
        notes=[
            *(
                f"{name} has figures that belong to none of this study's runtimes, so those are "
                "ranked with the scores in eager PyTorch."
                for name in for_eager
            ),
            *_unmeasured_notes(unmeasured, costs, limits, runtimes),
            *(f"{f.label} could not be exported: {f.reason}" for f in contest.failures),
            *caveats(gaps),
            *_risk_of(cheapest),
        ],
        command=export_command(choice, contest) if choice else None,
    )


def export_command(point: Point, contest: Contest) -> str:
    words = ["featherbench", "export", point.model, "--out", "bundle"]
    words += ["--dataset", contest.dataset, "--schedule", contest.schedule]
    if fp32_form(point.runtime) not in (EAGER, "onnx"):
        words += ["--runtime", fp32_form(point.runtime)]
    return shlex.join([*words, "--int8"] if point.runtime.endswith(INT8) else words)


def _candidate(
    entrant: Entrant, costs: Costs, limits: Mapping[str, float], shown: list[str], rules: Rules
) -> Candidate:
    own = {name: costs.of(entrant.point, name).value for name in shown}
    return Candidate(
        **dict(entrant.point),
        val=entrant.val.scores.of(rules.score),
        test=entrant.test.scores.of(rules.score),
        costs=own,
        over={n: cost / limit for n, limit in limits.items() if (cost := own[n] or 0) > limit},
    )


def _usual_cost(costs: Costs, points: list[Point]) -> str:
    """What "cheapest" means without a limit: the first latency that every point has."""
    for column in costs.columns:
        timed = column.main and column.kind == "latency"
        if timed and all(costs.of(point, column.name).value for point in points):
            return column.name
    return "params"


def _risk_of(cheapest: Candidate | None) -> Iterator[str]:
    """With few seeds or examples, a point can tie from far behind."""
    if cheapest and (gap := cheapest.behind) and gap.diff > 0:
        worst = "" if gap.ci_high is None else f", and could be {gap.ci_high:.1f} behind"
        yield (
            f"A tie is not proof of equality: {cheapest.label} is {gap.diff:.1f} points behind the "
            f"choice{worst}."
        )


def _timing_warnings(point: Point, costs: Costs, limits: Mapping[str, float]) -> Iterator[str]:
    """Warn only where timing noise could change whether the point fits."""
    close = {}
    for name, limit in limits.items():
        cost = costs.of(point, name)
        value, timed = cost.value or 0, resource(name).kind == "latency"
        noise = max(cost.spread or 0, LEAST_TIMING_NOISE) if timed else 0
        if value * (1 - noise) > limit:
            return
        if value * (1 + noise) > limit:
            close[name] = value, noise
    for name, (value, noise) in close.items():
        yield (
            f"{point.label} has {name} {value:.4g}, within timing noise ({noise:.0%}) of the limit "
            f"{limits[name]:g}. Another timing could put it on the other side."
        )


def _unmeasured_notes(
    points: list[Point], costs: Costs, limits: Mapping[str, float], runtimes: list[str]
) -> Iterator[str]:
    for name in limits:
        if missing := [p for p in points if costs.of(p, name).value is None]:
            reason = costs.of(missing[0], name).reason
            yield (
                f"{name} was not measured{f' ({reason})' if reason else ''}, which rules out "
                f"{some(point.label for point in missing)}.{_remedy(name, costs, runtimes)}"
            )


def _remedy(name: str, costs: Costs, runtimes: list[str]) -> str:
    measured = costs.runtimes_with(name)
    if unlisted := [runtime for runtime in measured if runtime not in (*runtimes, EAGER)]:
        return f" It was in {some(unlisted)}: add that to runtimes in params.yaml."
    if name == "file_mib" and runtimes == [EAGER]:
        return " Only an exported model has a file: add onnx to runtimes in params.yaml."
    if resource(name).target and measured == [EAGER] and runtimes != [EAGER]:
        return " To time the exported files on that target, use `featherbench kit`."
    return ""
