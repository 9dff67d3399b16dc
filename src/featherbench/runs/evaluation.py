"""Counting whether requirements are met, on images that had no part in setting the rule."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from featherbench.core.requirements import RequireConfig
from featherbench.runs.predictions import Indices, Predictions, Scores
from featherbench.runs.rule import DecisionRule, Required
from featherbench.runs.thresholds import interval, worth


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


class RequirementCheck(Required, Share, frozen=True):
    """``met`` compares the counted value with the requirement, and is ``None`` without images."""

    met: bool | None

    @property
    def text(self) -> str:
        subject = f"{self.name[0].upper()}{self.name[1:]} of {self.percent:g}% or more"
        if self.value is None or self.ci_high is None:
            why = {"recall": "is of that class", "precision": "was given that class"}
            lack = why.get(self.kind, "got a sure answer")
            return f"{subject} is not measured: no unseen image {lack}."
        chance = not self.met and self.ci_high >= self.percent
        return (
            f"{subject} is {'met' if self.met else 'missed'}: {self.value:.1f}% ({self.hits:,} of "
            f"{self.n:,}; 95% interval {self.ci_low:.1f} to {self.ci_high:.1f})."
            + " With so few images, that may be chance."
            * chance
        )


class RuleCheck(BaseModel, frozen=True):
    """A rule on the test set: the scores under it, and the percent of images that it declines."""

    scores: Scores
    declined: float
    outcomes: list[RequirementCheck]

    @property
    def warnings(self) -> list[str]:
        return [f"On the test set: {each.text}" for each in self.outcomes if not each.met]


def check_rule(rule: DecisionRule, test: Predictions, units: Indices | None = None) -> RuleCheck:
    ruled, unsure = rule.apply(test)
    names = np.array(test.classes, dtype=object)
    units = np.arange(len(unsure)) if units is None else units
    return RuleCheck(
        scores=ruled.scores,
        declined=100 * float(unsure.mean()),
        outcomes=outcomes_of(
            rule.require, names[test.labels], names[ruled.predicted], unsure, units
        ),
    )


def outcomes_of(
    require: RequireConfig,
    labels: NDArray[np.object_],
    predicted: NDArray[np.object_],
    unsure: NDArray[np.bool_],
    units: Indices,
) -> list[RequirementCheck]:
    """``labels`` and ``predicted`` hold names. Recall and precision count unsure answers too."""
    outcomes = []
    for wanted in require.listed:
        column = labels if wanted.kind == "recall" else predicted
        rows = ~unsure if wanted.label is None else column == wanted.label
        share = Share.of((labels == predicted)[rows], units[rows])
        met = None if share.value is None else share.value >= wanted.percent - 1e-9
        outcomes.append(RequirementCheck(**wanted._asdict(), **dict(share), met=met))
    return outcomes
