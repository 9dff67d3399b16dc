"""Panels of labelled points, sized so that every label has room."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator
from numpy.typing import NDArray

from featherbench.analysis.results import Summary
from featherbench.report.figures.style import (
    INK,
    LABEL_PT,
    panels,
    percent_ticks,
    text_width_pt,
    wrapped,
)
from featherbench.report.wording import amount

Floats = NDArray[np.float64]

_GRID_PT = 3.0
_MARKER_PT = 5.0
_GAP_PT = 1.5
_NEAR_PT = 45.0


def place_labels(
    points: Floats, sizes: Floats, area: tuple[float, float], lines: Floats
) -> Floats | None:
    """Return the centre of each label, or ``None`` when they cannot all fit in the area.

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
    """Return the distance from a point to a label's edge, slightly favouring a label beside it."""
    offset = abs(centres - point)
    return np.hypot(*(offset - half).clip(0).T) + offset @ (0.03, 0.2)


def _overlaps(centres: Floats, half: Floats | float, boxes: Floats, halves: Floats) -> Floats:
    """Count the boxes that a box at each of the centres would overlap."""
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


_Limits = tuple[float, float]


@dataclass(frozen=True)
class Dot:
    label: str
    x: float
    score: Summary
    colour: str
    filled: bool = True
    marker: str = "o"

    @property
    def bar(self) -> tuple[_Limits, _Limits]:
        mean, sd = self.score.mean, self.score.sd or 0
        return (self.x, mean - sd), (self.x, mean + sd)


@dataclass(frozen=True)
class Panel:
    dots: list[Dot]
    x_title: str
    log: bool = False
    frontier: bool = False
    also_x: tuple[float, ...] = ()

    def scaled(self, x: Floats) -> Floats:
        return np.log10(x) if self.log else x

    @property
    def x_limits(self) -> _Limits:
        shown = np.array([*(dot.x for dot in self.dots), *self.also_x])
        low, high = _padded(self.scaled(shown), least=0.2)
        return (10**low, 10**high) if self.log else (low, high)

    @property
    def y_limits(self) -> _Limits:
        ends = [score for dot in self.dots for _, score in dot.bar]
        return _padded(np.array(ends), least=1.0)

    @property
    def staircase(self) -> list[_Limits]:
        """The corners of the best score that each cost can buy."""
        best = sorted((dot.x, dot.score.mean) for dot in self.dots if dot.filled and self.frontier)
        ends = [*(x for x, _ in best[1:]), self.x_limits[1]]
        return [(at, y) for (x, y), end in zip(best, ends, strict=False) for at in (x, end)]

    def in_pt(self, places: list[_Limits], size: _Limits) -> Floats:
        x, y = np.reshape(places, (-1, 2)).T
        across = np.interp(self.scaled(x), self.scaled(np.array(self.x_limits)), (0, size[0]))
        return np.stack([across, np.interp(y, self.y_limits, (0, size[1]))], axis=1)

    def points_pt(self, size: _Limits) -> Floats:
        return self.in_pt([(dot.x, dot.score.mean) for dot in self.dots], size)

    def lines_pt(self, size: _Limits) -> Floats:
        lines = [*pairwise(self.staircase), *(dot.bar for dot in self.dots)]
        return self.in_pt([end for line in lines for end in line], size).reshape(-1, 2, 2)

    @property
    def label_sizes_pt(self) -> Floats:
        return np.array([(text_width_pt(dot.label), LABEL_PT + 1) for dot in self.dots])


def _padded(values: Floats, least: float) -> _Limits:
    middle, reach = (values.max() + values.min()) / 2, 0.62 * max(np.ptp(values), least)
    return float(middle - reach), float(middle + reach)


def _fit(content: list[Panel]) -> tuple[_Limits, list[Floats]]:
    """Return a panel size that leaves the labels room, and their centres in each panel."""
    ink_pt2 = max(panel.label_sizes_pt.prod(axis=1).sum() for panel in content)
    width = max(310.0, (17 * ink_pt2) ** 0.5)
    while True:
        size = (width, 0.68 * width)
        placed = [
            place_labels(p.points_pt(size), p.label_sizes_pt, size, p.lines_pt(size))
            for p in content
        ]
        if all(centres is not None for centres in placed):
            return size, [centres for centres in placed if centres is not None]
        width *= 1.25


def draw_panels(
    content: list[Panel], title: str, key: str, y_title: str
) -> tuple[Figure, Sequence[Axes]]:
    size, placed = _fit(content)
    figure, axes = panels(len(content), size, title, key, columns=2 if size[0] < 420 else 1)
    for panel, centres, ax in zip(content, placed, axes, strict=True):
        if panel.log:
            ax.set_xscale("log")
            ax.xaxis.set_minor_locator(NullLocator())
            ticks = _log_ticks(*panel.x_limits)
            ax.set_xticks(ticks, [EngFormatter()(x) if x >= 1e4 else amount(x) for x in ticks])
        ax.set_yticks(percent_ticks(*panel.y_limits))
        ax.set(xlim=panel.x_limits, ylim=panel.y_limits, ylabel=y_title)
        ax.set_xlabel(wrapped(panel.x_title, size[0]))
        ax.plot(*np.transpose(panel.staircase), color="#b5b5b5", lw=1.4, zorder=1)
        for dot in panel.dots:
            _mark(ax, dot)
        _label(ax, panel, centres, size)
    return figure, axes


def _mark(ax: Axes, dot: Dot) -> None:
    if dot.score.sd:
        ax.plot(*np.transpose(dot.bar), color=dot.colour, lw=1, alpha=0.6)
    face = dot.colour if dot.filled else "white"
    ax.plot(dot.x, dot.score.mean, dot.marker, ms=6.5, mew=1.5, mec=dot.colour, mfc=face, zorder=4)


def _label(ax: Axes, panel: Panel, centres: Floats, size: _Limits) -> None:
    places = zip(panel.dots, panel.points_pt(size), centres, panel.label_sizes_pt, strict=True)
    for dot, point, centre, extent in places:
        if not dot.label:
            continue
        nearest = point.clip(centre - extent / 2, centre + extent / 2)
        leader = np.stack([point, nearest]) / size
        ax.plot(*leader.T, transform=ax.transAxes, color=dot.colour, lw=0.7, zorder=3.5)
        x, y = centre / size
        ax.text(
            x,
            y,
            dot.label,
            transform=ax.transAxes,
            size=LABEL_PT,
            ha="center",
            va="center",
            color=INK if dot.filled else "#5c5c5c",
            bbox={"color": "white", "alpha": 0.8, "pad": 0, "lw": 0},
        )


def _log_ticks(low: float, high: float) -> list[float]:
    decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    choices = [np.outer(decades, steps).ravel() for steps in ([1], [1, 3], [1, 2, 5])]
    for choice in [*choices, MaxNLocator(4).tick_values(low, high)]:
        ticks = [float(tick) for tick in choice if low <= tick <= high]
        if len(ticks) >= 3:
            break
    return ticks
