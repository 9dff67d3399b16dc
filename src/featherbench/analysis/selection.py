"""The best point within a budget, how the others compare with it, and the nearest misses."""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic import ValidationError

from featherbench.analysis import findings
from featherbench.analysis.candidates import (
    Candidate,
    Leaderboard,
    SeedPredictions,
    joined,
    read_run,
)
from featherbench.analysis.comparisons import adjusted_for_the_best, caveats, difference
from featherbench.analysis.costs import Costs
from featherbench.analysis.results import MARGIN, CandidateRow, Point, Selection
from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, some
from featherbench.core.layout import Layout
from featherbench.core.params import explain
from featherbench.core.requirements import RequireConfig
from featherbench.core.resources import EAGER, INT8, fp32_form, resource
from featherbench.core.study import Score
from featherbench.data.store import INFO_FILE, DatasetInfo
from featherbench.runs.evaluation import check_rule
from featherbench.runs.records import HeldOut
from featherbench.runs.thresholds import Sampling

Percents = Mapping[str, float] | None

# A model that needs more than this many times the images is no nearer than one that cannot do it.
# What a recall needs does not depend on the model.
_MOST_GROWTH = 10


def asked_for(recall: Percents, precision: Percents) -> RequireConfig:
    try:
        return RequireConfig.model_validate({"recall": recall, "precision": precision})
    except ValidationError as error:
        raise FeatherbenchError(explain(RequireConfig, error)) from None


def required_of(layout: Layout, dataset: str, asked: RequireConfig | None = None) -> RequireConfig:
    """What ``params.yaml`` requires of this dataset's classes, and what was ``asked`` on top."""
    stated, asked = Config.load(layout.root).require, asked or RequireConfig()
    if not stated.merged(asked).listed:
        return stated
    classes = {
        name: DatasetInfo.load(layout.dataset(name) / INFO_FILE).classes
        for name in Config.load(layout.root).study.datasets
    }
    stated.checked(list(dict.fromkeys(name for own in classes.values() for name in own)))
    return stated.within(classes[dataset]).merged(asked.checked(classes[dataset]))


def keeping_to(
    require: RequireConfig, contest: Leaderboard, layout: Layout, score: Score
) -> Leaderboard:
    """Each point gets thresholds of its own, set on its validation answers in its own runtime."""
    if not require.listed:
        return contest
    sampling = Sampling.read(layout, contest.dataset)
    entrants = [_ruled(entrant, require, sampling, score) for entrant in contest.entrants]
    return replace(contest, entrants=entrants)


def shortfall(candidate: CandidateRow) -> tuple[int, int]:
    """How many requirements it cannot be set to meet, and how many are not shown."""
    promises = candidate.rule.promises if candidate.rule else []
    unshown = [promise for promise in promises if not promise.shown]
    near = [
        promise.kind == "recall" or (promise.more or 0) <= _MOST_GROWTH * promise.images
        for promise in unshown
        if promise.status == "too_few" and candidate.adjustable
    ]
    return len(unshown) - sum(near), len(unshown)


def shortfalls(found: Selection) -> Iterator[str]:
    """What is not shown of the points on offer, or is missed by them on the test set."""
    for each in found.offered:
        if each.rule and each.check:
            texts = [*each.rule.warnings, *each.check.warnings]
            yield from (f"{found.label_of(each)}: {text}" for text in texts)


def without_thresholds(found: Selection) -> Iterator[str]:
    if fixed := [found.label_of(each) for each in found.candidates if not each.adjustable]:
        yield (
            f"The runs of {some(fixed)} are from before every class's probability was kept, so "
            "they are ranked with no thresholds. To rank them with thresholds and without "
            "training again, list onnx under runtimes in params.yaml and run `dvc repro`."
        )


def _ruled(
    entrant: Candidate, require: RequireConfig, sampling: Sampling, score: Score
) -> Candidate:
    val, test = (
        [read_run(folder, split, run) for run, folder in enumerate(entrant.folders)]
        for split in (entrant.val.split, entrant.test.split)
    )
    # Seeds are averaged, so they all get thresholds or none does.
    kept = all(each.probabilities is not None for each in (*val, *test))
    if not kept:
        val = [replace(each, probabilities=None) for each in val]
    by_seed = {run.seed: own for run, own in zip(entrant.runs, val, strict=True)}
    if sampling.folds:
        rules = [sampling.rule(by_seed, entrant.runs[0].seed, require)] * len(by_seed)
    else:
        rules = [sampling.rule(by_seed, seed, require) for seed in by_seed]
    ruled_val, ruled_test = (
        [rule.apply(own)[0] for rule, own in zip(rules, side, strict=True)] for side in (val, test)
    )
    shipped = entrant.shipped(score)
    return replace(
        entrant,
        val=joined(ruled_val, entrant.val.split),
        test=joined(ruled_test, entrant.test.split),
        rule=rules[shipped],
        check=check_rule(rules[shipped], test[shipped], sampling.units_of(test[shipped].ids)),
        adjustable=kept or not (require.recall or require.precision),
    )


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
    margin: float = MARGIN


def choose(
    among: Leaderboard | Sequence[Leaderboard],
    costs: Costs,
    limits: Mapping[str, float],
    rules: Rules,
    budget: str | None = None,
) -> Selection:
    """Choose in one contest, or in several of one dataset under the schedule "all".

    A cost equal to its limit fits, and one that was not measured does not.
    """
    contests = [among] if isinstance(among, Leaderboard) else among
    for_eager = [name for name in limits if costs.needs_eager(name, rules.runtimes)]
    runtimes = [*rules.runtimes, EAGER] if for_eager else rules.runtimes
    entrants = {
        (entrant.point.label, str(contest.schedule)): entrant
        for contest in contests
        for entrant in contest.in_runtimes(runtimes)
    }
    points = list(dict.fromkeys(entrant.point for entrant in entrants.values()))
    scale = dict(limits) or {_usual_cost(costs, points): 1.0}
    unmeasured = [p for p in points if any(costs.of(p, name).value is None for name in limits)]
    measured = [
        _candidate(entrant, costs, limits, list(scale), rules)
        # This order settles a tie in both score and cost, as between variants of one network.
        for entrant in sorted(entrants.values(), key=lambda each: each.val_loss)
        if entrant.point not in unmeasured
    ]
    fitting = [candidate for candidate in measured if not candidate.over]
    found = Selection(
        budget=budget,
        limits=dict(limits),
        dataset=contests[0].dataset,
        schedule=among.schedule if isinstance(among, Leaderboard) else "all",
        score=rules.score,
        chosen_on=rules.chosen_on,
        margin=rules.margin,
        cheapest_by=list(scale),
        nearest=[] if fitting else _nearest(measured, scale, rules),
        unmeasured=unmeasured,
        warnings=[
            text
            for point in points
            if point not in unmeasured
            for text in _timing_warnings(point, costs, limits)
        ],
        notes=[
            *(
                f"{name} has figures that belong to none of this study's runtimes, so those are "
                "ranked with the scores in eager PyTorch."
                for name in for_eager
            ),
            *_unmeasured_notes(unmeasured, costs, limits, runtimes),
            *dict.fromkeys(
                f"{failure.label} could not be exported: {failure.reason}"
                for contest in contests
                for failure in contest.failures
            ),
            *(contests[0].notes if rules.chosen_on == "val" else []),
        ],
    )
    if not fitting:
        return found

    def entrant_of(candidate: CandidateRow) -> Candidate:
        return entrants[candidate.label, str(candidate.schedule)]

    least = min(map(shortfall, fitting))
    choice, *others = _ranked([c for c in fitting if shortfall(c) == least], scale, rules)
    if unmet := [c for c in fitting if shortfall(c) != least]:
        found = found.model_copy(update={"unmet": _ranked(unmet, scale, rules)})
    others = _compared(choice, others, list(map(entrant_of, [choice, *others])), contests, rules)
    found = _with_verdicts(found, choice, others, scale)
    guesses = [findings.guessing(entrant_of(each), rules.score) for each in found.offered]
    cautions = dict.fromkeys(
        text
        for each, guess in zip(found.offered, guesses, strict=True)
        for text in findings.cautions(found.label_of(each), entrant_of(each), guess, rules.score)
    )
    return found.model_copy(
        update={
            "guessing": guesses[0],
            "weak": findings.weak_classes(entrant_of(choice)),
            "cautions": list(cautions),
            "shortfalls": list(shortfalls(found)),
            "warnings": [*without_thresholds(found), *found.warnings],
        }
    )


def export_command(candidate: CandidateRow, dataset: str) -> str:
    words = ["featherbench", "export", candidate.model, "--out", "bundle"]
    words += ["--dataset", dataset, "--schedule", str(candidate.schedule)]
    if fp32_form(candidate.runtime) not in (EAGER, "onnx"):
        words += ["--runtime", fp32_form(candidate.runtime)]
    for kind, label, percent in candidate.rule.require.listed if candidate.rule else []:
        if label is not None:
            words += [f"--{kind}", f"{label}={percent:.10g}"]
    return shlex.join([*words, "--int8"] if candidate.runtime.endswith(INT8) else words)


def _candidate(
    entrant: Candidate, costs: Costs, limits: Mapping[str, float], shown: list[str], rules: Rules
) -> CandidateRow:
    own = {name: costs.of(entrant.point, name).value for name in shown}
    return CandidateRow(
        **dict(entrant.point),
        schedule=entrant.runs[0].schedule,
        seed=entrant.runs[entrant.shipped(rules.score)].seed,
        val=entrant.val.scores.of(rules.score),
        test=entrant.test.scores.of(rules.score),
        costs=own,
        rule=entrant.rule,
        check=entrant.check,
        adjustable=entrant.adjustable,
        over={n: cost / limit for n, limit in limits.items() if (cost := own[n] or 0) > limit},
    )


def _ranked(
    fitting: list[CandidateRow], scale: Mapping[str, float], rules: Rules
) -> list[CandidateRow]:
    """By score, and the cheaper first among equals."""

    def score(candidate: CandidateRow) -> float:
        return float(getattr(candidate, rules.chosen_on).mean)

    top = max(map(score, fitting))
    choice = _least([each for each in fitting if score(each) == top], scale)
    return sorted(fitting, key=lambda c: (c is not choice, -score(c), _expense(c, scale)))


def _nearest(
    misses: list[CandidateRow], scale: Mapping[str, float], rules: Rules
) -> list[CandidateRow]:
    """The least over first. Of those that are as good as equally over, the best leads."""
    if not (misses := sorted(misses, key=lambda each: _expense(each, scale))):
        return []
    near = _near_the_least(misses, scale)
    return [*_ranked(near, scale, rules), *misses[len(near) :]][:NEAREST]


def _compared(
    choice: CandidateRow,
    others: list[CandidateRow],
    entrants: list[Candidate],
    contests: Sequence[Leaderboard],
    rules: Rules,
) -> list[CandidateRow]:
    """The others, each with how far it is behind. ``entrants`` are the choice's and theirs."""
    answers: list[SeedPredictions] = [getattr(entrant, rules.chosen_on) for entrant in entrants]
    noise = {str(each.schedule): each.usual(rules.chosen_on, rules.score) for each in contests}
    gaps = []
    for other, own in zip(others, answers[1:], strict=True):
        usual = [each for side in (choice, other) if (each := noise[str(side.schedule)])]
        same = (other.model, other.schedule) == (choice.model, choice.schedule)
        gaps.append(
            difference(answers[0], own, rules.score, rules.replicates, same_runs=same, usual=usual)
        )
    gaps = adjusted_for_the_best(gaps, answers[0], answers[1:])
    return [c.model_copy(update={"behind": gap}) for c, gap in zip(others, gaps, strict=True)]


def _with_verdicts(
    found: Selection, choice: CandidateRow, others: list[CandidateRow], scale: Mapping[str, float]
) -> Selection:
    def within_margin(other: CandidateRow) -> bool:
        most = other.behind.ci_high if other.behind else None
        return most is not None and most <= found.margin

    def saves(other: CandidateRow) -> bool:
        costs = ((other.costs[name], choice.costs[name]) for name in scale)
        return any(own and its and own * (1 + SAME_COST) < its for own, its in costs)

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
    rivals = {(each.model, each.schedule) for each in found.candidates}
    shown = [each for each in choice.rule.promises if each.shown] if choice.rule else []
    # A recall's threshold already allows for the choosing.
    if len(rivals) > 1 and (names := [each.name for each in shown if each.kind != "recall"]):
        notes.append(
            f"The choice is the best of {len(rivals)} models on the images that showed its "
            f"{' and '.join(names)}, which favours luck. Its check on the test set does not."
        )
    return found.model_copy(update={"notes": notes})


def _expense(candidate: CandidateRow, scale: Mapping[str, float]) -> list[float]:
    """Its shares of the limits, largest first."""
    shares = ((candidate.costs[name], limit) for name, limit in scale.items())
    return sorted((math.inf if c is None else c / limit for c, limit in shares), reverse=True)


def _near_the_least(
    candidates: list[CandidateRow], scale: Mapping[str, float]
) -> list[CandidateRow]:
    """Those whose largest share is as good as equal to the lowest, in the order given."""
    bound = min(_expense(each, scale)[0] for each in candidates) * (1 + SAME_COST)
    return [each for each in candidates if _expense(each, scale)[0] <= bound]


def _least(candidates: list[CandidateRow], scale: Mapping[str, float]) -> CandidateRow:
    """Where the largest shares are as good as equal, the other limits decide."""
    near = _near_the_least(candidates, scale)
    return min(near, key=lambda each: (_expense(each, scale)[1:], _expense(each, scale)))


def _usual_cost(costs: Costs, points: list[Point]) -> str:
    """What "cheapest" means without a limit: the first latency that every point has."""
    for column in costs.columns:
        timed = column.main and column.kind == "latency"
        if timed and all(costs.of(point, column.name).value for point in points):
            return column.name
    return "params"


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
