"""Exact bounds on a rate: its interval, and how many images or misses can show it."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import bdtr, betainc, betaincinv, gammaln, rel_entr, xlogy

Indices = NDArray[np.integer]
Reals = NDArray[np.float64]

# Beyond a hundred times the images, the model is what needs to change.
_GROWTH = np.geomspace(1, 100, 200)


def worth(units: Indices) -> float:
    """Return the share of an independent image that each image counts as.

    This assumes that a unit's images are all alike.
    """
    sizes = np.unique(units, return_counts=True)[1]
    return float(sizes.sum() / np.square(sizes).sum()) if len(units) else 1.0


def interval(hits: float, count: float) -> tuple[float, float]:
    """Return the 95% Clopper-Pearson interval, in percent."""
    low = betaincinv(hits, count - hits + 1, 0.025) if hits > 0 else 0
    high = betaincinv(hits + 1, count - hits, 0.975) if hits < count else 1
    return 100 * float(low), 100 * float(high)


def chance_of_at_most(hits: float, count: float, rate: float) -> float:
    """Return the binomial's lower tail, for counts that need not be whole."""
    return float(betainc(count - hits, hits + 1, 1 - rate)) if hits < count else 1.0


def fewest_images(rate: float, risk: float) -> float:
    """Return how many images it takes to show a rate if all of them are right.

    No number shows a rate of 1.
    """
    return math.ceil(math.log(risk) / math.log(rate) - 1e-9) if rate < 1 else math.inf


def growth_until(enough: Callable[[float], object], start: float = 1) -> float | None:
    """Return about the least factor on the number of images that is ``enough``, if any is."""
    factors = (max(1.02, start) * _GROWTH).tolist()
    if not enough(factors[-1]):
        return None
    return float(factors[bisect_left(factors, True, key=lambda times: bool(enough(times)))])


@cache
def misses_allowed(count: int, rate: float, risk: float, counted: bool = False) -> int:
    """Return how many of a class's images a threshold may leave out.

    It is -1 if even none is too many.

    The threshold is an order statistic, so the true recall falls short with a chance of at most
    ``risk``, whatever the scores are. With ``counted``, so does the recall that is counted on as
    many new images, which asks more, since that count has noise of its own.
    """
    misses = np.flatnonzero(bdtr(np.arange(count), count, 1 - rate) <= risk * (1 + 1e-9))
    if counted:
        # With old and new images in one order: the chance that just so many old ones lie under
        # the new one whose loss fails the count.
        lost = _too_many(count, rate)
        orders = _log_orders(misses, lost - 1) + _log_orders(count - misses, count - lost)
        misses = misses[np.cumsum(np.exp(orders - _log_orders(count, count))) <= risk]
    return int(misses.max(initial=-1))


def beyond_the_lowest(scores: Reals, count: int, rate: float, risk: float) -> float:
    """Return how far under the lowest sorted score a threshold must lie to have this risk.

    No image tells, so this takes their lowest quarter to thin out as an exponential tail does.
    """
    lowest = scores[: len(scores) // 4 + 2]
    scale = np.sum(lowest[-1] - lowest) / max(len(lowest) - 1, 1)
    return float(scale) * math.log(max(risk ** (-1 / _too_many(count, rate)) - 1, 1))


def _log_orders(old: Indices | int, new: int) -> Reals:
    return np.asarray(gammaln(old + new + 1) - gammaln(old + 1) - gammaln(new + 1))


def _too_many(count: int, rate: float) -> int:
    return math.floor(count * (1 - rate) + 1e-9) + 1


def passes(
    right: NDArray[np.floating], wrong: NDArray[np.floating], count: float, rate: float, risk: float
) -> NDArray[np.bool_]:
    """Say which cuts of a ranking of ``count`` answers show that those above have this rate.

    This is Wald's sequential test, run down the ranking. By Ville's inequality the chance that any
    cut passes wrongly is at most ``risk``, so every cut may be tried and the loosest one kept.
    """
    if count + 1e-9 < fewest_images(rate, risk):
        return np.zeros(len(right), dtype=bool)
    bar = -math.log(risk)
    # The test is sharpest against the least rate that all the answers together could show.
    better = 1.0
    if count * divergence(better, rate) > bar:
        better = brentq(lambda other: count * divergence(other, rate) - bar, rate, 1)
    evidence = xlogy(right, better / rate) + xlogy(wrong, (1 - better) / (1 - rate))
    return np.greater_equal(evidence, bar - 1e-9)


def divergence(seen: Reals | float, rate: float) -> Reals:
    """Return the evidence that each image gives against ``rate``, when the rate is ``seen``."""
    return np.asarray(rel_entr(seen, rate) + rel_entr(1 - seen, 1 - rate))
