import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from featherbench.stats.frontier import on_frontier, on_frontiers

# So few values that ties and duplicates are the rule.
VALUES = st.sampled_from([0.0, 1.0, 2.0, 3.0, -1.5, np.nan])
SHAPES = st.tuples(st.integers(1, 3), st.integers(0, 12), st.integers(2, 4))
RESAMPLES = arrays(float, SHAPES, elements=VALUES, fill=st.nothing())


def brute_force(rows):
    def beats(x, y):
        return x != y and x[0] >= y[0] and all(i <= j for i, j in zip(x[1:], y[1:], strict=True))

    rows = rows.tolist()
    complete = [row for row in rows if not np.isnan(row).any()]
    return [row in complete and not any(beats(other, row) for other in complete) for row in rows]


@given(RESAMPLES)
def test_frontiers_match_brute_force(resamples):
    expected = [brute_force(rows) for rows in resamples]
    assert [on_frontier(rows[:, 0], rows[:, 1:]).tolist() for rows in resamples] == expected
    assert on_frontiers(resamples[..., 0], resamples[..., 1:]).tolist() == expected


def test_duplicates_stay_and_a_tie_in_one_respect_loses():
    scores, costs = [80, 80, 80, 70, 60, 99], [2, 2, 3, 2, 1, None]
    assert on_frontier(scores, costs).tolist() == [True, True, False, False, True, False]


def test_fixed_costs_serve_every_resample():
    assert on_frontiers([[1, 2], [2, 1]], [[[1], [2]]]).tolist() == [[True, True], [True, False]]
    with pytest.raises(ValueError, match="expected"):
        on_frontiers([[1, 2], [2, 1]], [[1, 2], [1, 2]])
