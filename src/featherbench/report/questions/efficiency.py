"""Answers about costs: frontiers, latency and runtimes."""

from collections import Counter

from featherbench.analysis.results import Frontier
from featherbench.core.runtimes import EAGER, RUNTIME_LABELS
from featherbench.profiling.resources import resource
from featherbench.report.findings import Findings, frontier_name, members
from featherbench.report.questions.conclusion import Conclusion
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
)
from featherbench.stats.examples import ALPHA

# Where "closely" and "loosely" begin, for a rank correlation.
_CLOSE, _LOOSE = 0.8, 0.5


def efficient_models(findings: Findings) -> Conclusion | None:
    question, section = "Which models are Pareto efficient?", "frontiers"
    groups = [g for g in findings.contests if len(findings.ranked[g]) > 1 and findings.drawable(g)]
    if not groups:
        return None
    verdicts, details = [], []
    for schedule in dict.fromkeys(group.schedule for group in groups):
        frontiers = [f for g in groups if g.schedule == schedule for f in findings.drawable(g)]
        counts = Counter(model for frontier in frontiers for model in members(frontier))
        most = max(counts.values())
        names = [model for model, count in counts.items() if count == most]
        extent = "all" if most == len(frontiers) else f"the most, {most} of"
        others = listing(model for model, count in counts.most_common() if count < most)
        verdicts.append(
            f"{capital(schedule)}{', as trained here' * (not findings.several_seeds)}: "
            f"{listing(names)} {'is' if len(names) == 1 else 'are'} on "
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
        details.append(f"These are {NOT_MEASURED}: {'; '.join(names)}.")
    return Conclusion(question, section, [*verdicts, *_in_eager(findings)], details, number=2)


def _in_eager(findings: Findings) -> list[str]:
    """The paper's questions are about eager PyTorch, which needs saying beside other runtimes."""
    said = "This is in eager PyTorch, as in the paper. See Runtimes for the exported files."
    return [said] if set(findings.results.runtimes) - {EAGER} else []


def _members(frontier: Frontier) -> str:
    support = {point.label: share(point.support) for point in frontier.points}
    return listing(f"{label} [{support[label]}]" for label in members(frontier))


def predictors(findings: Findings) -> Conclusion | None:
    question, section = "How well do theoretical costs predict measured latency?", "latency"
    rows = findings.correlations("cost_latency")
    defined = [row for row in rows if row.rho is not None]
    if not defined:
        return None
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
    return Conclusion(question, section, [*verdicts, *_in_eager(findings)], details, number=3)


def _strength(value: float) -> str:
    return "well" if value >= _CLOSE else "loosely" if value >= _LOOSE else "poorly"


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
