import numpy as np
import pytest
from scipy.stats import norm, studentized_range
from statsmodels.stats.multitest import multipletests

from featherbench.stats.paired import against_the_best, holm


@pytest.mark.parametrize("tests", [1, 2, 9, 36, 780])
def test_holm_matches_statsmodels(tests):
    p = (np.random.default_rng(tests).random(tests) ** 4).round(3)  # rounded, to make ties
    assert holm(p) == pytest.approx(multipletests(p, method="holm")[1])


def test_an_absent_test_does_not_count():
    assert holm([0.01, np.nan, 0.04]) == pytest.approx([0.02, np.nan, 0.04], nan_ok=True)
    assert len(holm([])) == 0


@pytest.mark.parametrize(
    "z", [[2.5], [0.3, 4.5, 2.9], [3.4, 3.39, 1, 2, 0, 0.5, 2.2, 5], [3.7] * 29]
)
def test_the_best_is_set_against_the_range_of_the_models_that_are_left(z):
    order = np.argsort(z)[::-1]
    steps = [
        studentized_range.sf(2**0.5 * z[index], len(z) + 1 - rank, np.inf)
        for rank, index in enumerate(order)
    ]
    found = against_the_best(2 * norm.sf(z))
    assert found[order] == pytest.approx(np.maximum.accumulate(steps), rel=1e-4)


def test_a_tiny_p_is_multiplied_by_the_number_of_pairs():
    assert against_the_best([1e-40, 0, 1, 1]) == pytest.approx([6e-40, 0, 1, 1], rel=1e-3, abs=0)
