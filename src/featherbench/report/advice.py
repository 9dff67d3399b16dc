"""A decision in the words of the page's first screen."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from featherbench.analysis.results import Selection
from featherbench.core.resources import EAGER, RUNTIME_LABELS, resource
from featherbench.report.decision import Decision
from featherbench.report.results import StudyResults
from featherbench.report.wording import (
    SCORES,
    counted,
    listing,
    percent,
    quantity,
    quoted,
    validation_images,
)
from featherbench.runs.predictions import score
from featherbench.runs.rule import Required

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


def doubts(findings: StudyResults, decision: Decision) -> list[Doubt]:
    """The gravest first."""
    found = [
        *_budget(decision),
        *_requirements(decision),
        *_guessing(findings, decision),
        *_weak_classes(decision),
        *_little_evidence(decision),
    ]
    return sorted(found, key=lambda doubt: not doubt.grave)


def guess(findings: StudyResults, decision: Decision) -> tuple[str, float]:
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


def _guessing(findings: StudyResults, decision: Decision) -> Iterator[Doubt]:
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


Level = Literal["go", "care", "stop"]

_HEADINGS: dict[Level, tuple[str, str]] = {
    "go": ("Ship", "No warning sign was found"),
    "care": ("Ship with care:", "It cannot be fully trusted"),
    "stop": ("Do not ship", "It is not fit to ship"),
}
_STARTS = {
    "pretrained": "fine-tuned",
    "scratch": "trained from scratch",
    "scratch_long": "trained from scratch, for longer",
}
_FEW_IMAGES, _MOST_REQUIREMENTS = 20, 2


@dataclass(frozen=True)
class CostLine:
    """``share`` is the cost over its limit, where it has one."""

    label: str
    value: str
    against: str = ""
    share: float | None = None

    @property
    def over(self) -> bool:
        return (self.share or 0) > 1


@dataclass(frozen=True)
class Advice:
    level: Level
    action: str
    model: str
    form: str
    trust: str
    reasons: list[str]
    score: str
    score_note: str
    record: list[str]
    costs: list[CostLine]
    cost_notes: list[str]
    uncertain: list[str]
    steps: list[Step]


def advise(findings: StudyResults, decision: Decision) -> Advice:
    selection, run, right = decision.selection, decision.run, decision.outcome.right
    found = doubts(findings, decision)
    level: Level = "stop" if any(each.grave for each in found) else "care" if found else "go"
    action, trust = _HEADINGS[level]
    runtime = RUNTIME_LABELS["onnx" if decision.pick.runtime == EAGER else decision.pick.runtime]
    low, high = right.interval
    return Advice(
        level=level,
        action=action if selection.choice else "Nothing fits. The nearest is",
        model=run.model,
        form=f"{runtime} at {run.shape}, {_STARTS[run.schedule]}. {_basis(selection)}",
        trust=trust,
        reasons=[each.text for each in found] or [_all_clear(decision)],
        score=percent(right.percent, 1),
        score_note=(
            f"right on {counted(right.total, 'test image')} that it never saw. On more of their "
            f"kind, expect {percent(low)} to {percent(high)}."
        ),
        record=list(_record(findings, decision)),
        costs=list(_costs(findings, decision)),
        cost_notes=list(_cost_notes(findings, decision)),
        uncertain=list(_uncertain(findings, decision)),
        steps=list(_steps(decision, found, level)),
    )


def _basis(selection: Selection) -> str:
    fitting, budget = len(selection.candidates), quoted(str(selection.budget))
    if not fitting:
        return f"The budget is {budget}."
    several = len({each.runtime for each in selection.candidates}) > 1
    best = f"The best of {fitting}{' pairs of model and runtime' * several}"
    if selection.budget is None:
        return f"{best}, with no budget." if fitting > 1 else "The only candidate."
    if fitting == 1:
        return f"The only one that fits the budget {budget}."
    return f"{best} that fit the budget {budget}."


def _all_clear(decision: Decision) -> str:
    fits = "fits the budget, " * bool(decision.selection.limits)
    fits += "meets each requirement, " * bool(decision.outcome.rule.promises)
    worst = next(iter(decision.outcome.recalls.values()))
    return (
        f"It {fits}clearly beats guessing, and found at least {int(worst.percent)}% of each "
        "class in the test."
    )


def _record(findings: StudyResults, decision: Decision) -> Iterator[str]:
    outcome, measure = decision.outcome, findings.results.score
    name, theirs = guess(findings, decision)
    always = f"Always answering {quoted(name)} would get {percent(theirs, 1)}."
    own = percent(getattr(outcome.test.scores, measure), 1)
    yield always if measure == "top1" else f"Its {findings.score_name} is {own}. {always}"
    if teacher := decision.selection.teacher:
        scores = f"scores {percent(teacher.test.mean, 1)}"
        scores += f" in {findings.score_name}" * (measure != "top1")
        yield (
            f"The large teacher model {scores}. On validation it is no better than its students."
            if teacher.doubt
            else f"The large teacher model, which does not ship, {scores}."
        )
    met = [each for each in outcome.check.outcomes if each.met]
    if len(met) > _MOST_REQUIREMENTS:
        yield f"It meets {len(met)} of the {len(outcome.check.outcomes)} requirements in the test."
    else:
        for each in met:
            text = (
                f"In the test it meets the required {requirement_name(each)}, {each.percent:g}%: "
                f"{each.hits:,} of {each.n:,} ({percent(each.value or 0, 1)})."
            )
            if each.kind == "recall" and (price := outcome.precisions.get(str(each.label))):
                text += f" Answers of that class are {percent(price.percent)} right."
            yield text
    if outcome.rule.unsure_below is not None:
        yield (
            f"It declines {percent(outcome.check.declined)} as unsure: those under "
            f"{percent(100 * outcome.rule.unsure_below)} confidence."
        )
    if not (mix_ups := outcome.mix_ups(1)):
        return
    name, rate = next(iter(outcome.recalls.items()))
    found = f"{rate.hits:,} of {rate.total:,} ({percent(rate.percent)})"
    yield f"Weakest on {quoted(name)}: it finds {found}."
    for label, answer, count in mix_ups:
        if count > 1:
            yield f"Most often it takes {quoted(label)} for {quoted(answer)}: {count} times."


def _costs(findings: StudyResults, decision: Decision) -> Iterator[CostLine]:
    """Every limited cost, and a speed and a size where no limit gives one."""
    limits, pick = decision.selection.limits, decision.pick
    names = list(limits)
    timed = [c.name for c in findings.results.columns if c.main and c.kind == "latency"]
    for usual in (timed, ["file_mib", "fp32_mib"]):
        if set(usual).isdisjoint(limits):
            names += [name for name in usual if findings.cost_of(pick, name).value][:1]
    for name in names:
        value, label = findings.cost_of(pick, name).value or 0, resource(name).label
        if limit := limits.get(name):
            digits = 3 if abs(value / limit - 1) > 0.01 else 6
            against = f", limit {quantity(name, limit, 6)}"
            yield CostLine(label, quantity(name, value, digits), against, value / limit)
        else:
            yield CostLine(label, quantity(name, value))


def _cost_notes(findings: StudyResults, decision: Decision) -> Iterator[str]:
    selection, pick = decision.selection, decision.pick
    if not any(resource(name).target for name in selection.limits):
        machine = findings.results.machines[0].machine
        where = f" on {machine.cpu or machine.name}" if machine else ""
        yield f"Timed{where}, one image at a time. Your device will differ."
    if pick.runtime == EAGER:
        yield "These figures are PyTorch's. The exported file is usually faster."
    free = decision.selections[-1]
    if selection.choice and free.choice and (gain := free.choice.val.mean - pick.val.mean) >= 0.05:
        other = free.label_of(free.choice)
        yield f"With no budget, {other} is {gain:.1f} points higher on validation."
    for cheaper in selection.offered[1:]:
        costs = listing(quantity(name, cost) for name, cost in cheaper.costs.items() if cost)
        yield (
            f"Cheaper, and shown to be within {selection.margin:g} points: "
            f"{selection.label_of(cheaper)}, at {costs}."
        )


def _uncertain(findings: StudyResults, decision: Decision) -> Iterator[str]:
    selection, dataset = decision.selection, decision.dataset
    if (rule := decision.outcome.rule).promises and rule.shown:
        yield f"Validation backs each requirement with {rule.require.confidence:g}% confidence."
    if ties := selection.ties:
        rivals = selection.label_of(ties[0]) if len(ties) == 1 else f"{len(ties)} others"
        yield f"It was chosen on {validation_images(dataset)}, which cannot tell it from {rivals}."
    if untested := selection.untested:
        yield f"No test could compare it with {counted(len(untested), 'other')}."
    few = [name for name, rate in decision.outcome.recalls.items() if rate.total < _FEW_IMAGES]
    if few:
        who = quoted(few[0]) + " has" if len(few) == 1 else f"{len(few)} classes have"
        yield f"{who} under {_FEW_IMAGES} test images, too few to judge by."
    for teacher in findings.results.teachers:
        if teacher.dataset == dataset.name and teacher.suspects:
            yield f"The teacher doubts {counted(len(teacher.suspects), 'label')}, pictured below."
    if findings.several_seeds:
        scores = decision.pick.test.by_seed
        yield (
            f"This is seed {decision.run.seed}. The {len(scores)} seeds range from "
            f"{percent(min(scores), 1)} to {percent(max(scores), 1)} in test {findings.score_name}."
        )
    elif len(selection.candidates) > 1:
        yield "With one seed, this ranks these trained models. Another seed could reorder them."
    else:
        yield "It was trained with one seed. Another could score differently."
    if findings.cost_of(decision.pick, selection.cheapest_by[0]).noisy:
        yield "Its timing was noisy. Measure again on an idle machine."
    yield "Photos from another camera, place or season can score lower."


def _steps(decision: Decision, found: list[Doubt], level: Level) -> Iterator[Step]:
    selection = decision.selection
    remedy = next((each.remedy for each in found if each.remedy), None)
    if remedy:
        yield remedy
    if not selection.command or (level == "stop" and remedy):
        return
    check = "featherbench evaluate bundle NEW_PHOTOS"
    start = "Or export it as it is" if remedy else "In the study's folder, export it"
    yield Step(f"{start}, and check it on new labelled photos:", f"{selection.command}\n{check}")
    if selection.offered[1:] and selection.recommended_command:
        yield Step("For the cheaper one:", selection.recommended_command)
