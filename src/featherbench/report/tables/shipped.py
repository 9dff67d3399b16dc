"""The decision's tables: the search, the choices, each class's record, and the confusion."""

from dataclasses import dataclass

import numpy as np

from featherbench.core.resources import resource
from featherbench.core.shape import InputShape
from featherbench.report.decision import Decision
from featherbench.report.results import StudyResults
from featherbench.report.tables.costs import costs_text, limits_text
from featherbench.report.tables.table import (
    Cell,
    Cells,
    NumberCell,
    ReportTable,
    measured,
    over_seeds,
)
from featherbench.report.wording import NOT_DEFINED, NOT_MEASURED, SCORES
from featherbench.runs.evaluation import Evaluation, Share
from featherbench.runs.search import Search
from featherbench.runs.verdict import verdict_text

_MOST_CLASSES = 15


@dataclass(frozen=True)
class Matrix:
    """A confusion matrix.

    ``counts`` is ``[label][answer]``. ``elsewhere`` counts answers of classes left out.
    """

    classes: list[str]
    counts: list[list[int]]
    elsewhere: list[int]
    left_out: int


def confusion_matrix(evaluation: Evaluation) -> Matrix:
    """Return the confusion matrix. Of many classes, it shows those in the commonest mistakes."""
    names, counts = evaluation.classes, evaluation.confusion
    mixed = (name for *pair, _ in evaluation.mistakes for name in pair)
    kept = list(dict.fromkeys([*list(evaluation.weakest)[:3], *mixed, *names]))[:_MOST_CLASSES]
    shown = sorted(map(names.index, kept))
    part = counts[np.ix_(shown, shown)]
    elsewhere = counts[shown].sum(axis=1) - part.sum(axis=1)
    left_out = len(names) - len(shown)
    return Matrix([names[at] for at in shown], part.tolist(), elsewhere.tolist(), left_out)


def _rate(share: Share) -> Cell:
    if share.value is None or not share.interval:
        return NOT_DEFINED
    low, high = share.interval
    text = f"{share.value:.1f} ({low:.0f} to {high:.0f})"
    return NumberCell(text, share.value, {"low": low, "high": high})


def choices_table(study: StudyResults, decision: Decision) -> ReportTable:
    rows: list[Cells] = []
    for each in decision.selections:
        row: Cells = {"Budget": each.budget or "none", "Limits": limits_text(each)}
        if choice := each.choice:
            cheaper = next(iter(each.offered[1:]), None)
            row |= {
                "Choice": each.label_of(choice),
                f"Validation {study.score_name} (%)": over_seeds(choice.val, 1),
                f"Test {study.score_name} (%)": over_seeds(choice.test, 1),
                "Its costs": costs_text(choice, choice.costs),
                f"Cheaper, within {each.margin:g} points": each.label_of(cheaper)
                if cheaper
                else "",
                "Note": verdict_text(each.findings),
            }
        else:
            row["Choice"] = "nothing fits" if each.nearest else NOT_MEASURED
        rows.append(row)
    caption = (
        "Each is the best on validation images. The page leads with the first "
        f"under budgets in params.yaml. {study.spread_note}"
    )
    return ReportTable(
        f"choices-{decision.dataset.name}", "The choice under each budget", caption, rows
    )


def requirements_table(decision: Decision) -> ReportTable:
    promises = {each.name: each for each in decision.assessment.rule.promises}
    rows: list[Cells] = [
        {
            "On validation images": promises[each.name].text,
            "On the test set": each.outcome_text,
            "What it costs there": each.price_text or "",
        }
        for each in decision.evaluation.outcomes
    ]
    caption = "Thresholds were set on validation images. The test set only checks them."
    return ReportTable(f"requirements-{decision.dataset.name}", "Requirements", caption, rows)


def tradeoff_table(decision: Decision) -> ReportTable:
    rows: list[Cells] = [
        {
            "Class": str(promise.label),
            "Required recall (%)": measured(point.percent),
            "Recall (%)": measured(point.recall),
            "False alarms (%)": measured(point.false_alarms),
            "Ships": ("yes" if promise.shown else "yes, with no guarantee")
            if point.percent == promise.percent
            else "",
        }
        for promise in decision.assessment.rule.promises
        for point in promise.tradeoff
    ]
    caption = (
        "What it takes to guarantee each recall, on validation images. False "
        "alarms are the share of the other classes' images that it gives this class."
    )
    title = "Recall against false alarms"
    return ReportTable(f"tradeoff-{decision.dataset.name}", title, caption, rows)


def shipped_table(decision: Decision) -> ReportTable:
    evaluation = decision.evaluation
    rows: list[Cells] = [
        {
            "Class": name,
            "Test images": evaluation.recalls[name].n,
            "Found: recall (%)": _rate(evaluation.recalls[name]),
            "Right when answered: precision (%)": _rate(evaluation.precisions[name]),
        }
        for name in dict.fromkeys([*evaluation.weakest, *evaluation.classes])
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
    caption = " ".join([*(each.text for each in search.steps), *search.caveats])
    return ReportTable("search", "Candidates of the search", caption, rows)
