"""What a checkpoint promises before it is tried, in points of ImageNet accuracy.

It only orders the queue. Probes and trials on the user's photos decide.
"""

import re
from collections import defaultdict
from functools import cache

import numpy as np
from numpy.typing import NDArray

from featherbench.core.study import split_cut
from featherbench.models.checkpoints import Counts, published

_NEIGHBOURS = 15
_USUAL_PIXELS = 224**2
# Tags of weights that learnt from more than ImageNet-1k's labels, and so transfer better.
_WIDER = re.compile(r"in(12|21|22)k|dinov[23]|lvd|clip|openai|webli|bamboo|dist|ssld|s[ws]?sl")
# Weights that only learnt to fill in patches or cut out masks, or that never saw ordinary photos.
_NOT_FOR_CLASSES = re.compile(r"\.(fcmae|mae|mim_\w+|sat\w+)$|sam[2v]|untrained")
_WIDER_POINTS, _NOT_FOR_CLASSES_POINTS = 1, -5


def prior_of(name: str, top1: float | None, counts: Counts) -> float:
    """Return the published score, or else that of the architecture, or of others of its size."""
    score = top1
    if score is None:
        score = _best_by_architecture().get(name.partition(".")[0]) or by_size(counts)
        if "_ft_" not in name and _NOT_FOR_CLASSES.search(name):
            return score + _NOT_FOR_CLASSES_POINTS
    return score + (_WIDER_POINTS if _WIDER.search(name) else 0)


def prior_by_name(name: str, top1: float | None) -> float:
    """Return the prior of a checkpoint in the catalogue. Of any other, return ``top1`` or 0."""
    listed = next((each for each in published() if each.model == split_cut(name)[0]), None)
    return prior_of(name, top1, listed.counts) if listed else top1 or 0


def by_size(counts: Counts) -> float:
    """Return the median score of the architectures that are nearest in parameters and GMACs."""
    sizes, scores = _scored_sizes()
    nearest = np.linalg.norm(sizes - _log_size(counts), axis=1).argsort(kind="stable")
    return float(np.median(scores[nearest[:_NEIGHBOURS]]))


@cache
def _best_by_architecture() -> dict[str, float]:
    best: dict[str, float] = defaultdict(float)
    for each in published():
        if each.top1:
            best[each.architecture] = max(best[each.architecture], each.top1)
    return dict(best)


@cache
def _scored_sizes() -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    best = _best_by_architecture()
    scored = {each.architecture: each for each in published() if each.architecture in best}
    sizes = [_log_size(each.counts) for each in scored.values()]
    return np.array(sizes), np.array([best[name] for name in scored])


def _log_size(counts: Counts) -> NDArray[np.float64]:
    # A user's model may have no weights or no products to count.
    return np.log(np.maximum([counts.params, counts.gmacs_at(_USUAL_PIXELS) * 1e9], 1))
