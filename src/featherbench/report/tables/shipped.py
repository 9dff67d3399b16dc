"""The decision's tables: the search, the choices, each class's record, and the confusion."""

from dataclasses import dataclass

import numpy as np

from featherbench.core.resources import resource
from featherbench.core.shape import InputShape
from featherbench.report.decision import Decision, Rate, ScoredRun
from featherbench.report.results import StudyResults
from featherbench.report.tables.costs import costs_text, flaws, limits_text
from featherbench.report.tables.table import (
    Cell,
    Cells,
    NumberCell,
    ReportTable,
    measured,
    over_seeds,
)
from featherbench.report.wording import NOT_DEFINED, NOT_MEASURED, SCORES
from featherbench.runs.search import Search

_MOST_CLASSES = 15


@dataclass(frozen=True)
class Matrix:
    """``counts`` is ``[label][answer]``. ``elsewhere`` counts answers of classes left out."""

    classes: list[str]
    counts: list[list[int]]
    elsewhere: list[int]
    left_out: int


def confusion_matrix(outcome: ScoredRun) -> Matrix:
    """Of many classes, those in the commonest mistakes."""
    names, counts = list(outcome.test.classes), outcome.counts
    mixed = (name for *pair, _ in outcome.mix_ups(_MOST_CLASSES**2) for name in pair)
    kept = list(dict.fromkeys([*list(outcome.recalls)[:3], *mixed, *names]))[:_MOST_CLASSES]
    shown = sorted(map(names.index, kept))
    part = counts[np.ix_(shown, shown)]
    elsewhere = counts[shown].sum(axis=1) - part.sum(axis=1)
    left_out = len(names) - len(shown)
    return Matrix([names[at] for at in shown], part.tolist(), elsewhere.tolist(), left_out)


def _rate(rate: Rate | None) -> Cell:
    if rate is None:
        return NOT_DEFINED
    low, high = rate.interval
    text = f"{rate.percent:.1f} ({low:.0f} to {high:.0f})"
    return NumberCell(text, rate.percent, {"low": low, "high": high})


def choices_table(findings: StudyResults, decision: Decision) -> ReportTable:
    rows: list[Cells] = []
    for each in decision.selections:
        row: Cells = {"Budget": each.budget or "none", "Limits": limits_text(each)}
        if choice := each.choice:
            cheaper = next(iter(each.offered[1:]), None)
            row |= {
                "Choice": each.label_of(choice),
                f"Validation {findings.score_name} (%)": over_seeds(choice.val, 1),
                f"Test {findings.score_name} (%)": over_seeds(choice.test, 1),
                "Its costs": costs_text(choice, choice.costs),
                f"Cheaper, within {each.margin:g} points": each.label_of(cheaper)
                if cheaper
                else "",
                "Note": " ".join(flaws(each)),
            }
        else:
            row["Choice"] = "nothing fits" if each.nearest else NOT_MEASURED
        rows.append(row)
    caption = (
        "Each is the best on validation images. The page leads with a search's budget, or else "
        f"with the first under budgets in params.yaml. {findings.spread_note}"
    )
    return ReportTable(
        f"choices-{decision.dataset.name}", "The choice under each budget", caption, rows
    )


def requirements_table(decision: Decision) -> ReportTable:
    outcome = decision.outcome
    promises = {each.name: each for each in outcome.rule.promises}
    rows: list[Cells] = [
        {"On validation images": promises[each.name].text, "On the test set": each.text}
        for each in outcome.check.outcomes
    ]
    caption = "Thresholds were set on validation images. The test set only checks them."
    return ReportTable(f"requirements-{decision.dataset.name}", "Requirements", caption, rows)


def shipped_table(decision: Decision) -> ReportTable:
    outcome = decision.outcome
    rows: list[Cells] = [
        {
            "Class": name,
            "Test images": outcome.recalls[name].total if name in outcome.recalls else 0,
            "Found: recall (%)": _rate(outcome.recalls.get(name)),
            "Right when answered: precision (%)": _rate(outcome.precisions.get(name)),
        }
        for name in dict.fromkeys([*outcome.recalls, *outcome.test.classes])
    ]
    caption = (
        f"{decision.pick.label}, seed {decision.run.seed}, with the weakest class first. "
        "In brackets: the 95% interval."
    )
    return ReportTable(f"shipped-{decision.dataset.name}", "Each class", caption, rows)


def search_table(search: Search) -> ReportTable:
    rows: list[Cells] = [
        {
            "Model": each.listed_as,
            "Input": InputShape.of(each.image_size).pixels,
            "Runtime": each.runtime or "",
            **{resource(name).heading: measured(each.costs.get(name)) for name in search.limits},
            "Probe": "" if each.probe is None else measured(each.probe),
            "Epochs": len(each.scores) or "",
            f"Validation {SCORES[search.score]}": measured(max(each.scores)) if each.scores else "",
            "Outcome": each.out or f"Finalist, as {each.name}.",
        }
        for each in search.finalists + search.others
    ]
    caption = " ".join(each.text for each in search.steps)
    return ReportTable("search", "Candidates of the search", caption, rows)
