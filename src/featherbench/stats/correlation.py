"""Rank correlation."""

from functools import cache
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import rankdata, spearmanr

FEWEST_PAIRS = 3  # any two points correlate perfectly
MOST_EXACT = 9  # 362,880 orders


class RankCorrelation(NamedTuple):
    """A rank correlation.

    ``rho`` and ``p`` are ``None`` where they are not defined. ``n`` counts complete pairs.
    """

    rho: float | None
    p: float | None
    n: int


def spearman(x: ArrayLike, y: ArrayLike) -> RankCorrelation:
    """Return Spearman's rho over the pairs with no NaN or ``None``, and its two-sided p.

    It is not defined for fewer than three pairs, or when either side is constant. For a few pairs
    p is exact, since scipy's t approximation gives any perfect order of three a p of zero.
    """
    pairs = np.array([x, y], dtype=np.float64)
    first, second = pairs[:, ~np.isnan(pairs).any(axis=0)]
    if len(first) < FEWEST_PAIRS or np.ptp(first) == 0 or np.ptp(second) == 0:
        return RankCorrelation(None, None, len(first))
    rho, p = spearmanr(first, second)
    if len(first) <= MOST_EXACT:
        p = _exact_p(first, second)
    return RankCorrelation(float(rho), float(p), len(first))


def _exact_p(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    """Return the share of all orders that correlate as strongly.

    Ranks are halves, so sums are exact.
    """
    x, y = (rankdata(values) - (len(values) + 1) / 2 for values in (first, second))
    return float(np.mean(np.abs(x[_orders(len(x))] @ y) >= abs(x @ y)))


@cache
def _orders(count: int) -> NDArray[np.uint8]:
    return np.fromiter(permutations(range(count)), np.dtype((np.uint8, count)))
