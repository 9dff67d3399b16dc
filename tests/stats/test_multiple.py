import numpy as np
import pytest
from statsmodels.stats.multitest import multipletests

from featherbench.stats.multiple import holm


@pytest.mark.parametrize("tests", [1, 2, 9, 36, 780])
def test_holm_matches_statsmodels(tests):
    p = (np.random.default_rng(tests).random(tests) ** 4).round(3)  # rounded, to make ties
    assert holm(p) == pytest.approx(multipletests(p, method="holm")[1])


def test_an_absent_test_does_not_count():
    assert holm([0.01, np.nan, 0.04]) == pytest.approx([0.02, np.nan, 0.04], nan_ok=True)
    assert len(holm([])) == 0
