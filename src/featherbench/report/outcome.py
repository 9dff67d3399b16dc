"""What one run, in one runtime and under its thresholds, answered on the test set."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from featherbench.runs.checks import RuleCheck, Share, check_rule
from featherbench.runs.predictions import Predictions
from featherbench.runs.rule import Rule
from featherbench.runs.scores import Indices, confusion

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Rate:
    """``hits`` of ``total`` images, at least one, as a percentage with its 95% interval."""

    hits: int
    total: int
    percent: float
    interval: tuple[float, float]

    @classmethod
    def of(cls, hits: Flags, units: Indices) -> Self:
        share = Share.of(hits, units)
        return cls(share.hits, share.n, share.value or 0, (share.ci_low or 0, share.ci_high or 0))


@dataclass(frozen=True)
class Outcome:
    """``test`` holds the answers under ``rule``, and ``units`` numbers each image's group."""

    rule: Rule
    test: Predictions
    unsure: Flags
    units: Indices
    check: RuleCheck

    @classmethod
    def of(cls, rule: Rule, raw: Predictions, units: Indices) -> Self:
        return cls(rule, *rule.apply(raw), units, check_rule(rule, raw, units))

    @cached_property
    def right(self) -> Rate:
        return Rate.of(self.test.correct, self.units)

    @cached_property
    def recalls(self) -> dict[str, Rate]:
        """Of the classes that have test images, with the weakest first."""
        return self._by_class(self.test.labels)

    @cached_property
    def precisions(self) -> dict[str, Rate]:
        """Of the classes that were ever answered."""
        return self._by_class(self.test.predicted)

    def _by_class(self, indices: Indices) -> dict[str, Rate]:
        correct = self.test.correct
        rates = [
            (name, Rate.of(correct[rows], self.units[rows]))
            for index, name in enumerate(self.test.classes)
            if (rows := indices == index).any()
        ]
        return dict(sorted(rates, key=lambda each: (each[1].percent, -each[1].total)))

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        return confusion(self.test.labels, self.test.predicted, len(self.test.classes))

    @property
    def errors(self) -> NDArray[np.int64]:
        return self.counts - np.diag(self.counts.diagonal())

    def mix_ups(self, most: int) -> list[tuple[str, str, int]]:
        """The commonest mistakes, each as the label, the answer and how often."""
        errors, names = self.errors, self.test.classes
        cells = np.argsort(-errors, axis=None, kind="stable")[:most]
        pairs = zip(*np.unravel_index(cells, errors.shape), strict=True)
        return [(names[a], names[b], int(errors[a, b])) for a, b in pairs if errors[a, b]]

    def confident_mistakes(self, most: int) -> Indices:
        wrong = np.flatnonzero(~self.test.correct)
        return wrong[np.argsort(-self.test.confidence[wrong], kind="stable")[:most]]
