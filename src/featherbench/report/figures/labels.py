"""Where to put the labels of a scatter plot so that none covers another, or a point."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_GRID_PT = 3.0
_MARKER_PT = 5.0
_GAP_PT = 1.5


def place_labels(points: Floats, sizes: Floats, area: tuple[float, float]) -> Floats | None:
    """The centre of each label, or ``None`` when they cannot all fit in the area.

    ``points`` and ``sizes`` are ``[n, 2]``; everything is in typographic points, measured from
    the area's lower left corner. Each label takes the free place nearest to its own point, and
    avoids places where it would seem to name another.
    """
    grid = np.meshgrid(*(np.arange(0, side, _GRID_PT) for side in area))
    spots = np.stack([axis.ravel() for axis in grid], axis=1)
    taken = [(point, np.full(2, _MARKER_PT)) for point in points]
    centres = np.zeros_like(points)
    apart = np.linalg.norm(points[:, None] - points, axis=2)
    crowding = np.exp(-apart / 30).sum(axis=1)
    for index in np.argsort(-crowding, kind="stable"):
        half = sizes[index] / 2 + _GAP_PT
        x, y = spots[((spots >= half) & (spots <= area - half)).all(axis=1)].T.copy()
        free = np.ones(len(x), dtype=bool)
        for (left, up), (wide, high) in taken:
            free &= (abs(x - left) >= half[0] + wide) | (abs(y - up) >= half[1] + high)
        if not free.any():
            return None
        x, y = x[free], y[free]
        across, along = abs(x - points[index, 0]), abs(y - points[index, 1])
        cost = np.hypot((across - half[0]).clip(0), (along - half[1]).clip(0))
        cost += 0.2 * along + 0.03 * across
        for left, up in np.delete(points, index, axis=0):
            cost += 6 * ((abs(x - left) < half[0] + 10) & (abs(y - up) < half[1] + 8))
        best = np.argmin(cost)
        centres[index] = x[best], y[best]
        taken.append((centres[index], half))
    return centres


def spread_apart(wanted: Floats, gap: float, low: float, high: float) -> Floats:
    """Move positions on a line to at least ``gap`` apart, in order, between two ends."""
    order = np.argsort(wanted, kind="stable")
    steps = gap * np.arange(len(wanted))
    lifted = np.maximum.accumulate(np.maximum(wanted[order], low) - steps)
    placed = np.empty(len(wanted))
    placed[order] = np.minimum(lifted, high - steps[-1]) + steps
    return placed
