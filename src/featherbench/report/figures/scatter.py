"""Test score against a cost, with frontiers, and against release year."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from featherbench.analysis.results import EAGER, Frontier, Summary
from featherbench.profiling.resources import resource
from featherbench.report.figures.labels import Floats, place_labels
from featherbench.report.figures.style import (
    FAINT,
    INK,
    LABEL_PT,
    Chart,
    panels,
    text_width_pt,
    wrapped,
)
from featherbench.report.findings import Findings, Group
from featherbench.report.wording import amount, capital, listing, rho, share

_MARKERS = {EAGER: "o", "onnx": "s", "onnx_int8": "^"}
_Limits = tuple[float, float]


@dataclass(frozen=True)
class _Dot:
    label: str
    x: float
    score: Summary
    colour: str
    filled: bool = True
    marker: str = "o"


@dataclass(frozen=True)
class _Panel:
    dots: list[_Dot]
    x_title: str
    log: bool = False

    def scaled(self, x: Floats) -> Floats:
        return np.log10(x) if self.log else x

    @property
    def x_limits(self) -> _Limits:
        low, high = _padded(self.scaled(np.array([dot.x for dot in self.dots])), least=0.2)
        return (10**low, 10**high) if self.log else (low, high)

    @property
    def y_limits(self) -> _Limits:
        ends = [d.score.mean + side * (d.score.sd or 0) for d in self.dots for side in (-1, 1)]
        return _padded(np.array(ends), least=1.0)

    def points_pt(self, size: _Limits) -> Floats:
        x = self.scaled(np.array([dot.x for dot in self.dots]))
        y = [dot.score.mean for dot in self.dots]
        across = np.interp(x, self.scaled(np.array(self.x_limits)), (0, size[0]))
        return np.stack([across, np.interp(y, self.y_limits, (0, size[1]))], axis=1)

    @property
    def label_sizes_pt(self) -> Floats:
        return np.array([(text_width_pt(dot.label), LABEL_PT + 1) for dot in self.dots])


def frontier_charts(
    findings: Findings, colours: dict[str, str], *, across_runtimes: bool
) -> list[Chart]:
    return [
        _frontier_chart(findings, group, frontiers, colours)
        for group in findings.contests
        if (frontiers := findings.drawable(group, across_runtimes=across_runtimes))
    ]


def _frontier_chart(
    findings: Findings, group: Group, frontiers: list[Frontier], colours: dict[str, str]
) -> Chart:
    across = frontiers[0].runtimes != [EAGER]
    title = f"{capital(findings.score_name)} against cost{', across runtimes' * across}: {group}"
    key = (
        "Up and to the left is better. Filled points are on the frontier. In brackets: the share "
        f"of resamples that put a model there, unless none did. {findings.spread_note}"
    )
    content = [_frontier_panel(frontier, colours) for frontier in frontiers]
    figure, axes = _draw(content, title, key, f"Test {findings.score_name} (%)")
    for panel, ax in zip(content, axes, strict=True):
        steps = sorted((dot.x, dot.score.mean) for dot in panel.dots if dot.filled)
        steps.append((panel.x_limits[1], steps[-1][1]))
        ax.step(*zip(*steps, strict=True), where="post", color="#b5b5b5", lw=1.4, zorder=1)
    absent = [
        f"{resource(f.resources[0]).label} ({listing(p.label for p in f.unmeasured)})"
        if f.points
        else resource(f.resources[0]).label
        for f in findings.frontiers(group, across_runtimes=across)
        if len(f.resources) == 1 and (f.unmeasured or not f.points)
    ]
    caption = f"Left out as not measured: {'; '.join(absent)}." if absent else ""
    name = f"frontiers{'_runtimes' * across}-{group.dataset}-{group.schedule}"
    return Chart(name, title, caption, figure)


def _frontier_panel(frontier: Frontier, colours: dict[str, str]) -> _Panel:
    dots = [
        _Dot(
            f"{point.label} [{share(point.support)}]" if point.support else point.label,
            point.costs[0],
            point.score,
            colours[point.model],
            point.on_frontier,
            _MARKERS.get(point.runtime, "o"),
        )
        for point in frontier.points
    ]
    log = all(dot.x > 0 for dot in dots)
    return _Panel(dots, resource(frontier.resources[0]).heading + ", log scale" * log, log)


def year_chart(findings: Findings, colours: dict[str, str]) -> Chart:
    title = f"{capital(findings.score_name)} against release year"
    found = {(row.y, row.schedule): row for row in findings.correlations("year_score")}
    content = {}
    for group, rows in findings.ranked.items():
        dots = [
            _Dot(row.model, year, row.test.of(findings.results.score), colours[row.model])
            for row in rows
            if (year := findings.years.get(row.model))
        ]
        if len({dot.x for dot in dots}) > 1:
            content[group] = _Panel(dots, "Release year")
    if not content:
        return Chart("release_year", title, "it takes models of two known release years")
    y_title = f"Test {findings.score_name} (%)"
    figure, axes = _draw(list(content.values()), title, findings.spread_note, y_title)
    for (group, panel), ax in zip(content.items(), axes, strict=True):
        ax.set_xticks(sorted({int(dot.x) for dot in panel.dots}))
        trend = f" (ρ {rho(found[group])})" if group in found else ""
        ax.set_title(wrapped(f"{group}{trend}", ax.bbox.width * 72 / figure.dpi, 10))
    return Chart("release_year", title, "ρ is Spearman's rank correlation.", figure)


def _padded(values: Floats, least: float) -> _Limits:
    middle, reach = (values.max() + values.min()) / 2, 0.6 * max(np.ptp(values), least)
    return float(middle - reach), float(middle + reach)


def _fit(content: list[_Panel]) -> tuple[_Limits, list[Floats]]:
    """A panel size that leaves the labels room, and their centres in each panel."""
    ink_pt2 = max(panel.label_sizes_pt.prod(axis=1).sum() for panel in content)
    width = max(310.0, (14 * ink_pt2) ** 0.5)
    while True:
        size = (width, 0.68 * width)
        placed = [place_labels(p.points_pt(size), p.label_sizes_pt, size) for p in content]
        if all(centres is not None for centres in placed):
            return size, [centres for centres in placed if centres is not None]
        width *= 1.25


def _draw(
    content: list[_Panel], title: str, key: str, y_title: str
) -> tuple[Figure, Sequence[Axes]]:
    size, placed = _fit(content)
    figure, axes = panels(len(content), size, title, key, columns=2 if size[0] < 420 else 1)
    for panel, centres, ax in zip(content, placed, axes, strict=True):
        if panel.log:
            ax.set_xscale("log")
            ax.xaxis.set_minor_locator(NullLocator())
            ticks = _log_ticks(*panel.x_limits)
            ax.set_xticks(ticks, [EngFormatter()(x) if x >= 1e4 else amount(x) for x in ticks])
        low, high = panel.y_limits
        ax.set_yticks(
            [y for y in MaxNLocator(5).tick_values(low, high) if low <= y <= min(high, 100)]
        )
        ax.set(xlim=panel.x_limits, ylim=(low, high), ylabel=y_title)
        ax.set_xlabel(wrapped(panel.x_title, size[0]))
        for dot in panel.dots:
            _mark(ax, dot)
        _label(ax, panel, centres, size)
    return figure, axes


def _mark(ax: Axes, dot: _Dot) -> None:
    mean, sd = dot.score.mean, dot.score.sd
    if sd:
        ax.plot([dot.x, dot.x], [mean - sd, mean + sd], color=dot.colour, lw=1, alpha=0.6)
    face = dot.colour if dot.filled else "white"
    ax.plot(dot.x, mean, dot.marker, ms=6.5, mew=1.5, mec=dot.colour, mfc=face, zorder=4)


def _label(ax: Axes, panel: _Panel, centres: Floats, size: _Limits) -> None:
    places = zip(panel.dots, panel.points_pt(size), centres, panel.label_sizes_pt, strict=True)
    for dot, point, centre, extent in places:
        nearest = point.clip(centre - extent / 2, centre + extent / 2)
        leader = np.stack([point, nearest]) / size
        ax.plot(*leader.T, transform=ax.transAxes, color=FAINT, lw=0.5, zorder=2)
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
