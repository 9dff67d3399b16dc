"""Figures of the whole study: trade-offs, paired differences, rank shifts and learning curves."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from featherbench.analysis.results import Difference, Frontier, LatencyRanks
from featherbench.core.resources import EAGER, resource
from featherbench.report.figures.scatter import Dot, Panel, draw_panels, spread_apart
from featherbench.report.figures.style import (
    FAINT,
    INK,
    LABEL_PT,
    MARKERS,
    Chart,
    panels,
    percent_ticks,
    wrapped,
)
from featherbench.report.plot_data import Curve
from featherbench.report.results import (
    NEWER_MOBILENET,
    OLDER_MOBILENET,
    Group,
    StudyResults,
    members,
)
from featherbench.report.wording import amount, capital, interval, listing, rho


def frontier_charts(
    study: StudyResults, colours: dict[str, str], *, across_runtimes: bool
) -> list[Chart]:
    return [
        _frontier_chart(study, group, frontiers, colours)
        for group in study.comparable
        if (frontiers := study.drawable(group, across_runtimes=across_runtimes))
    ]


def _frontier_chart(
    study: StudyResults, group: Group, frontiers: list[Frontier], colours: dict[str, str]
) -> Chart:
    across = frontiers[0].runtimes != [EAGER]
    scope = ", across runtimes" if across else ""
    title = f"{capital(study.score_name)} against cost{scope}: {group}"
    key = (
        "Up and to the left is better. Filled points are on the frontier. In brackets: the share "
        f"of resamples that put a model there, unless none did. {study.spread_note}"
    )
    key += "" if across else " Costs on this machine are those of eager PyTorch."
    by_name = {frontier.resources[0]: members(frontier) for frontier in frontiers}
    repeats = "params" in by_name and by_name.get("fp32_mib") == by_name["params"]
    shown = [f for f in frontiers if not (repeats and f.resources == ["fp32_mib"])]
    content = [_frontier_panel(study, frontier, colours) for frontier in shown]
    figure, _ = draw_panels(content, title, key, f"Test {study.score_name} (%)")
    absent = [
        f"{resource(f.resources[0]).label} ({listing(p.label for p in f.unmeasured)})"
        if f.points
        else resource(f.resources[0]).label
        for f in study.frontiers(group, across_runtimes=across)
        if len(f.resources) == 1 and (f.unmeasured or not f.points)
    ]
    where = "" if across else " in eager PyTorch"
    caption = f"Left out as not measured{where}: {'; '.join(absent)}." if absent else ""
    caption += " FP32 storage has the same frontier as parameters." if repeats else ""
    name = f"frontiers{'_runtimes' if across else ''}-{group.dataset}-{group.schedule}"
    return Chart(name, title, caption.strip(), figure)


def _frontier_panel(study: StudyResults, frontier: Frontier, colours: dict[str, str]) -> Panel:
    dots = [
        Dot(
            study.point_label(point),
            point.costs[0],
            point.score,
            colours[point.model],
            point.on_frontier,
            MARKERS[point.runtime],
        )
        for point in frontier.points
    ]
    log = all(dot.x > 0 for dot in dots)
    return Panel(
        dots,
        resource(frontier.resources[0]).heading + (", log scale" if log else ""),
        log,
        frontier=True,
    )


def year_chart(study: StudyResults, colours: dict[str, str]) -> Chart:
    title = f"{capital(study.score_name)} against release year"
    found = {(row.y, row.schedule): row for row in study.correlations("year_score")}
    content = {}
    for group, rows in study.ranked.items():
        dots = [
            Dot(row.model, year, row.test.of(study.results.score), colours[row.model])
            for row in rows
            if (year := study.years.get(row.model))
        ]
        if len({dot.x for dot in dots}) > 1:
            content[group] = Panel(dots, "Release year")
    if not content:
        return Chart("release_year", title, "it takes models of two known release years")
    y_title = f"Test {study.score_name} (%)"
    figure, axes = draw_panels(list(content.values()), title, study.spread_note, y_title)
    for (group, panel), ax in zip(content.items(), axes, strict=True):
        ax.set_xticks(sorted({int(dot.x) for dot in panel.dots}))
        trend = f" (ρ {rho(found[group])})" if group in found else ""
        ax.set_title(wrapped(f"{group}{trend}", ax.bbox.width * 72 / figure.dpi, 10))
    caption = "ρ is Spearman's rank correlation. Variants are left out."
    return Chart("release_year", title, caption, figure)


_MOST_ROWS = 60
_FOREST_ROW_PT, _WIDTH_PT = 15.0, 280.0
_Entry = tuple[Group, str, Difference]


def pairs_chart(study: StudyResults) -> Chart:
    name, title = "paired_differences", "Paired differences between models"
    pairs = sorted(study.results.pairs, key=lambda row: not row.listed)
    if not pairs:
        return Chart(name, title, "analysis.pairs names no two models of this study")
    entries = [
        (Group(row.dataset, row.schedule), f"{study.short[row.a]} − {study.short[row.b]}", row)
        for row in pairs
    ]
    return _forest_chart(study, entries, name, title)


def runtimes_chart(study: StudyResults) -> Chart:
    name, title = "runtime_changes", "What each runtime does to the score"
    entries = [
        (Group(row.dataset, row.schedule), f"{study.short[row.model]}: {row.runtime} − torch", row)
        for row in study.results.runtime_changes
    ]
    if not entries:
        return Chart(name, title, "no model could be exported")
    return _forest_chart(study, entries, name, title)


def teaching_chart(study: StudyResults) -> Chart:
    name, title = "teaching_gains", "What teaching gave each model"
    entries = [
        (
            Group(row.dataset, row.schedule),
            f"{study.short[row.taught]} − {study.short[row.untaught]}",
            row,
        )
        for row in study.results.teaching_gains
    ]
    if not entries:
        return Chart(name, title, "no model was trained both with and without the teacher")
    return _forest_chart(study, entries, name, title)


def _forest_chart(study: StudyResults, entries: Sequence[_Entry], name: str, title: str) -> Chart:
    key = (
        "Bars are 95% intervals, each taken alone. A filled point is a difference that holds after "
        "Holm's adjustment. "
    ) + ("Points are means over seeds." if study.several_seeds else study.spread_note)
    if len(entries) > _MOST_ROWS:
        key += f" These are the first {_MOST_ROWS} of {len(entries):,}; the table has them all."
    x_title = f"Difference in test {study.score_name} (percentage points)"
    return Chart(name, title, "", _draw(entries[:_MOST_ROWS], title, key, x_title))


def _draw(entries: Sequence[_Entry], title: str, key: str, x_title: str) -> Figure:
    rows: list[tuple[str, Difference | None]] = []
    for group in dict.fromkeys(entry[0] for entry in entries):
        rows.append((str(group), None))
        rows += [(label, row) for own, label, row in entries if own == group]
    figure, (ax,) = panels(1, (_WIDTH_PT, _FOREST_ROW_PT * (len(rows) + 0.5)), title, key)
    beside = {"transform": ax.get_yaxis_transform(), "va": "center", "size": LABEL_PT + 0.5}
    ax.axvline(0, color=FAINT, lw=1)
    for y, (label, row) in enumerate(rows):
        ax.text(-0.02, y, label, beside, ha="right", weight="normal" if row else "bold")
        if row is None:
            continue
        if row.ci_low is not None and row.ci_high is not None:
            ax.plot([row.ci_low, row.ci_high], [y, y], color=INK, lw=1.2)
        ax.plot(row.diff, y, "o", ms=5.5, mec=INK, mfc=INK if row.better else "white")
        ax.text(1.02, y, f"{row.diff:+.2f} ({interval(row)})", beside)
    ax.set(ylim=(len(rows) - 0.25, -0.75), yticks=[], xlabel=x_title)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.spines["left"].set_visible(False)
    return figure


_COLUMN_PT, _RANK_ROW_PT = 92.0, 19.0
_MOST_COLUMNS = 8
_NAME, _TITLE = "rank_shift", "Latency rank in each environment"


def rank_charts(study: StudyResults, colours: dict[str, str]) -> list[Chart]:
    """Draw the latency ranks in as many charts as it takes to stay legible.

    One latency's runtimes stay together.
    """
    by_resource: dict[str, list[LatencyRanks]] = {}
    for place in (place for place in study.results.latency_ranks if place.ranks):
        by_resource.setdefault(place.resource, []).append(place)
    pages: list[list[LatencyRanks]] = []
    for places in by_resource.values():
        if not pages or len(pages[-1]) + len(places) > _MOST_COLUMNS:
            pages.append([])
        pages[-1] += places
    charts = [
        _rank_chart(study, f"{_NAME}-{at}" if at > 1 else _NAME, places, colours, len(pages) == 1)
        for at, places in enumerate(pages, 1)
    ]
    return charts or [Chart(_NAME, _TITLE, "no latency was timed")]


def _rank_chart(
    study: StudyResults, name: str, places: list[LatencyRanks], colours: dict[str, str], alone: bool
) -> Chart:
    models = list(dict.fromkeys(model for place in places for model in place.ranks))
    size = (_COLUMN_PT * max(len(places), 2), _RANK_ROW_PT * (len(models) + 0.4))
    key = "The fastest model is at the top. Each box holds a median latency in ms."
    figure, (ax,) = panels(1, size, _TITLE, key)
    rows = [_rows(place.ranks, len(models)) for place in places]
    for model in models:
        line = [row.get(model, np.nan) for row in rows]
        ax.plot(line, color=colours[model], lw=1.8)
        for x, (place, y) in enumerate(zip(places, line, strict=True)):
            if model in place.ranks:
                box = {"boxstyle": "round,pad=0.25", "fc": "white", "ec": colours[model], "lw": 1.3}
                text = amount(place.latency_ms[model])
                ax.text(x, y, text, size=LABEL_PT, ha="center", va="center", bbox=box)
    _name_lines(ax, rows, {model: study.short[model] for model in models}, colours)
    ax.set_xticks(range(len(places)), [_heading(place) for place in places])
    ax.set_yticks(range(1, len(models) + 1))
    ax.set(xlim=(-0.5, len(places) - 0.5), ylim=(len(models) + 0.7, 0.3), ylabel="Rank")
    ax.grid(visible=False)
    return Chart(name, _TITLE, _caption(places, models, alone), figure)


def _heading(place: LatencyRanks) -> str:
    return "\n".join(wrapped(part, _COLUMN_PT - 10) for part in place.label.split(", "))


def _rows(ranks: dict[str, float], last: int) -> dict[str, float]:
    """Give each model a row by its rank. Tied models share a rank, but cannot share a row."""
    rows = spread_apart(np.array(list(ranks.values())), gap=1, low=1, high=last)
    return dict(zip(ranks, rows.tolist(), strict=True))


def _name_lines(
    ax: Axes, rows: list[dict[str, float]], models: dict[str, str], colours: dict[str, str]
) -> None:
    # Names follow the last environment, and those that it lacks come below.
    ends = {m: max((x, row[m]) for x, row in enumerate(rows) if m in row) for m in models}
    edge = len(rows) - 0.5
    for y, model in enumerate(sorted(models, key=lambda m: (-ends[m][0], ends[m][1])), start=1):
        x, end = ends[model]
        measured = x == len(rows) - 1
        ax.plot([x, edge], [end, y], color=colours[model] if measured else FAINT, lw=0.7, ls=":")
        ax.text(
            edge, y, f" {models[model]}" + (" (not measured)" if not measured else ""), va="center"
        )


def _caption(places: list[LatencyRanks], models: list[str], alone: bool) -> str:
    if alone and len(places) == 1:
        return "Latency was measured in one environment only, so a shift is not measured."
    if any(len(place.ranks) < len(models) for place in places):
        return "A model with no box in a column was not measured there."
    return ""


_SIZE_PT = (290.0, 165.0)
_STROKES = {"pretrained": ("-", "o"), "scratch": ("--", "s"), "scratch_long": (":", "^")}
_X_TITLES = {"epoch": "Epoch", "minutes": "Cumulative training time (minutes)"}


def schedule_charts(
    study: StudyResults, curves: list[Curve], colours: dict[str, str]
) -> Iterator[Chart]:
    """Draw one chart for each model that was trained under two or more schedules."""
    models = Counter(row.model for row in study.results.schedule_gains)
    if not models:
        yield Chart("schedules", "Schedules compared", "no model was trained under two schedules")
    for model, _ in models.most_common():
        own = [curve for curve in curves if curve.model == model]
        # No name holds a plus, and Windows allows no colon.
        name = f"schedules-{model.replace(':', '+')}"
        yield _curve_chart(study, own, colours, name, f"Schedules compared: {study.short[model]}")


def mobilenet_chart(study: StudyResults, curves: list[Curve], colours: dict[str, str]) -> Chart:
    both = (OLDER_MOBILENET, NEWER_MOBILENET)
    chosen = [
        curve
        for curve in curves
        if curve.model in both and all(study.scores(curve.group, model) for model in both)
    ]
    name, title = "mobilenet_v3_v4", "MobileNetV3-Small against MobileNetV4-Conv-S"
    if not chosen:
        return Chart(name, title, "the two were not trained under the same schedule")
    return _curve_chart(study, chosen, colours, name, title)


def _curve_chart(
    study: StudyResults, curves: list[Curve], colours: dict[str, str], name: str, title: str
) -> Chart:
    datasets = list(dict.fromkeys(curve.group.dataset for curve in curves))
    key = study.spread_note
    if study.several_seeds:
        key += " The mean ends where the first seed stopped; thin lines are the seeds."
    figure, axes = panels(2 * len(datasets), _SIZE_PT, title, key)
    for index, ax in enumerate(axes):
        dataset, x = datasets[index // 2], list(_X_TITLES)[index % 2]
        for curve in curves:
            if curve.group.dataset == dataset:
                _trace(ax, curve, x, colours[curve.model], len({c.model for c in curves}) > 1)
        ax.set(xlabel=_X_TITLES[x], ylabel=f"Validation {study.score_name} (%)")
        ax.set_title(wrapped(dataset, _SIZE_PT[0], 10))
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=x == "epoch", min_n_ticks=1))
        ax.set_yticks(percent_ticks(*ax.get_ylim()))
    under = (0, -40 / _SIZE_PT[1])
    axes[-2].legend(loc="upper left", bbox_to_anchor=under, ncols=3, handlelength=3.5)
    return Chart(name, title, "Time covers training and validation.", figure)


def _trace(ax: Axes, curve: Curve, x: str, colour: str, name_model: bool) -> None:
    mean, (dash, marker) = curve.mean, _STROKES[curve.group.schedule]
    if len(curve.seeds) > 1:
        band = (mean.score - curve.sd, mean.score + curve.sd)
        ax.fill_between(getattr(mean, x), *band, color=colour, alpha=0.15, lw=0)
        for seed in curve.seeds:
            ax.plot(getattr(seed, x), seed.score, color=colour, ls=dash, lw=0.5, alpha=0.5)
    ax.plot(
        getattr(mean, x),
        mean.score,
        color=colour,
        ls=dash,
        marker=marker,
        ms=4,
        markevery=max(1, len(mean.score) // 10),
        label=(f"{curve.model}, " if name_model else "") + curve.group.schedule,
    )
