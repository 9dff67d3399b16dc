"""Learning curves, by epoch and by cumulative time."""

from collections import Counter
from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from featherbench.report.curves import Curve
from featherbench.report.figures.style import Chart, panels, percent_ticks, wrapped
from featherbench.report.findings import NEWER_MOBILENET, OLDER_MOBILENET, Findings

_SIZE_PT = (290.0, 165.0)
_STROKES = {"pretrained": ("-", "o"), "scratch": ("--", "s"), "scratch_long": (":", "^")}
_X_TITLES = {"epoch": "Epoch", "minutes": "Cumulative training time (minutes)"}


def schedule_charts(
    findings: Findings, curves: list[Curve], colours: dict[str, str]
) -> Iterator[Chart]:
    """One chart for each model that was trained under two or more schedules."""
    models = Counter(row.model for row in findings.results.schedule_gains)
    if not models:
        yield Chart("schedules", "Schedules compared", "no model was trained under two schedules")
    for model, _ in models.most_common():
        own = [curve for curve in curves if curve.model == model]
        # No name holds a plus, and Windows allows no colon.
        name = f"schedules-{model.replace(':', '+')}"
        yield _chart(findings, own, colours, name, f"Schedules compared: {model}")


def mobilenet_chart(findings: Findings, curves: list[Curve], colours: dict[str, str]) -> Chart:
    both = (OLDER_MOBILENET, NEWER_MOBILENET)
    chosen = [
        curve
        for curve in curves
        if curve.model in both and all(findings.scores(curve.group, model) for model in both)
    ]
    name, title = "mobilenet_v3_v4", "MobileNetV3-Small against MobileNetV4-Conv-S"
    if not chosen:
        return Chart(name, title, "the two were not trained under the same schedule")
    return _chart(findings, chosen, colours, name, title)


def _chart(
    findings: Findings, curves: list[Curve], colours: dict[str, str], name: str, title: str
) -> Chart:
    datasets = list(dict.fromkeys(curve.group.dataset for curve in curves))
    key = findings.spread_note
    if findings.several_seeds:
        key += " The mean ends where the first seed stopped; thin lines are the seeds."
    figure, axes = panels(2 * len(datasets), _SIZE_PT, title, key)
    for index, ax in enumerate(axes):
        dataset, x = datasets[index // 2], list(_X_TITLES)[index % 2]
        for curve in curves:
            if curve.group.dataset == dataset:
                _trace(ax, curve, x, colours[curve.model], len({c.model for c in curves}) > 1)
        ax.set(xlabel=_X_TITLES[x], ylabel=f"Validation {findings.score_name} (%)")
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
        label=f"{curve.model}, " * name_model + curve.group.schedule,
    )
