import numpy as np
import pytest
from scipy.stats import spearmanr

from featherbench.stats.correlation import spearman


def test_spearman_matches_scipy_on_the_complete_pairs():
    x, y = [1, 2, 2, 4, np.nan, 6, 7], [3, 1, 4, 4, 5, 9, np.nan]
    expected = spearmanr(x, y, nan_policy="omit")
    assert spearman(x, y) == pytest.approx((expected.statistic, expected.pvalue, 5))


@pytest.mark.parametrize(
    ("x", "y", "n"),
    [
        ([], [], 0),
        ([1, 2], [2, 1], 2),
        ([1, 2, None], [1, 2, 3], 2),
        ([5, 5, 5], [1, 2, 3], 3),
        ([1, 2, 3], [5, 5, 5], 3),
    ],
)
def test_a_constant_column_or_too_few_pairs_is_not_defined(x, y, n):
    assert spearman(x, y) == (None, None, n)
