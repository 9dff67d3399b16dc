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


def unseen_variance(labels: Indices, predicted: Indices, score: Score, units: Indices) -> float:
    """What a difference's variance would gain if the models disagreed on ``UNSEEN`` more units.

    Two models often agree on all of a small class by chance, which would pass for certainty just
    where an answer weighs most. So those are the units taken. ``predicted`` has all the runs.
    """
    if score == "top1":
        return UNSEEN / float(units.max() + 1) ** 2
    count = int(max(labels.max(), predicted.max())) + 1
    sizes = np.bincount(np.unique(units * count + labels) % count, minlength=count)
    steps = 1 / np.maximum(sizes, 1)  # how far one unit moves its class's recall
    if score == "macro_f1":
        actual = np.bincount(labels, minlength=count)
        hits = np.bincount(labels, (predicted == labels).mean(axis=0), minlength=count)
        named = np.bincount(predicted.ravel(), minlength=count) / len(predicted)
        mentions = np.maximum(actual + named, 1)
        steps = steps * actual * (2 - 2 * hits / mentions) / mentions
    largest = np.sort(np.repeat(steps, np.minimum(sizes, UNSEEN)))[-UNSEEN:]
    return float(largest @ largest) / int(np.count_nonzero(sizes)) ** 2
