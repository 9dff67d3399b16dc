"""Correction for many comparisons."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def holm(p: ArrayLike) -> NDArray[np.float64]:
    """Holm-adjusted p-values, in the order given. A NaN stays NaN and counts as no test."""
    raw = np.asarray(p, dtype=np.float64)
    tests = np.count_nonzero(~np.isnan(raw))
    order = np.argsort(raw)[:tests]
    adjusted = np.full_like(raw, np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(raw[order] * np.arange(tests, 0, -1)))
    return adjusted
