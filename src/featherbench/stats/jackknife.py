"""Each example's part in a score that averages over classes.

Macro F1 and balanced accuracy are not means over examples. Their jackknife pseudo-values are, to
first order, so the t-interval for accuracy applies to those unchanged.
"""

import numpy as np
from numpy.typing import NDArray

from featherbench.core.study import Score

Indices = NDArray[np.integer]

# What none of n examples shows can still be as common as 3 in n.
UNSEEN = 3


def pseudo_values(
    labels: Indices, predicted: Indices, score: Score, units: Indices
) -> NDArray[np.float64]:
    """One value for each example, whose mean is the score as a share. Top-1's are 0 or 1.

    Each unit is left out whole, and a class that only it holds then leaves the average.
    """
    right = labels == predicted
    if score == "top1":
        return right.astype(float)
    # A class scores its hits over its mentions: as a label and, for F1, as an answer too.
    named = [labels, predicted] if score == "macro_f1" else [labels]
    classes, hits = np.concatenate(named), np.tile(right, len(named))
    class_hits, mentions = np.bincount(classes, hits), np.bincount(classes)
    by_class, present = class_hits / np.maximum(mentions, 1), np.count_nonzero(mentions)

    keys = np.tile(units, len(named)) * len(mentions) + classes
    cells, cell_of = np.unique(keys, return_inverse=True)
    unit, own = np.divmod(cells, len(mentions))
    left = mentions[own] - np.bincount(cell_of)
    fall = by_class[own] - (class_hits[own] - np.bincount(cell_of, hits)) / np.maximum(left, 1)
    remaining = np.maximum(present - np.bincount(unit, left == 0), 1)
    without = (by_class.sum() - np.bincount(unit, fall)) / remaining

    whole, sizes = by_class.sum() / present, np.bincount(units)
    parts = ((whole - without) * (len(labels) - sizes) / sizes)[units]
    return whole + parts - parts.mean()


def unseen_variance(labels: Indices, score: Score, units: Indices) -> float:
    """What a difference's variance would gain if the models disagreed on ``UNSEEN`` more units.

    Two models often agree on all of a small class by chance, which would pass for certainty just
    where an answer weighs most. So the units are taken from the smallest classes.
    """
    if score == "top1":
        return UNSEEN / float(units.max() + 1) ** 2
    count = int(labels.max()) + 1
    sizes = np.bincount(np.unique(units * count + labels) % count)
    sizes = np.sort(sizes[sizes > 0])
    return float((1 / (len(sizes) * np.repeat(sizes, sizes)[:UNSEEN]) ** 2).sum())
