"""Rank correlation."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import spearmanr

FEWEST_PAIRS = 3  # any two points correlate perfectly


class Correlation(NamedTuple):
    """``rho`` and ``p`` are ``None`` where they are not defined. ``n`` counts complete pairs."""

    rho: float | None
    p: float | None
    n: int


def spearman(x: ArrayLike, y: ArrayLike) -> Correlation:
    """Spearman's rho over the pairs with no NaN or ``None``, and scipy's two-sided p.

    It is not defined for fewer than three pairs, or when either side is constant.
    """
    pairs = np.array([x, y], dtype=np.float64)
    first, second = pairs[:, ~np.isnan(pairs).any(axis=0)]
    if len(first) < FEWEST_PAIRS or np.ptp(first) == 0 or np.ptp(second) == 0:
        return Correlation(None, None, len(first))
    rho, p = spearmanr(first, second)
    return Correlation(float(rho), float(p), len(first))
