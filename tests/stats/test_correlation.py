import numpy as np
import pytest
from scipy.stats import permutation_test, spearmanr

from featherbench.stats.correlation import spearman


def test_spearman_matches_scipy_on_the_complete_pairs():
    x, y = [1, 2, 2, 4, np.nan, 6, 7], [3, 1, 4, 4, 5, 9, np.nan]
    x, y = [*x, 8, 9, 10, 11, 12], [*y, 2, 6, 5, 3, 5]
    expected = spearmanr(x, y, nan_policy="omit")
    assert spearman(x, y) == pytest.approx((expected.statistic, expected.pvalue, 10))


@pytest.mark.parametrize(
    ("x", "y"),
    [([1, 2, 3], [4, 5, 6]), ([1, 2, 2, 4, 6], [3, 1, 4, 4, 9]), (range(6), [9, 7, 8, 2, 3, 1])],
)
def test_a_few_pairs_get_the_p_of_scipys_exact_permutation_test(x, y):
    def strength(order):
        return abs(spearmanr(order, y).statistic)

    exact = permutation_test([x], strength, permutation_type="pairings", alternative="greater")
    assert spearman(x, y)[:2] == pytest.approx((spearmanr(x, y).statistic, exact.pvalue))


def test_two_orders_of_nine_are_perfect():
    assert spearman(range(9), range(9)).p == pytest.approx(2 / 362_880)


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
