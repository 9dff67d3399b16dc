"""A decision rule as it is stored: its thresholds, and what the validation images showed."""

from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from featherbench.runs.decide import (
    Chosen,
    Reals,
    choose_classes,
    judge_odds,
    level_logits,
    log_odds_of,
)
from featherbench.runs.predictions import Predictions
from featherbench.runs.require import Kind, RequireConfig

Status = Literal["shown", "too_few", "out_of_reach", "conflict", "no_probabilities"]

# A predictions file rounds the confidence to six decimals.
_ROUNDING = 5e-7


class Required(BaseModel, frozen=True):
    """``label`` is the class, and ``None`` for the accuracy when sure."""

    kind: Kind
    label: str | None
    percent: float

    @property
    def name(self) -> str:
        return "accuracy when sure" if self.label is None else f'{self.kind} of "{self.label}"'


class Promise(Required, frozen=True):
    """What ``images`` validation images say of a requirement. ``more`` would be needed to show it.

    One that is not shown still gets the threshold that these images favour, with no guarantee.
    """

    status: Status
    confidence: float
    images: int
    more: int | None = None
    grouped: bool = False

    @property
    def shown(self) -> bool:
        return self.status == "shown"

    @property
    def text(self) -> str:
        subject = f"{self.name[0].upper()}{self.name[1:]} of {self.percent:g}% or more"
        if self.shown:
            return f"{subject} is shown, at {self.confidence:g}% confidence."
        return f"{subject} is not shown to hold: {self._reason}"

    @property
    def _reason(self) -> str:
        if self.status == "no_probabilities":
            return (
                "this run is from before every class's probability was kept, so no threshold "
                "could be tried. `featherbench export` sets one without training again."
            )
        if self.status == "conflict":
            return "it conflicts with another requirement. Lower one, or train a better model."
        if self.percent == 100:
            return "no number of images can show 100%. Ask for less, such as 99."
        if self.more is None:
            return "no useful threshold reaches it. Lower it, or train a better model."
        which = "" if self.label is None else f' of "{self.label}"'
        about = "" if self.kind == "recall" and not self.grouped else "about "
        return (
            f"it needs {about}{self.more:,} more validation image{'s' * (self.more > 1)}{which}"
            f"{', from new groups' * self.grouped}, beyond the {self.images:,} that there are."
        )


class Rule(BaseModel, frozen=True):
    """What ``decide`` applies. ``claims`` and ``floors`` pair a class's index with a lead.

    ``slope`` and ``shift`` calibrate the log-odds of an answer, which is unsure if they are under
    ``sure_from``. That is a confidence of ``unsure_below``, and ``declined`` percent of the
    ``images`` that set the rule.
    """

    require: RequireConfig
    claims: list[tuple[int, float]]
    floors: list[tuple[int, float]]
    slope: float
    shift: float
    sure_from: float | None
    unsure_below: float | None
    declined: float
    images: int
    promises: list[Promise]

    @property
    def shown(self) -> bool:
        return all(promise.shown for promise in self.promises)

    @property
    def warnings(self) -> list[str]:
        unshown = [promise.text for promise in self.promises if not promise.shown]
        idle = f"It is unsure of most images: {self.declined:.0f}% of those in validation."
        return unshown + [idle] * (self.declined > 50)

    def apply(self, answers: Predictions) -> tuple[Predictions, NDArray[np.bool_]]:
        """A run's answers as a bundle with this rule would give them, and which are unsure."""
        chosen, odds = chosen_and_odds(answers, self.claims, self.floors)
        confidence, unsure = judge_odds(odds, len(answers.classes), dict(self))
        rank = answers.label_rank
        if answers.probabilities is not None:
            # The chosen class moves to the front, past the label if it was behind it.
            rows, chances = np.arange(len(rank)), answers.probabilities
            passed = (chosen != answers.predicted) & (
                chances[rows, chosen] <= chances[rows, answers.labels]
            )
            rank = np.where(chosen == answers.labels, 1, rank + passed)
        ruled = replace(
            answers, predicted=chosen, confidence=confidence, label_rank=rank, probabilities=None
        )
        return ruled, unsure


def logits_of(answers: Predictions) -> Reals | None:
    if answers.probabilities is None:
        return None
    chances = np.fmax(answers.probabilities, np.finfo(np.float32).tiny)
    return level_logits(np.log(chances, dtype=np.float64))


def chosen_and_odds(
    answers: Predictions, claims: list[tuple[int, float]], floors: list[tuple[int, float]]
) -> tuple[Chosen, Reals]:
    """An older run's top confidence is enough for this, as long as there are no thresholds."""
    logits = logits_of(answers)
    if logits is None:
        if claims or floors:
            raise ValueError("thresholds need every class's probability")
        top = np.clip(np.nan_to_num(answers.confidence), _ROUNDING, 1 - _ROUNDING)
        return answers.predicted.astype(np.intp), np.log(top / (1 - top), dtype=np.float64)
    chosen = choose_classes(logits, claims, floors) if claims or floors else answers.predicted
    return chosen.astype(np.intp), log_odds_of(logits, chosen.astype(np.intp))
