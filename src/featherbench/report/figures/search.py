"""The search: every candidate by its cost and score, and how far it got."""

import numpy as np
from matplotlib.axes import Axes

from featherbench.analysis.results import Summary
from featherbench.profiling.resources import resource
from featherbench.report.figures.scatter import Dot, Panel, draw_panels
from featherbench.report.figures.style import FAINT, INK, LABEL_PT, Chart
from featherbench.report.wording import SCORES, amount, counted
from featherbench.runs.search import Search, Tried

_FINALIST, _RACED, _PROBED, _OUT, _UNTRIED = "#117733", "#332288", "#CC6677", "#882255", "#b5b5b5"
_MOST_LABELS, _BINS = 10, 70
_STRIP_HEIGHT, _STRIP_TOP = 0.42, -0.16


def search_chart(search: Search) -> Chart:
    about, limit = resource(search.axis), search.limits.get(search.axis)

    def cost(each: Tried) -> float | None:
        return each.costs.get(search.axis) if search.limits else each.gmacs

    dots, unscored = [], []
    for at, each in enumerate(search.finalists + search.others):
        x, score = cost(each), max(each.scores, default=each.probe)
        if x and score is not None:
            colour = _FINALIST if not each.out else _RACED if each.scores else _PROBED
            epochs = f" ({len(each.scores)}/{search.epochs})" if each.scores else ""
            label = each.name + epochs if at < _MOST_LABELS else ""
            summary = Summary(mean=score, sd=None, by_seed=[score])
            dots.append(Dot(label, x, summary, colour, bool(each.scores), "o" if each.out else "D"))
        elif x:
            unscored.append(x)
    title = "The search"
    if not dots:
        return Chart("search", title, "no candidate has both a cost and a score")
    key = (
        "Green diamonds: finalists. Blue: raced, with epochs in brackets. Hollow: only a linear "
        "probe's score, on training images. Dashed: the limit."
    )
    panel = Panel(dots, about.heading, log=True, also_x=(limit,) if limit else ())
    figure, (axes,) = draw_panels([panel], title, key, f"Validation {SCORES[search.score]} (%)")
    strip = axes.inset_axes((0, _STRIP_TOP - _STRIP_HEIGHT, 1, _STRIP_HEIGHT))
    rows = [
        ("ruled out by the catalogue", search.ruled_out, FAINT),
        ("not tried", search.untried, _UNTRIED),
        ("built, but not scored", {x: unscored.count(x) for x in unscored}, _OUT),
        ("scored, as above", {dot.x: sum(d.x == dot.x for d in dots) for dot in dots}, _RACED),
    ]
    _draw_strip(strip, [row for row in rows if row[1]], about.heading)
    if limit:
        for part in (axes, strip):
            part.axvline(limit, color=INK, lw=1, ls="--", zorder=2)
    caption = (
        f"{counted(search.steps[0].tried, 'pair')} of model and input size, of which "
        f"{len(dots)} were scored, on training and validation images alone. The lower panel has "
        "all of them by cost, which is an estimate for those that were never built."
    )
    return Chart("search", title, caption, figure)


def _draw_strip(axes: Axes, rows: list[tuple[str, dict[float, int], str]], heading: str) -> None:
    """Each row is a histogram with a height of its own."""
    costs = [cost for _, counts, _ in rows for cost in counts]
    edges = np.geomspace(min(costs) / 1.2, max(costs) * 1.2, _BINS + 1)
    for y, (label, counts, colour) in enumerate(rows):
        heights, _ = np.histogram(list(counts), edges, weights=list(counts.values()))
        axes.stairs(y + 0.55 * heights / heights.max(), edges, baseline=y, fill=True, color=colour)
        text = f"{label}: {sum(counts.values()):,}"
        place, ground = axes.get_yaxis_transform(), {"fc": "white", "lw": 0, "pad": 1}
        axes.text(0.01, y + 0.65, text, transform=place, size=LABEL_PT, bbox=ground)
    axes.set(xscale="log", yticks=[], ylim=(-0.1, len(rows)), xlabel=heading)
    axes.xaxis.set_major_formatter(lambda x, _: amount(x))
    axes.tick_params(which="minor", bottom=False, labelbottom=False)
    axes.spines["left"].set_visible(False)
