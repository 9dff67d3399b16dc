"""Applying a stored rule to logits. A bundle's ``run.py`` embeds this, so it needs only NumPy."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]
Chosen = NDArray[np.intp]
Thresholds = Iterable[tuple[int, float]]

# Stored probabilities end near e^-87, so logits and probabilities agree only above that.
LOWEST_LOGIT = -80


def decide(
    logits: NDArray[np.floating], rule: Mapping[str, Any] | None
) -> tuple[Chosen, Reals, NDArray[np.bool_]]:
    """Each image's class, the confidence in it, and whether that is too low to be sure.

    ``rule`` is a ``Rule`` as JSON. Without one, the answer is the top class and its softmax.
    """
    if rule is None:
        rule = {"claims": [], "floors": [], "slope": 1, "shift": 0, "sure_from": None}
    levelled = level_logits(logits)
    chosen = choose_classes(levelled, rule["claims"], rule["floors"])
    return chosen, *judge_odds(log_odds_of(levelled, chosen), levelled.shape[1], rule)


def level_logits(logits: NDArray[np.floating]) -> Reals:
    levelled: Reals = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return np.maximum(levelled, LOWEST_LOGIT)


def lead_of(logits: Reals, index: int) -> Reals:
    """How far a class's logit is above the best of the others. It is negative when behind."""
    lead: Reals = logits[:, index] - np.delete(logits, index, axis=1).max(axis=1)
    return lead


def claim_classes(logits: Reals, claims: Thresholds) -> Chosen:
    """The first class in ``claims`` whose lead reaches its threshold, or -1."""
    claimed = np.full(len(logits), -1)
    for index, least in claims:
        claimed[(claimed < 0) & (lead_of(logits, index) >= least)] = index
    return claimed


def choose_classes(logits: Reals, claims: Thresholds, floors: Thresholds) -> Chosen:
    """A claim wins, and else the top class, unless that leads by less than its floor.

    Such an image goes to the best class that has no floor, and so spoils no other precision.
    """
    chosen, others = logits.argmax(axis=1), logits.copy()
    withheld = np.zeros(len(logits), dtype=bool)
    for index, least in floors:
        withheld |= (chosen == index) & (lead_of(logits, index) < least)
        others[:, index] = -np.inf
    claimed = claim_classes(logits, claims)
    return np.where(claimed >= 0, claimed, np.where(withheld, others.argmax(axis=1), chosen))


def log_odds_of(logits: Reals, chosen: Chosen) -> Reals:
    """Unlike a probability, this does not round to the same number for all confident answers."""
    rows, others = np.arange(len(logits)), np.exp(logits)
    others[rows, chosen] = np.exp(LOWEST_LOGIT)
    odds: Reals = logits[rows, chosen] - np.log(others.sum(axis=1))
    return odds


def judge_odds(
    odds: Reals, num_classes: int, rule: Mapping[str, Any]
) -> tuple[Reals, NDArray[np.bool_]]:
    """The calibrated confidence, which keeps the order of ``odds``, and which are unsure."""
    raw, fitted = (
        np.exp(-np.logaddexp(0, -x)) for x in (odds, rule["slope"] * odds + rule["shift"])
    )
    # The top class is never worth less than a guess.
    confidence = np.maximum(fitted, np.minimum(raw, 1 / num_classes))
    return confidence, odds < (-np.inf if rule["sure_from"] is None else rule["sure_from"])
