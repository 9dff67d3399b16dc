"""How the order of latencies changes from one environment to the next."""

import numpy as np
from matplotlib.axes import Axes

from featherbench.analysis.results import LatencyRanks
from featherbench.report.figures.labels import spread_apart
from featherbench.report.figures.style import FAINT, LABEL_PT, Chart, panels, wrapped
from featherbench.report.findings import Findings
from featherbench.report.wording import amount

_COLUMN_PT, _ROW_PT = 92.0, 19.0
_MOST_COLUMNS = 8
_NAME, _TITLE = "rank_shift", "Latency rank in each environment"


def rank_charts(findings: Findings, colours: dict[str, str]) -> list[Chart]:
    """As many as it takes to stay legible. One latency's runtimes stay together."""
    by_resource: dict[str, list[LatencyRanks]] = {}
    for place in (place for place in findings.results.latency_ranks if place.ranks):
        by_resource.setdefault(place.resource, []).append(place)
    pages: list[list[LatencyRanks]] = []
    for places in by_resource.values():
        if not pages or len(pages[-1]) + len(places) > _MOST_COLUMNS:
            pages.append([])
        pages[-1] += places
    charts = [
        _chart(f"{_NAME}-{at}" if at > 1 else _NAME, places, colours, len(pages) == 1)
        for at, places in enumerate(pages, 1)
    ]
    return charts or [Chart(_NAME, _TITLE, "no latency was timed")]


def _chart(name: str, places: list[LatencyRanks], colours: dict[str, str], alone: bool) -> Chart:
    models = list(dict.fromkeys(model for place in places for model in place.ranks))
    size = (_COLUMN_PT * max(len(places), 2), _ROW_PT * (len(models) + 0.4))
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
    _name_lines(ax, rows, models, colours)
    ax.set_xticks(range(len(places)), [_heading(place) for place in places])
    ax.set_yticks(range(1, len(models) + 1))
    ax.set(xlim=(-0.5, len(places) - 0.5), ylim=(len(models) + 0.7, 0.3), ylabel="Rank")
    ax.grid(visible=False)
    return Chart(name, _TITLE, _caption(places, models, alone), figure)


def _heading(place: LatencyRanks) -> str:
    return "\n".join(wrapped(part, _COLUMN_PT - 10) for part in place.label.split(", "))


def _rows(ranks: dict[str, float], last: int) -> dict[str, float]:
    """Tied models share a rank, but cannot share a row."""
    rows = spread_apart(np.array(list(ranks.values())), gap=1, low=1, high=last)
    return dict(zip(ranks, rows.tolist(), strict=True))


def _name_lines(
    ax: Axes, rows: list[dict[str, float]], models: list[str], colours: dict[str, str]
) -> None:
    # Names follow the last environment, and those that it lacks come below.
    ends = {m: max((x, row[m]) for x, row in enumerate(rows) if m in row) for m in models}
    edge = len(rows) - 0.5
    for y, model in enumerate(sorted(models, key=lambda m: (-ends[m][0], ends[m][1])), start=1):
        x, end = ends[model]
        measured = x == len(rows) - 1
        ax.plot([x, edge], [end, y], color=colours[model] if measured else FAINT, lw=0.7, ls=":")
        ax.text(edge, y, f" {model}" + " (not measured)" * (not measured), va="center")


def _caption(places: list[LatencyRanks], models: list[str], alone: bool) -> str:
    if alone and len(places) == 1:
        return "Latency was measured in one environment only, so a shift is not measured."
    if any(len(place.ranks) < len(models) for place in places):
        return "A model with no box in a column was not measured there."
    return ""
