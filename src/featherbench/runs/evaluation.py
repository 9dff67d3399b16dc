"""Scoring a model's answers under a rule, on images that had no part in setting that rule."""

from collections import Counter
from collections.abc import Iterable
from typing import Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from featherbench.core.requirements import RequireConfig
from featherbench.runs.predictions import Indices, Predictions, Scores
from featherbench.runs.rule import DecisionRule, Required
from featherbench.runs.verdict import Finding, Severity
from featherbench.stats.bounds import interval, worth

# The answers that a bundle's card checks its confidence on.
CONFIDENT = 0.9


class Share(BaseModel, frozen=True):
    """``hits`` of ``n`` in percent, with a 95% interval. Of no images, nothing is measured."""

    hits: int
    n: int
    value: float | None
    ci_low: float | None
    ci_high: float | None

    @classmethod
    def of(cls, right: NDArray[np.bool_], units: Indices) -> Self:
        hits, n, weight = int(right.sum()), len(right), worth(units)
        low, high = interval(weight * hits, weight * n) if n else (None, None)
        return cls(hits=hits, n=n, value=100 * hits / n if n else None, ci_low=low, ci_high=high)

    @property
    def interval(self) -> list[float] | None:
        return None if self.ci_low is None or self.ci_high is None else [self.ci_low, self.ci_high]

    @property
    def text(self) -> str:
        if self.value is None:
            return "not measured"
        return f"{self.value:.1f}% (95% interval {self.ci_low:.1f} to {self.ci_high:.1f})"


class RequirementCheck(Required, Share, frozen=True):
    """A requirement checked on a set of images.

    ``met`` compares the counted value with the requirement, and is ``None`` without images.

    ``price`` is what is paid for it. For a recall, that is the share of the other classes' images
    that are given its class: the false alarms. For a precision, it is the share of the class that
    is missed, and for the accuracy when sure, the share of answers that are unsure.
    """

    met: bool | None
    price: Share | None = None

    @property
    def text(self) -> str:
        return " ".join(filter(None, [self.outcome_text, self.price_text]))

    @property
    def price_text(self) -> str | None:
        if not (price := self.price) or price.value is None:
            return None
        paid = {
            "recall": "False alarms: {:,} of the {:,} other images",
            "precision": "Not found: {:,} of the {:,} images of that class",
            "accuracy_when_sure": "Unsure: {:,} of {:,} images",
        }
        return f"{paid[self.kind].format(price.hits, price.n)}, or {price.text}."

    @property
    def outcome_text(self) -> str:
        subject = f"{self.name[0].upper()}{self.name[1:]} of {self.percent:g}% or more"
        if self.value is None or self.ci_high is None:
            why = {"recall": "is of that class", "precision": "was given that class"}
            lack = why.get(self.kind, "got a sure answer")
            return f"{subject} is not measured: no unseen image {lack}."
        text = (
            f"{subject} is {'met' if self.met else 'missed'}: {self.value:.1f}% ({self.hits:,} of "
            f"{self.n:,}; 95% interval {self.ci_low:.1f} to {self.ci_high:.1f})"
        )
        if self.met or self.plainly_missed:
            return f"{text}."
        return f"{text}, which with so few images may be chance."

    @property
    def plainly_missed(self) -> bool:
        """One wrong answer is never enough: its label may be what is wrong."""
        return self.n - self.hits > 1 and self.ci_high is not None and self.ci_high < self.percent


class Evaluation(BaseModel, frozen=True):
    """One model's answers on one set of images.

    ``units`` counts the independent images or groups, and ``declined`` is the percentage of unsure
    answers. ``recalls`` and ``precisions`` hold every class, in order. ``mistakes`` holds a label,
    an answer and how often it was given, with the commonest first. ``confident`` is the accuracy of
    the answers with a confidence of ``CONFIDENT`` or more.
    """

    scores: Scores
    accuracy: Share
    units: int
    recalls: dict[str, Share]
    precisions: dict[str, Share]
    mistakes: list[tuple[str, str, int]]
    declined: float
    when_sure: Share
    outcomes: list[RequirementCheck]
    confident: Share | None = None

    @classmethod
    def of(
        cls, answers: Predictions, unsure: NDArray[np.bool_], units: Indices, require: RequireConfig
    ) -> Self:
        """Score answers that already follow their rule."""
        labels, predicted, right = answers.labels, answers.predicted, answers.correct
        names, confident = np.array(answers.classes, dtype=object), answers.confidence >= CONFIDENT

        def by_class(column: Indices) -> dict[str, Share]:
            rows = {name: column == index for index, name in enumerate(answers.classes)}
            return {name: Share.of(right[own], units[own]) for name, own in rows.items()}

        wrong = Counter(
            sorted(zip(labels[~right].tolist(), predicted[~right].tolist(), strict=True))
        )
        return cls(
            scores=answers.scores,
            accuracy=Share.of(right, units),
            units=len(np.unique(units)),
            recalls=by_class(labels),
            precisions=by_class(predicted),
            mistakes=[(names[a], names[b], count) for (a, b), count in wrong.most_common()],
            declined=100 * float(unsure.mean()),
            when_sure=Share.of(right[~unsure], units[~unsure]),
            outcomes=outcomes_of(require, names[labels], names[predicted], unsure, units),
            confident=Share.of(right[confident], units[confident]),
        )

    @property
    def classes(self) -> list[str]:
        return list(self.recalls)

    @property
    def weakest(self) -> dict[str, Share]:
        """The recalls of the classes that have images, with the lowest first."""
        tested = [(name, share) for name, share in self.recalls.items() if share.n]
        return dict(sorted(tested, key=lambda each: (each[1].hits / each[1].n, -each[1].n)))

    @property
    def confusion(self) -> NDArray[np.int64]:
        """Counts with a row for each true class and a column for each answer."""
        index = {name: position for position, name in enumerate(self.recalls)}
        counts = np.diag([share.hits for share in self.recalls.values()])
        for label, answer, count in self.mistakes:
            counts[index[label], index[answer]] = count
        return counts


def check_rule(rule: DecisionRule, test: Predictions, units: Indices | None = None) -> Evaluation:
    """Apply a rule to a model's raw answers, and score them."""
    units = np.arange(len(test.ids)) if units is None else units
    return Evaluation.of(*rule.apply(test), units, rule.require)


def outcomes_of(
    require: RequireConfig,
    labels: NDArray[np.object_],
    predicted: NDArray[np.object_],
    unsure: NDArray[np.bool_],
    units: Indices,
) -> list[RequirementCheck]:
    """Check each requirement against the answers.

    ``labels`` and ``predicted`` hold names. Recall and precision count unsure answers too.
    """
    outcomes = []
    for wanted in require.listed:
        column = labels if wanted.kind == "recall" else predicted
        rows = ~unsure if wanted.label is None else column == wanted.label
        share = Share.of((labels == predicted)[rows], units[rows])
        met = None if share.value is None else share.value >= wanted.percent - 1e-9
        own, given = labels == wanted.label, predicted == wanted.label
        paid, among = {"recall": (given, ~own), "precision": (~given, own)}.get(
            wanted.kind, (unsure, np.ones_like(unsure))
        )
        price = Share.of(paid[among], units[among])
        outcomes.append(RequirementCheck(**wanted._asdict(), **dict(share), met=met, price=price))
    return outcomes


class Assessment(BaseModel, frozen=True):
    """One run in one runtime: the rule that it ships with, its test scores, and the findings."""

    rule: DecisionRule
    evaluation: Evaluation
    findings: list[Finding]

    def with_findings(self, more: Iterable[Finding]) -> "Assessment":
        """Add findings, and put the gravest first."""
        order = get_args(Severity)
        ranked = sorted([*more, *self.findings], key=lambda each: order.index(each.severity))
        return self.model_copy(update={"findings": ranked})
