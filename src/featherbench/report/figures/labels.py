"""Where to put the labels of a scatter plot so that none covers another, or a point."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_GRID_PT = 3.0
_MARKER_PT = 5.0
_GAP_PT = 1.5
_NEAR_PT = 45.0


def place_labels(
    points: Floats, sizes: Floats, area: tuple[float, float], lines: Floats
) -> Floats | None:
    """The centre of each label, or ``None`` when they cannot all fit in the area.

    ``points`` and ``sizes`` are ``[n, 2]``, and ``lines`` holds the two ends of level or upright
    lines, ``[m, 2, 2]``. All are in typographic points, from the area's lower left corner. A label
    never covers a label or a point. Where it can, it also keeps off lines and others' leaders.
    """
    grid = np.meshgrid(*(np.arange(0, side, _GRID_PT) for side in area))
    spots = np.stack([axis.ravel() for axis in grid], axis=1)
    boxes, halves = points, np.full_like(points, _MARKER_PT)
    leaders = np.empty((0, 2))
    centres = np.zeros_like(points)
    crowding = np.exp(-np.linalg.norm(points[:, None] - points, axis=2) / 30).sum(axis=1)
    for index in np.argsort(-crowding, kind="stable"):
        point, half = points[index], sizes[index] / 2 + _GAP_PT
        free = _nearest_free(spots, point, half, area, boxes, halves)
        if not len(free):
            return None
        ends = point.clip(free - half, free + half)
        along = point + (ends - point)[:, None] * np.linspace(0.2, 0.9, 5)[:, None]
        others = np.arange(len(boxes)) != index
        crossings = _overlaps(along.reshape(-1, 2), 0, boxes[others], halves[others])
        cost = (
            _distance(free, point, half)
            + 6 * _overlaps(free, half, np.delete(points, index, axis=0), np.array([[10.0, 8.0]]))
            + 7 * _overlaps(free, half, lines.mean(axis=1), np.ptp(lines, axis=1) / 2)
            + 50 * (_overlaps(free, half, leaders, np.zeros((1, 2))) > 0)
            + 50 * crossings.reshape(len(free), -1).any(axis=1)
        )
        best = np.argmin(cost)
        centres[index] = free[best]
        boxes, halves = np.vstack([boxes, free[best]]), np.vstack([halves, half])
        leaders = np.vstack([leaders, along[best]])
    return centres


def _distance(centres: Floats, point: Floats, half: Floats) -> Floats:
    """From a point to a label's edge, with a slight liking for a label beside it."""
    offset = abs(centres - point)
    return np.hypot(*(offset - half).clip(0).T) + offset @ (0.03, 0.2)


def _overlaps(centres: Floats, half: Floats | float, boxes: Floats, halves: Floats) -> Floats:
    """How many of the boxes a box at each of the centres would overlap."""
    reach = halves + half
    across, up = (abs(centres[:, None, axis] - boxes[:, axis]) < reach[:, axis] for axis in (0, 1))
    return (across & up).sum(axis=1)


def _nearest_free(
    spots: Floats,
    point: Floats,
    half: Floats,
    area: tuple[float, float],
    boxes: Floats,
    halves: Floats,
) -> Floats:
    inside = spots[((spots >= half) & (spots <= area - half)).all(axis=1)]
    near = inside[_distance(inside, point, half) < _NEAR_PT]
    for centres in (near, inside):
        if len(free := centres[_overlaps(centres, half, boxes, halves) == 0]):
            break
    return free


def spread_apart(wanted: Floats, gap: float, low: float, high: float) -> Floats:
    """Move positions on a line to at least ``gap`` apart, in order, between two ends."""
    order = np.argsort(wanted, kind="stable")
    steps = gap * np.arange(len(wanted))
    lifted = np.maximum.accumulate(np.maximum(wanted[order], low) - steps)
    placed = np.empty(len(wanted))
    placed[order] = np.minimum(lifted, high - steps[-1]) + steps
    return placed
