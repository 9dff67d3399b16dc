"""Why this model: every candidate against the budget, and how the choice learned."""

from matplotlib.ticker import MaxNLocator

from featherbench.analysis.results import Candidate
from featherbench.core.runtimes import EAGER, RUNTIME_LABELS
from featherbench.profiling.resources import resource
from featherbench.report.curves import Curve
from featherbench.report.decision import Decision
from featherbench.report.figures.scatter import Dot, Panel, draw_panels
from featherbench.report.figures.style import (
    FAINT,
    INK,
    MARKERS,
    Chart,
    panels,
    percent_ticks,
    wrapped,
)
from featherbench.report.findings import Findings
from featherbench.report.wording import counted, quantity
from featherbench.stats.frontier import on_frontier

_MOST_CHARTS, _MOST_LABELS, _MOST_RIVALS = 4, 14, 8
# A limit further than this factor from every cost would squeeze the points into a line.
_REACH = 20
_CURVE_PT = (310.0, 165.0)


def choice_charts(findings: Findings, decision: Decision, colours: dict[str, str]) -> list[Chart]:
    """One for each cost that a budget limits, those of the leading budget first."""
    limited = [name for each in decision.selections for name in each.limits]
    names = dict.fromkeys([*decision.selection.cheapest_by, *limited])
    charts = (_against(findings, decision, name, colours) for name in list(names)[:_MOST_CHARTS])
    return [chart for chart in charts if chart]


def _against(
    findings: Findings, decision: Decision, name: str, colours: dict[str, str]
) -> Chart | None:
    about, pick = resource(name), decision.pick
    everyone = {
        (row.label, row.schedule): row
        for each in decision.selections
        for row in each.candidates + each.nearest
    }
    points = [(row, x) for row in everyone.values() if (x := findings.cost_of(row, name).value)]
    if not points:
        return None

    def is_pick(row: Candidate) -> bool:
        return (row.label, row.schedule) == (pick.label, pick.schedule)

    # The pick is drawn last, so that a twin at the same place does not hide it.
    points.sort(key=lambda point: is_pick(point[0]))
    costs = [cost for _, cost in points]
    efficient = on_frontier([row.val.mean for row, _ in points], costs)
    schedules, runtimes = (
        dict.fromkeys(getattr(row, key) for row, _ in points) for key in ("schedule", "runtime")
    )

    def label(row: Candidate, filled: bool) -> str:
        if not (filled or is_pick(row) or len(points) <= _MOST_LABELS):
            return ""
        name = row.label if len(runtimes) > 1 else row.model
        return name + f", {row.schedule}" * (len(schedules) > 1)

    def marker(row: Candidate) -> str:
        return "x" if row.rule and not row.rule.shown else MARKERS[row.runtime]

    dots = [
        Dot(label(row, on), x, row.val, colours[row.model], on, marker(row))
        for (row, x), on in zip(points, map(bool, efficient), strict=True)
    ]
    budgets = [each for each in decision.selections if name in each.limits]
    near = [b for b in budgets if min(costs) / _REACH < b.limits[name] < max(costs) * _REACH]
    also = tuple(each.limits[name] for each in near)
    panel = Panel(dots, f"{about.heading}, log scale", log=True, frontier=True, also_x=also)
    ringed = "the choice" if decision.selection.choice else "the nearest miss"
    key = f"Ringed: {ringed}. On the line: nothing is both cheaper and better."
    key += " Shaded: over the budget." * (decision.selection in near)
    key += " Crosses: a requirement is not shown." * any(dot.marker == "x" for dot in dots)
    title = f"{about.label} and score"
    figure, (ax,) = draw_panels([panel], title, key, f"Validation {findings.score_name} (%)")
    for each in near:
        limit, leads = each.limits[name], each is decision.selection
        ax.axvline(limit, color=INK if leads else FAINT, lw=1, ls="--" if leads else ":")
        if leads:
            ax.axvspan(limit, panel.x_limits[1], color="#CC6677", alpha=0.1, lw=0, zorder=0)
    for (row, cost), dot in zip(points, dots, strict=True):
        if is_pick(row):
            ax.scatter(cost, dot.score.mean, s=190, fc="none", ec=INK, lw=1.2, zorder=5)

    caption = []
    for each in budgets:
        line = "Dashed" if each is decision.selection else "Dotted"
        limit_text = quantity(name, each.limits[name], 6)
        caption.append(
            f"{line if each in near else 'Off the chart'}: “{each.budget}”, {limit_text}."
        )
    if list(runtimes) == [EAGER] and about.kind != "static":
        caption.append(f"Measured in {RUNTIME_LABELS[EAGER]}.")
    if findings.several_seeds:
        caption.append("Bars are one standard deviation over seeds.")
    return Chart(f"choice-{decision.dataset.name}-{name}", title, " ".join(caption), figure)


def learning_charts(
    findings: Findings, decision: Decision, curves: list[Curve], colours: dict[str, str]
) -> list[Chart]:
    run, score = decision.run, findings.results.score
    epochs, colour = [epoch.epoch for epoch in run.history], colours[run.model]
    rivals = [c for c in curves if c.group == (run.dataset, run.schedule) and c.model != run.model]
    rivals = sorted(rivals, key=lambda curve: -curve.mean.score.max())[:_MOST_RIVALS]
    kept = "Dashed: the epoch that was kept."

    by_score, (upper,) = panels(1, _CURVE_PT, "Score by epoch", kept)
    own = [getattr(epoch.val, score) for epoch in run.history]
    upper.plot(epochs, own, "o-", color=colour, lw=2.4, ms=4, zorder=3, label=_short(run.model))
    for curve in rivals:
        mean, name = curve.mean, _short(curve.model)
        upper.plot(mean.epoch, mean.score, ".-", color=colours[curve.model], lw=1, ms=3, label=name)
    upper.set(
        ylabel=f"Validation {findings.score_name} (%)", yticks=percent_ticks(*upper.get_ylim())
    )

    by_loss, (lower,) = panels(1, _CURVE_PT, "Loss by epoch", kept)
    for field, label, dash in [("train_loss", "training", ":"), ("val_loss", "validation", "-")]:
        losses = [getattr(epoch, field) for epoch in run.history]
        lower.plot(epochs, losses, "o", ls=dash, color=INK, ms=4, label=f"{label} images")
    lower.set(ylabel="Loss")

    for ax in (upper, lower):
        ax.axvline(run.best_epoch, color=FAINT, lw=1, ls="--")
        ax.set_xlabel("Epoch")
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        lines = [line for line in ax.lines if line.get_linestyle() != "--"]
        labels = [str(line.get_label()) for line in lines]
        columns = 1 if max(map(len, labels)) > 24 else 2
        under = (0, -36 / _CURVE_PT[1])
        ax.legend(lines, labels, loc="upper left", bbox_to_anchor=under, ncols=columns)
    others = f"the best {counted(len(rivals), 'other model')} under the same schedule"
    others += ", averaged over seeds" * findings.several_seeds
    return [
        Chart(
            f"learning-{run.dataset}",
            "Score by epoch",
            f"Thick: {run.model}, seed {run.seed}. Thin: {others}." * bool(rivals),
            by_score,
        ),
        Chart(
            f"loss-{run.dataset}",
            "Loss by epoch",
            "A validation loss that rises while the training loss falls is a sign of overfitting.",
            by_loss,
        ),
    ]


def _short(name: str) -> str:
    return wrapped(name, _CURVE_PT[0])
