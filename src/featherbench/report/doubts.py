"""Reasons not to trust a decision, each with what to do about it."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from featherbench.profiling.resources import resource
from featherbench.report.decision import Decision
from featherbench.report.findings import Findings
from featherbench.report.wording import SCORES, counted, listing, percent, quantity, quoted
from featherbench.runs.rule import Required
from featherbench.runs.scores import score

# An interval wider than this many points says too little to ship on.
_WIDEST_POINTS = 20
_EXAMPLE_RECALL = 80


@dataclass(frozen=True)
class Step:
    why: str
    command: str


@dataclass(frozen=True)
class Doubt:
    """A ``grave`` one is a reason not to ship."""

    text: str
    grave: bool = False
    remedy: Step | None = None


def doubts(findings: Findings, decision: Decision) -> list[Doubt]:
    """The gravest first."""
    found = [
        *_budget(decision),
        *_requirements(decision),
        *_guessing(findings, decision),
        *_weak_classes(decision),
        *_little_evidence(decision),
    ]
    return sorted(found, key=lambda doubt: not doubt.grave)


def guess(findings: Findings, decision: Decision) -> tuple[str, float]:
    """The largest class, and the test score of always answering it."""
    test, known = decision.outcome.test, decision.selection.guessing
    largest = test.classes.index(known.name) if known else int(np.bincount(test.labels).argmax())
    always = np.full_like(test.labels, largest)
    scores = score(test.labels, always, test.label_rank, len(test.classes))
    return test.classes[largest], getattr(scores, findings.results.score)


def _limits(decision: Decision) -> list[str]:
    limits = decision.selection.limits.items()
    return [word for name, limit in limits for word in ("--max", f"{name}={limit:.12g}")]


def _budget(decision: Decision) -> Iterator[Doubt]:
    selection, pick = decision.selection, decision.pick
    if pick.over:
        excess = listing(
            f"{resource(name).label} is {quantity(name, pick.costs[name] or 0, 4)} against a "
            f"limit of {quantity(name, selection.limits[name], 6)}"
            for name in pick.over
        )
        search = Step(
            "Raise the limit under budgets in params.yaml, or look for smaller models:",
            shlex.join(["featherbench", "search", *_limits(decision)]),
        )
        yield Doubt(f"Even this one is over: {excess}.", grave=True, remedy=search)
    if any(text.startswith(f"{pick.label} has ") for text in selection.warnings):
        yield Doubt("Its speed is so close to the limit that another timing could cross it.")
    for passed in decision.selections[: decision.selections.index(selection)]:
        names = listing(resource(name).label for name in passed.limits)
        budget = quoted(str(passed.budget))
        yield Doubt(f"The budget {budget} could not be applied: no model has {names} measured.")


def requirement_name(required: Required) -> str:
    if required.label is None:
        return "accuracy when sure"
    return f"{required.kind} of {quoted(required.label)}"


def _requirements(decision: Decision) -> Iterator[Doubt]:
    # An older run gets its thresholds only from `export`, so a miss here is not the bundle's.
    outcome, final = decision.outcome, decision.pick.adjustable
    why = "Add photos, or change what is under require in params.yaml. Then:"
    if (
        any(each.status == "too_few" for each in outcome.rule.promises)
        and not decision.dataset.folds
    ):
        why = "Add photos, or validate on more of them with split.folds: 5 and five seeds. Then:"
    remedy = Step(why, "dvc repro") if final else None
    for tested in outcome.check.outcomes:
        if tested.met is None:
            yield Doubt(tested.text)
        elif not tested.met:
            text = (
                f"It misses the required {requirement_name(tested)}, {tested.percent:g}%: it gets "
                f"{percent(tested.value or 0, 1)} in the test, {tested.hits:,} of {tested.n:,}."
            )
            text += " With so few, that may be chance." * ((tested.ci_high or 0) >= tested.percent)
            yield Doubt(text, grave=final, remedy=remedy)
    for text in outcome.rule.warnings:
        yield Doubt(text, remedy=remedy)


def _guessing(findings: Findings, decision: Decision) -> Iterator[Doubt]:
    outcome, known = decision.outcome, decision.selection.guessing
    name, theirs = guess(findings, decision)
    measure = findings.results.score
    own, always = getattr(outcome.test.scores, measure), f"always answering {quoted(name)}"
    if own <= theirs + 1e-9:
        # Finding a rare class can cost more right answers than it gains, and still be the point.
        finds_all = all(rate.percent > 50 for rate in outcome.recalls.values())
        both = f"{percent(own, 1)} against {percent(theirs, 1)}"
        both += f" in {SCORES[measure]}" * (measure != "top1")
        yield Doubt(
            f"It does no better than {always}: {both}."
            + " It does find most images of every class." * finds_all,
            grave=not finds_all,
            remedy=None if finds_all else _retrain(decision),
        )
    elif known and not known.beaten:
        yield Doubt(f"The validation images do not show that it beats {always}.")


def _retrain(decision: Decision) -> Step:
    sizes = [rate.total for rate in decision.outcome.recalls.values()]
    if max(sizes) > 3 * min(sizes) and not decision.run.recipe.get("class_weights"):
        change = "set recipe.class_weights: true and score: balanced_accuracy in params.yaml"
        return Step(f"The classes are uneven, so {change}. Then train again:", "dvc repro")
    more = "" if decision.run.schedule == "pretrained" else " or pretrained models"
    return Step(
        f"Check the labels of its mistakes, add photos{more}, and train again:", "dvc repro"
    )


def _weak_classes(decision: Decision) -> Iterator[Doubt]:
    recalls = decision.outcome.recalls
    tested = {
        name: f"it finds {rate.hits} of {counted(rate.total, 'test image')}"
        for name, rate in recalls.items()
        if rate.percent < 50
    }
    weak = tested | {
        each.name: f"it finds {percent(each.recall)} of {counted(each.images, 'validation image')}"
        for each in decision.selection.weak
        if each.split == "val" and each.name not in tested
    }
    if not weak:
        return
    name, found = next(iter(weak.items()))
    text = f"It misses most of {quoted(name)}: {found}."
    if len(weak) > 1:
        others = listing(map(quoted, list(weak)[1:]), 1)
        classes = f"{len(weak)} of the {len(decision.dataset.classes)} classes"
        text = f"{text} Likewise {others}."
        if len(weak) > 3:
            text = f"It misses most images of {classes}. The worst is {quoted(name)}: {found}."
    words = ["featherbench", "select", "--dataset", decision.dataset.name]
    words += ["--schedule", decision.selection.schedule, *_limits(decision)]
    remedy = Step(
        f"If {quoted(name)} matters, add photos of it, or see what it costs to find, say, "
        f"{_EXAMPLE_RECALL}% of it:",
        shlex.join([*words, "--recall", f"{name}={_EXAMPLE_RECALL}"]),
    )
    yield Doubt(text, remedy=remedy)


def _little_evidence(decision: Decision) -> Iterator[Doubt]:
    outcome = decision.outcome
    right, (low, high) = outcome.right, outcome.right.interval
    if high - low > _WIDEST_POINTS:
        images = counted(right.total, "test image")
        units = len(set(outcome.units))
        images += f" in {counted(units, 'group')}" * (units < right.total)
        yield Doubt(
            f"With only {images}, its true accuracy could be anywhere from "
            f"{percent(low)} to {percent(high)}."
        )
    if decision.dataset.leak:
        yield Doubt(decision.dataset.leak)
    if unseen := [quoted(name) for name in outcome.test.classes if name not in outcome.recalls]:
        yield Doubt(f"It was never tested on {listing(unseen, 2)}, which the test set lacks.")
