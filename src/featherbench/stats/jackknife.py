"""Each example's part in a score that averages over classes.

Macro F1 and balanced accuracy are not means over examples. Their jackknife pseudo-values are, to
first order, so the t-interval for accuracy applies to those unchanged.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from featherbench.core.study import Score

# In smaller classes the approximation names false winners too often.
FEWEST_IN_A_CLASS = 15


def pseudo_values(
    labels: NDArray[np.integer], predicted: NDArray[np.integer], score: Score
) -> NDArray[Any]:
    """One value for each example, whose mean is the score as a share.

    Those of top-1 are 0 or 1. The other scores need three examples in each class that occurs.
    """
    right = labels == predicted
    if score == "top1":
        return right.astype(float)
    size = int(max(labels.max(), predicted.max())) + 1
    hits = np.bincount(labels[right], minlength=size)
    actual = np.bincount(labels, minlength=size)
    if score == "balanced_accuracy":
        present = actual > 0
        by_class = hits / np.maximum(actual, 1)
        fall = by_class[labels] - (hits[labels] - right) / (actual[labels] - 1)
    else:
        both = actual + np.bincount(predicted, minlength=size)
        present = both > 0
        by_class = 2 * hits / np.maximum(both, 1)
        # Leaving out a right answer touches one class, and a wrong one two.
        without_right = by_class - 2 * (hits - 1) / np.maximum(both - 2, 1)
        without_wrong = by_class - 2 * hits / np.maximum(both - 1, 1)
        fall = np.where(
            right, without_right[labels], without_wrong[labels] + without_wrong[predicted]
        )
    return by_class[present].mean() + (len(labels) - 1) * (fall - fall.mean()) / present.sum()
