from itertools import combinations

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from featherbench.report.figures.scatter import place_labels, spread_apart

AREA = (300.0, 200.0)
NO_LINES = np.empty((0, 2, 2))


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 200)), min_size=1, max_size=10))
def test_labels_stay_inside_and_cover_no_label_or_point(places):
    points = np.array(places, dtype=float)
    size = np.array([70.0, 9.0])
    centres = place_labels(points, np.tile(size, (len(points), 1)), AREA, NO_LINES)
    assert (centres - size / 2 >= 0).all()
    assert (centres + size / 2 <= AREA).all()
    for a, b in combinations(centres, 2):
        assert (abs(a - b) >= size).any()
    for centre in centres:
        assert (abs(points - centre) > size / 2).any(axis=1).all()


def test_labels_that_cannot_fit_are_refused():
    points, sizes = np.full((30, 2), 100.0), np.tile([250.0, 9.0], (30, 1))
    assert place_labels(points, sizes, AREA, NO_LINES) is None


@given(st.lists(st.floats(1, 10), min_size=1, max_size=10))
def test_spreading_keeps_order_gap_and_ends(wanted):
    placed = spread_apart(np.array(wanted), gap=1, low=1, high=10)
    in_order = placed[np.argsort(wanted, kind="stable")]
    assert (np.diff(in_order) > 1 - 1e-9).all()
    assert 1 - 1e-9 < in_order[0] <= in_order[-1] < 10 + 1e-9
