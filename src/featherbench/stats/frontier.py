"""Pareto frontiers: a higher score is better, and so is each lower cost.

A model is on the frontier when no other is at least as good in every way and better in one, so
exact duplicates stand or fall together. A model with a NaN is off it, and beats no other.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def on_frontier(scores: ArrayLike, costs: ArrayLike) -> NDArray[np.bool_]:
    """Say which of n models are on the frontier.

    The arguments are ``scores[n]``, and ``costs[n]`` or ``[n, k]``.
    """
    losses = np.column_stack([-np.asarray(scores, dtype=float), np.asarray(costs, dtype=float)])
    member = np.zeros(len(losses), dtype=bool)
    # In this order no row is beaten by a later one, so the first that is left is on the frontier.
    left = np.lexsort(losses.T)
    left = left[~np.isnan(losses[left]).any(axis=1)]
    while len(left):
        rest = losses[left]
        member[left[(rest == rest[0]).all(axis=1)]] = True
        left = left[(rest < rest[0]).any(axis=1)]
    return member


def on_frontiers(scores: ArrayLike, costs: ArrayLike) -> NDArray[np.bool_]:
    """Apply ``on_frontier`` to r resamples at once: ``scores[r, n]`` and ``costs[r, n, k]``.

    Costs that are the same in every resample may be given as ``[1, n, k]``. Returns ``[r, n]``.
    """
    score, cost = np.asarray(scores, dtype=float), np.asarray(costs, dtype=float)
    if score.ndim != 2 or cost.ndim != 3:
        raise ValueError(f"expected [r, n] and [r, n, k], not {score.shape} and {cost.shape}")
    member = ~np.isnan(score) & ~np.isnan(cost).any(axis=2)
    for rival in range(score.shape[1]):
        its_score, its_cost = score[:, [rival]], cost[:, [rival]]
        no_worse = (its_score >= score) & (its_cost <= cost).all(axis=2)
        better = (its_score > score) | (its_cost < cost).any(axis=2)
        member &= ~(no_worse & better)
    return member
