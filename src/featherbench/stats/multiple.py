"""Correction for many comparisons."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_ndtr, ndtri

_STEP = 0.05
_GRID = np.arange(-30, 9, _STEP)


def holm(p: ArrayLike) -> NDArray[np.float64]:
    """Holm-adjusted p-values, in the order given. A NaN stays NaN and counts as no test."""
    raw = np.asarray(p, dtype=np.float64)
    tests = np.count_nonzero(~np.isnan(raw))
    order = np.argsort(raw)[:tests]
    adjusted = np.full_like(raw, np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(raw[order] * np.arange(tests, 0, -1)))
    return adjusted


def against_the_best(p: ArrayLike) -> NDArray[np.float64]:
    """Adjust the two-sided p of the model that scored best against each of the others.

    Any model could have come first, so the widest gap is set against the range of them all. As in
    Holm's method, each model that is shown worse then leaves the field.
    """
    raw = np.asarray(p, dtype=np.float64)
    order = np.argsort(raw)
    steps = [_range_p(raw[index], len(raw) + 1 - rank) for rank, index in enumerate(order)]
    adjusted = np.empty_like(raw)
    adjusted[order] = np.maximum.accumulate(steps)
    return adjusted


def _range_p(p: float, models: int) -> float:
    """The chance that some two of these equal models differ by as much as has the p-value ``p``."""
    if models == 2 or not 0 < p < 1:
        return p
    width = -np.sqrt(2) * ndtri(p / 2)
    # The lowest is at x, and not all the others are within the width of it.
    above = log_ndtr(-_GRID)
    beyond = np.minimum(np.exp(log_ndtr(-_GRID - width) - above), 1 - 1e-16)
    density = models * np.exp((models - 1) * above - _GRID**2 / 2) / np.sqrt(2 * np.pi)
    chance = -_STEP * density @ np.expm1((models - 1) * np.log1p(-beyond))
    return float(np.clip(chance, p, 1))
