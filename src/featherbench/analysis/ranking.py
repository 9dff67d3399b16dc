"""Ranking candidates: the best within limits, how the others compare, and the nearest misses."""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from featherbench.analysis.candidates import Candidate, Leaderboard, SeedPredictions
from featherbench.analysis.comparisons import adjusted_for_the_best, caveats, difference
from featherbench.analysis.costs import Costs
from featherbench.analysis.results import MARGIN, CandidateRow, Point, Selection
from featherbench.core.errors import some
from featherbench.core.resources import (
    EAGER,
    INT8,
    W8,
    Limits,
    fp32_form,
    is_eager_only,
    is_quantized,
    resource,
)
from featherbench.core.study import Score
from featherbench.runs.records import HeldOut
from featherbench.stats.paired import kappa

# A model that needs more than this many times the images is no nearer than one that cannot do it.
_MOST_GROWTH = 10
_NEAREST = 3
# Rounds that follow each other closely agree better than timings on different days do.
_LEAST_TIMING_NOISE = 0.05
# One network's files differ a little in size from one runtime or input to the next.
_SAME_COST = 0.02
# Between two even classes, this is the same answer for 90% of the images.
_LEAST_KAPPA = 0.8
_FLAWS = {
    "guessing": "it is no better than guessing",
    "damaged": "int8 has damaged it, and its FP32 form fits",
    "needless": "it fits with small weights alone, which change fewer answers",
}


@dataclass(frozen=True)
class Criteria:
    """What a study's selections share. ``chosen_on`` is the only split that decides anything."""

    score: Score
    chosen_on: HeldOut
    runtimes: list[str]
    replicates: int
    margin: float = MARGIN


def choose(
    among: Leaderboard | Sequence[Leaderboard],
    costs: Costs,
    limits: Mapping[str, float],
    criteria: Criteria,
) -> Selection:
    """Choose in one leaderboard, or in several of one dataset under the schedule "all".

    A cost equal to its limit fits, and one that was not measured does not.
    """
    limits = Limits(limits)
    leaderboards = [among] if isinstance(among, Leaderboard) else among
    for_eager = [name for name in limits if costs.needs_eager(name, criteria.runtimes)]
    runtimes = [*criteria.runtimes, EAGER] if for_eager else criteria.runtimes
    candidates = {
        (candidate.point.label, str(leaderboard.schedule)): candidate
        for leaderboard in leaderboards
        for candidate in leaderboard.in_runtimes(runtimes)
        if for_eager or candidate.point not in leaderboard.unranked
    }
    points = list(dict.fromkeys(candidate.point for candidate in candidates.values()))
    scale = dict(limits) or {_usual_cost(costs, points): 1.0}
    unmeasured = [p for p in points if any(costs.of(p, name).value is None for name in limits)]
    measured = [
        _row(candidate, costs, limits, list(scale), criteria)
        # This order settles a tie in both score and cost, as between variants of one network.
        for candidate in sorted(candidates.values(), key=lambda each: each.val_loss)
        if candidate.point not in unmeasured
    ]
    fitting = _without_needless_w8([row for row in measured if not row.over])
    found = Selection(
        budget=None,
        limits=limits,
        dataset=leaderboards[0].dataset,
        schedule=among.schedule if isinstance(among, Leaderboard) else "all",
        score=criteria.score,
        chosen_on=criteria.chosen_on,
        margin=criteria.margin,
        cheapest_by=list(scale),
        nearest=[] if fitting else _nearest(measured, scale, criteria),
        unmeasured=unmeasured,
        warnings=[],
        notes=[
            *(
                f"{name} has figures that belong to none of this study's runtimes, so those are "
                "ranked with the scores in eager PyTorch."
                for name in for_eager
            ),
            *_unmeasured_notes(unmeasured, costs, limits, runtimes),
            *dict.fromkeys(
                f"{failure.label} could not be exported: {failure.reason}"
                for leaderboard in leaderboards
                for failure in leaderboard.failures
            ),
            *(leaderboards[0].notes if criteria.chosen_on == "val" else []),
        ],
    )
    if not fitting:
        return found

    def candidate_of(row: CandidateRow) -> Candidate:
        return candidates[row.label, str(row.schedule)]

    own = list(map(candidate_of, fitting))
    fitting = [
        row.model_copy(update={"flaw": _flaw(candidate, own, criteria)})
        for row, candidate in zip(fitting, own, strict=True)
    ]
    least = min(map(shortfall, fitting))
    choice = _ranked([c for c in fitting if shortfall(c) == least], scale, criteria)[0]

    def is_rival(row: CandidateRow) -> bool:
        """One that guesses, and scores lower too, loses in the usual way."""
        lower = getattr(row, criteria.chosen_on).mean < getattr(choice, criteria.chosen_on).mean
        loses = row.flaw == "guessing" and lower
        return shortfall(row) == least or (loses and shortfall(row)[1:] == least[1:])

    others = _ranked(list(filter(is_rival, fitting)), scale, criteria)[1:]
    if unmet := [c for c in fitting if not is_rival(c)]:
        notes = [f"{c.label} is passed over: {_FLAWS[c.flaw]}." for c in unmet if c.flaw]
        found = found.model_copy(
            update={"unmet": _ranked(unmet, scale, criteria), "notes": found.notes + notes}
        )
    others = _compared(
        choice, others, list(map(candidate_of, [choice, *others])), leaderboards, criteria
    )
    return _with_comparisons(found, choice, others, scale)


def shortfall(row: CandidateRow) -> tuple[int, int, int]:
    """Weigh its flaw, and count the requirements that it cannot meet and those that are not shown.

    A recall that only lacks images is not counted: it lacks them in every model.
    """
    promises = row.rule.promises if row.rule else []
    unshown = [p for p in promises if not p.shown and (p.kind, p.status) != ("recall", "too_few")]
    near = [(p.more or 0) <= _MOST_GROWTH * p.images for p in unshown if p.status == "too_few"]
    return (
        (None, "needless", "damaged", "guessing").index(row.flaw),
        len(unshown) - sum(near),
        len(unshown),
    )


def _flaw(candidate: Candidate, fitting: list[Candidate], criteria: Criteria) -> str | None:
    answers: SeedPredictions = getattr(candidate, criteria.chosen_on)
    classes = len(np.unique(answers.split.labels))
    if answers.scores.balanced_accuracy.mean <= 100 / classes + 1e-6:
        return "guessing"
    if not candidate.point.runtime.endswith(INT8):
        return None
    forms = {e.point.runtime: e for e in fitting if e.runs[0].key == candidate.runs[0].key}
    for runtime, other in forms.items():
        if not is_quantized(runtime):
            return "damaged" if _is_damaged(candidate, other, criteria) else None
    return "needless" if any(runtime.endswith(W8) for runtime in forms) else None


def _is_damaged(int8: Candidate, fp32: Candidate, criteria: Criteria) -> bool:
    """Say whether it could win by luck, though it scores lower or often answers otherwise."""
    own, its = (each.raw_val or getattr(each, criteria.chosen_on) for each in (int8, fp32))
    if own.scores.of(criteria.score).mean < its.scores.of(criteria.score).mean:
        return int8.raw_val is not None  # With no thresholds, it simply loses.
    return min(map(kappa, own.predicted, its.predicted)) < _LEAST_KAPPA


def _without_needless_w8(fitting: list[CandidateRow]) -> list[CandidateRow]:
    """Leave out small weights where the FP32 file fits, since that is as quick and exact."""
    forms = {(row.model, row.schedule, row.runtime) for row in fitting}
    return [
        row
        for row in fitting
        if not row.runtime.endswith(W8)
        or (row.model, row.schedule, fp32_form(row.runtime)) not in forms
    ]


def export_command(row: CandidateRow, dataset: str) -> str:
    """Spell the command that exports this point under its requirements."""
    words = ["featherbench", "export", row.model, "--out", "bundle"]
    words += ["--dataset", dataset, "--schedule", str(row.schedule)]
    if (runtime := row.runtime.removesuffix(INT8)) not in (EAGER, "onnx"):
        words += ["--runtime", runtime]
    for kind, label, percent in row.rule.require.listed if row.rule else []:
        if label is not None:
            words += [f"--{kind}", f"{label}={percent:.10g}"]
    return shlex.join([*words, "--int8"] if row.runtime.endswith(INT8) else words)


def _row(
    candidate: Candidate, costs: Costs, limits: Limits, shown: list[str], criteria: Criteria
) -> CandidateRow:
    own = {name: costs.of(candidate.point, name).value for name in shown}
    return CandidateRow(
        **dict(candidate.point),
        schedule=candidate.runs[0].schedule,
        seed=candidate.runs[candidate.shipped(criteria.score)].seed,
        val=candidate.val.scores.of(criteria.score),
        test=candidate.test.scores.of(criteria.score),
        costs=own,
        rule=candidate.rule,
        over=limits.over(own),
    )


def _ranked(
    fitting: list[CandidateRow], scale: Mapping[str, float], criteria: Criteria
) -> list[CandidateRow]:
    """Sort by score, with the cheaper first among equals."""

    def score(row: CandidateRow) -> float:
        return float(getattr(row, criteria.chosen_on).mean)

    top = max(map(score, fitting))
    choice = _least([each for each in fitting if score(each) == top], scale)
    return sorted(fitting, key=lambda c: (c is not choice, -score(c), _expense(c, scale)))


def _nearest(
    misses: list[CandidateRow], scale: Mapping[str, float], criteria: Criteria
) -> list[CandidateRow]:
    """Sort misses by how far over they are. Among near equals, the best leads."""
    if not (misses := sorted(misses, key=lambda each: _expense(each, scale))):
        return []
    near = _near_the_least(misses, scale)
    return [*_ranked(near, scale, criteria), *misses[len(near) :]][:_NEAREST]


def _compared(
    choice: CandidateRow,
    others: list[CandidateRow],
    candidates: list[Candidate],
    leaderboards: Sequence[Leaderboard],
    criteria: Criteria,
) -> list[CandidateRow]:
    """Return the others, each with how far it is behind the choice.

    ``candidates`` are the choice's and theirs.
    """
    answers: list[SeedPredictions] = [
        getattr(candidate, criteria.chosen_on) for candidate in candidates
    ]
    noise = {
        str(each.schedule): each.usual(criteria.chosen_on, criteria.score) for each in leaderboards
    }
    gaps = []
    for other, own in zip(others, answers[1:], strict=True):
        usual = [each for side in (choice, other) if (each := noise[str(side.schedule)])]
        same = (other.model, other.schedule) == (choice.model, choice.schedule)
        lossless = not any(is_quantized(side.runtime) for side in (choice, other))
        given = answers[0], own, criteria.score, criteria.replicates
        gaps.append(difference(*given, same_runs=same, lossless=lossless, usual=usual))
    gaps = adjusted_for_the_best(gaps, answers[0], answers[1:])
    return [c.model_copy(update={"behind": gap}) for c, gap in zip(others, gaps, strict=True)]


def _with_comparisons(
    found: Selection, choice: CandidateRow, others: list[CandidateRow], scale: Mapping[str, float]
) -> Selection:
    def within_margin(other: CandidateRow) -> bool:
        most = other.behind.ci_high if other.behind else None
        return most is not None and most <= found.margin

    def saves(other: CandidateRow) -> bool:
        costs = ((other.costs[name], choice.costs[name]) for name in scale)
        return any(own and its and own * (1 + _SAME_COST) < its for own, its in costs)

    ties, beaten, untested = (
        [other for other in others if other.behind and other.behind.verdict == verdict]
        for verdict in ("tie", "worse", "untested")
    )
    recommended = _least([choice, *filter(saves, filter(within_margin, others))], scale)
    cheapest = _least([choice, *ties], scale)
    found = found.model_copy(
        update={
            "choice": choice,
            "ties": ties,
            "beaten": beaten,
            "untested": untested,
            "cheapest": cheapest,
            "recommended": recommended,
            "command": export_command(choice, found.dataset),
            "recommended_command": export_command(recommended, found.dataset),
        }
    )
    notes = [*found.notes, *caveats([other.behind for other in others if other.behind])]
    if (gap := cheapest.behind) and not within_margin(cheapest):
        notes.append(
            f"A tie is not proof of equality: {found.label_of(cheapest)} is {gap.diff:.1f} points "
            f"behind the choice, and could be {gap.ci_high:.1f} behind."
        )
    return found.model_copy(update={"notes": notes})


def _expense(row: CandidateRow, scale: Mapping[str, float]) -> list[float]:
    """Return its shares of the limits, largest first."""
    shares = ((row.costs[name], limit) for name, limit in scale.items())
    return sorted((math.inf if c is None else c / limit for c, limit in shares), reverse=True)


def _near_the_least(rows: list[CandidateRow], scale: Mapping[str, float]) -> list[CandidateRow]:
    """Return those whose largest share is practically the lowest, in the order given."""
    bound = min(_expense(each, scale)[0] for each in rows) * (1 + _SAME_COST)
    return [each for each in rows if _expense(each, scale)[0] <= bound]


def _least(rows: list[CandidateRow], scale: Mapping[str, float]) -> CandidateRow:
    """Pick the cheapest. Where the largest shares are as good as equal, other limits decide."""
    near = _near_the_least(rows, scale)
    return min(near, key=lambda each: (_expense(each, scale)[1:], _expense(each, scale)))


def _usual_cost(costs: Costs, points: list[Point]) -> str:
    """Return the first latency that every point has.

    It is what "cheapest" means without a limit.
    """
    for column in costs.columns:
        timed = column.main and column.kind == "latency"
        if timed and all(costs.of(point, column.name).value for point in points):
            return column.name
    return "params"


def timing_warnings(point: Point, costs: Costs, limits: Mapping[str, float]) -> Iterator[str]:
    """Warn only where timing noise could change whether the point fits."""
    close = {}
    for name, limit in limits.items():
        cost = costs.of(point, name)
        value, timed = cost.value or 0, resource(name).kind == "latency"
        noise = max(cost.spread or 0, _LEAST_TIMING_NOISE) if timed else 0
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
                f"{some(point.label for point in missing)}.{how_to_measure(name, costs, runtimes)}"
            )


def how_to_measure(name: str, costs: Costs, runtimes: list[str]) -> str:
    """Say what would give a resource its values, after a space, if anything is known to."""
    measured = costs.runtimes_with(name)
    if unlisted := [runtime for runtime in measured if runtime not in (*runtimes, EAGER)]:
        return f" It was in {some(unlisted)}: add that to runtimes in params.yaml."
    if is_eager_only(name) and EAGER not in runtimes:
        return " Only eager PyTorch has it: add torch to runtimes in params.yaml."
    if name == "file_mib" and runtimes == [EAGER]:
        return " Only an exported model has a file: add onnx to runtimes in params.yaml."
    if resource(name).target and measured == [EAGER] and runtimes != [EAGER]:
        return " To time the exported files on that target, use `featherbench kit`."
    return ""
