"""Paired differences with their intervals."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from featherbench.analysis.results import Difference
from featherbench.report.figures.style import FAINT, INK, LABEL_PT, Chart, panels
from featherbench.report.findings import Findings, Group
from featherbench.report.wording import interval

_MOST_ROWS = 60
_ROW_PT, _WIDTH_PT = 15.0, 280.0
_Entry = tuple[Group, str, Difference]


def pairs_chart(findings: Findings) -> Chart:
    name, title = "paired_differences", "Paired differences between models"
    pairs = sorted(findings.results.pairs, key=lambda row: not row.listed)
    if not pairs:
        return Chart(name, title, "analysis.pairs names no two models of this study")
    entries = [(Group(row.dataset, row.schedule), f"{row.a} − {row.b}", row) for row in pairs]
    return _chart(findings, entries, name, title)


def runtimes_chart(findings: Findings) -> Chart:
    name, title = "runtime_changes", "What each runtime does to the score"
    entries = [
        (Group(row.dataset, row.schedule), f"{row.model}: {row.runtime} − torch", row)
        for row in findings.results.runtime_changes
    ]
    if not entries:
        return Chart(name, title, "no model could be exported")
    return _chart(findings, entries, name, title)


def teaching_chart(findings: Findings) -> Chart:
    name, title = "teaching_gains", "What teaching gave each model"
    entries = [
        (Group(row.dataset, row.schedule), f"{row.taught} − {row.untaught}", row)
        for row in findings.results.teaching_gains
    ]
    if not entries:
        return Chart(name, title, "no model was trained both with and without the teacher")
    return _chart(findings, entries, name, title)


def _chart(findings: Findings, entries: Sequence[_Entry], name: str, title: str) -> Chart:
    key = (
        "Bars are 95% intervals, each taken alone. A filled point is a difference that holds after "
        "Holm's adjustment. "
    ) + ("Points are means over seeds." if findings.several_seeds else findings.spread_note)
    if len(entries) > _MOST_ROWS:
        key += f" These are the first {_MOST_ROWS} of {len(entries):,}; the table has them all."
    x_title = f"Difference in test {findings.score_name} (percentage points)"
    return Chart(name, title, "", _draw(entries[:_MOST_ROWS], title, key, x_title))


def _draw(entries: Sequence[_Entry], title: str, key: str, x_title: str) -> Figure:
    rows: list[tuple[str, Difference | None]] = []
    for group in dict.fromkeys(entry[0] for entry in entries):
        rows.append((str(group), None))
        rows += [(label, row) for own, label, row in entries if own == group]
    figure, (ax,) = panels(1, (_WIDTH_PT, _ROW_PT * (len(rows) + 0.5)), title, key)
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
