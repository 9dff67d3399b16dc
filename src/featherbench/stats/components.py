"""A t-interval whose variance adds up the noise of test examples and of training seeds.

Examples come in independent units: groups, or else single examples. docs/statistics.md has the
formulas.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from featherbench.stats.examples import ALPHA

PerExample = NDArray[np.bool_] | NDArray[np.float64]

_ROUNDING = 1e-24  # a variance below this is floating-point error


def effective_units(sizes: NDArray[np.integer]) -> float:
    """How many units of equal size would estimate the variance as well as these do."""
    squares = sizes.astype(np.float64) ** 2
    return float(squares.sum() ** 2 / (squares**2).sum())


def t_interval(
    a: PerExample, b: PerExample, diff: float, units: NDArray[np.intp]
) -> tuple[float, float, float]:
    """The 95% interval around ``diff``, as shares, and the two-sided p.

    ``a`` and ``b`` are ``[seeds, examples]``: correctness, or another score's pseudo-values.
    ``units`` numbers each example's unit from 0.
    """
    sizes = np.bincount(units)
    if len(sizes) == 1:
        return -1.0, 1.0, 1.0
    # With one example in every unit, this makes the sum below the usual variance over n.
    weights = 1 / (len(units) * (len(units) - sizes))

    def variance_of_mean(values: NDArray[np.float64]) -> float:
        return float((np.bincount(units, values - values.mean()) ** 2 * weights).sum())

    variance = variance_of_mean(a.mean(axis=0) - b.mean(axis=0))
    uncertainty = variance**2 / max(1, effective_units(sizes) - 1)
    for runs in (a, b):
        if (seeds := len(runs)) > 1:
            between = float(runs.mean(axis=1).var(ddof=1)) / seeds
            residual = sum(map(variance_of_mean, runs - runs.mean(axis=0))) / (seeds - 1) / seeds
            # The examples' term already holds the residual, so only what exceeds it is added.
            variance += max(0, between - residual)
            uncertainty += between**2 / (seeds - 1)
    if variance < _ROUNDING:
        return _without_spread(diff, len(sizes))

    # Subtracting the residual can take this below the one degree that two seeds are sure to give.
    freedom, error = max(1, variance**2 / uncertainty), math.sqrt(variance)
    margin = float(stdtrit(freedom, 1 - ALPHA / 2)) * error
    p = 2 * float(stdtr(freedom, -abs(diff) / error))
    return max(-1.0, diff - margin), min(1.0, diff + margin), min(1.0, p)


def _without_spread(diff: float, units: int) -> tuple[float, float, float]:
    """Every unit shows the same difference, which a t-test would take for certainty.

    Bound instead the share of units that could differ unseen, and let those be the worst case.
    """
    if diff == 0:
        return 0.0, 0.0, 1.0
    alike = (ALPHA / 2) ** (1 / units)
    p = 2 * (1 + abs(diff)) ** -units
    return alike * diff - (1 - alike), alike * diff + (1 - alike), min(1.0, p)
