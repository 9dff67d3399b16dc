"""Answers about costs: frontiers, latency, budgets and runtimes."""

from collections import Counter

from featherbench.analysis.results import Frontier, Selection
from featherbench.core.runtimes import EAGER, RUNTIME_LABELS
from featherbench.profiling.resources import resource
from featherbench.report.findings import Findings, Group, frontier_name, members
from featherbench.report.questions.conclusion import Conclusion, unanswered
from featherbench.report.tables.costs import limits_text
from featherbench.report.wording import (
    NOT_MEASURED,
    capital,
    counted,
    evidence,
    listing,
    rho,
    sentence,
    share,
    span,
    spread,
)
from featherbench.stats.examples import ALPHA

# Where "closely" and "loosely" begin, for a rank correlation.
_CLOSE, _LOOSE = 0.8, 0.5


def efficient_models(findings: Findings) -> Conclusion:
    question, section = "2. Which models are Pareto efficient?", "frontiers"
    groups = [g for g in findings.contests if len(findings.ranked[g]) > 1 and findings.drawable(g)]
    if not groups:
        return unanswered(question, section, "it takes two models under one schedule")
    verdicts, details = [], []
    for schedule in dict.fromkeys(group.schedule for group in groups):
        frontiers = [f for g in groups if g.schedule == schedule for f in findings.drawable(g)]
        counts = Counter(model for frontier in frontiers for model in members(frontier))
        most = max(counts.values())
        names = [model for model, count in counts.items() if count == most]
        extent = "all" if most == len(frontiers) else f"the most, {most} of"
        others = listing(model for model, count in counts.most_common() if count < most)
        verdicts.append(
            f"{capital(schedule)}: {listing(names)} {'is' if len(names) == 1 else 'are'} on "
            f"{extent} {counted(len(frontiers), 'measured frontier')}."
            + f" On at least one: {others}."
            * bool(others)
        )
    for group in groups:
        details += [
            f"{frontier_name(frontier)} ({group}): {_members(frontier)}."
            for frontier in findings.frontiers(group)
            if frontier.points
        ]
    absent = (frontier_name(f) for g in groups for f in findings.frontiers(g) if not f.points)
    if names := list(dict.fromkeys(absent)):
        verdicts.append(f"These are {NOT_MEASURED}: {'; '.join(names)}.")
    return Conclusion(question, section, [*verdicts, *_in_eager(findings)], details)


def _in_eager(findings: Findings) -> list[str]:
    """The paper's questions are about eager PyTorch, which needs saying beside other runtimes."""
    said = "This is in eager PyTorch, as in the paper. See Runtimes for the exported files."
    return [said] if set(findings.results.runtimes) - {EAGER} else []


def _members(frontier: Frontier) -> str:
    support = {point.label: share(point.support) for point in frontier.points}
    return listing(f"{label} [{support[label]}]" for label in members(frontier))


def predictors(findings: Findings) -> Conclusion:
    question, section = "3. How well do theoretical costs predict measured latency?", "latency"
    rows = findings.correlations("cost_latency")
    defined = [row for row in rows if row.rho is not None]
    if not defined:
        why = "it takes at least three timed models that differ in cost"
        return unanswered(question, section, why)
    verdicts, details = [], []
    for cost in dict.fromkeys(row.x for row in defined):
        by_strength: dict[str, list[str]] = {}
        for row in (row for row in defined if row.x == cost):
            found = f"{resource(row.y).label} (ρ {rho(row)})"
            by_strength.setdefault(_strength(row.rho or 0), []).append(found)
        parts = (f"{how} for {listing(found)}" for how, found in by_strength.items())
        verdicts.append(f"{resource(cost).label}: {'; '.join(parts)}.")
    if doubtful := [row for row in defined if row.p is not None and row.p >= ALPHA]:
        extent = "any" if len(doubtful) == len(defined) else f"{len(doubtful)}"
        models = counted(max(row.n for row in doubtful), "model")
        verdicts.append(f"Over {models}, {extent} of these could be chance (p ≥ {ALPHA}).")
    for latency in dict.fromkeys(row.y for row in rows):
        own = [row for row in defined if row.y == latency]
        found = listing(f"{rho(row)} with {resource(row.x).label}" for row in own)
        lacking = NOT_MEASURED if findings.columns[latency].reason else "not defined"
        text = f"Spearman's ρ is {found}, over {own[0].n} models" if own else lacking
        details.append(f"{resource(latency).label}: {text}.")
    for place in findings.results.latency_ranks:
        best = min(place.ranks.values(), default=None)
        if fastest := [model for model, rank in place.ranks.items() if rank == best]:
            details.append(f"Lowest median in {place.label}: {listing(fastest)}.")
    return Conclusion(question, section, [*verdicts, *_in_eager(findings)], details)


def _strength(value: float) -> str:
    return "well" if value >= _CLOSE else "loosely" if value >= _LOOSE else "poorly"


def budgets(findings: Findings) -> Conclusion | None:
    rows = findings.results.budgets
    if not rows:
        return None
    verdicts = []
    for name in dict.fromkeys(row.budget for row in rows):
        own = [row for row in rows if row.budget == name]
        places: dict[str, list[str]] = {}
        for dataset in dict.fromkeys(row.dataset for row in own):
            schedules = [row for row in own if row.dataset == dataset]
            best = max(schedules, key=_deciding_score)
            under = f", {best.schedule}" if best.choice and len(schedules) > 1 else ""
            places.setdefault(_chosen(best) + under + _scored(findings, best), []).append(dataset)
        choices = (
            f"{choice}, on {listing(where)}" if len(places) > 1 else choice
            for choice, where in places.items()
        )
        verdicts.append(f"With {limits_text(own[0])}: {'; '.join(choices)}.")
    verdicts.append(
        "These were chosen on the test set, so their scores are optimistic."
        if rows[0].chosen_on == "test"
        else "These have the highest validation scores, and need not lead on the test set."
    )
    details = [_choice(findings, row) for row in rows]
    return Conclusion("Which model should I choose?", "budgets", verdicts, details)


def _deciding_score(row: Selection) -> tuple[float, bool]:
    """Any choice ranks above none, and a near miss above a cost that was not measured."""
    return getattr(row.choice, row.chosen_on).mean if row.choice else -1, bool(row.nearest)


def _chosen(row: Selection) -> str:
    if row.choice:
        return row.choice.label
    return "nothing fits" if row.nearest else NOT_MEASURED


def _scored(findings: Findings, row: Selection) -> str:
    return f", with {spread(row.choice.test)}% test {findings.score_name}" if row.choice else ""


def _choice(findings: Findings, row: Selection) -> str:
    text = f"{row.budget} ({Group(row.dataset, row.schedule)}): {_chosen(row)}"
    text += _scored(findings, row)
    if row.ties and row.cheapest:
        tested = all(tie.behind and tie.behind.p is not None for tie in row.ties)
        text += ". It cannot be told apart from " if tested else ". No test applies to rule out "
        text += listing((tie.label for tie in row.ties), 5)
        text += f"; the cheapest of them all is {row.cheapest.label}"
    return " ".join(map(sentence, [text, *row.warnings, *row.notes]))


def runtimes(findings: Findings) -> Conclusion | None:
    results = findings.results
    verdicts, details = [], []
    for runtime in (name for name in results.runtimes if name != EAGER):
        changes = [row for row in results.runtime_changes if row.runtime == runtime]
        worse = [row for row in changes if row.better == "b"]
        failures = {row.model: row.reason for row in results.failures if row.runtime == runtime}
        parts = []
        if changes:
            points = span([row.diff for row in changes], "+.2f")
            by_model = ", depending on the model" * (len({row.diff for row in changes}) > 1)
            parts.append(f"{findings.score_name} changes by {points} points{by_model}")
        if worse:
            parts.append(f"the loss is clear for {listing(dict.fromkeys(r.model for r in worse))}")
        elif changes:
            tested = any(row.p_holm is not None for row in changes)
            parts.append("no loss holds up in the adjusted test" if tested else "no test applies")
        if failures:
            parts.append(f"{listing(failures)} could not be exported")
        verdicts.append(f"{RUNTIME_LABELS[runtime]}: {'; '.join(parts) or NOT_MEASURED}.")
        details += [
            f"{row.model} in {runtime} ({row.dataset}, {row.schedule}): {evidence(row)}."
            for row in worse
        ]
        details += [sentence(f"{model} in {runtime}: {why}") for model, why in failures.items()]
    question = "What changes when the models are exported?"
    return Conclusion(question, "runtimes", verdicts, details) if verdicts else None
