"""Tables of paired tests and of rank correlations."""

from collections.abc import Sequence

from featherbench.analysis.results import Correlation, Difference, Family
from featherbench.core.runtimes import EAGER
from featherbench.profiling.resources import resource
from featherbench.report.findings import Findings
from featherbench.report.tables.scores import run_cells
from featherbench.report.tables.table import Cell, Cells, Number, Table, measured
from featherbench.report.wording import NOT_DEFINED, p_value, rho, sentence, verdict

_FAMILIES: dict[Family, str] = {
    "cost_latency": "cost and latency",
    "latency_latency": "latency and latency",
    "params_memory": "parameters and memory",
    "dataset_dataset": "dataset and dataset",
    "year_score": "release year and score",
}


def _signed(points: float | None) -> Cell:
    return "no interval" if points is None else Number(f"{points:+.2f}", points)


def _p(p: float | None) -> Cell:
    return NOT_DEFINED if p is None else Number(p_value(p), p)


def _test(row: Difference, a: str, b: str) -> Cells:
    counts = {"Only A right": row.only_a, "Only B right": row.only_b, "Examples": row.n}
    return {
        "A": a,
        "B": b,
        "Verdict": verdict(row, a, b),
        "A − B (points)": _signed(row.diff),
        "95% low": _signed(row.ci_low),
        "95% high": _signed(row.ci_high),
        "p": _p(row.p),
        "Holm p": _p(row.p_holm),
        **{heading: count for heading, count in counts.items() if count is not None},
    }


def _caption(findings: Findings, rows: Sequence[Difference]) -> str:
    methods = "; ".join(dict.fromkeys(row.method for row in rows))
    parts = [
        f"Test {findings.score_name}, on the same examples. A side is better only when its p, "
        "adjusted by Holm's method over this table, is under 0.05. Intervals are not adjusted.",
        f"Method: {methods}",
        *dict.fromkeys(note for row in rows for note in row.notes),
    ]
    return " ".join(map(sentence, parts))


def pairs_table(findings: Findings) -> Table:
    pairs = findings.results.pairs
    rows: list[Cells] = [
        {"Dataset": row.dataset, "Schedule": row.schedule} | _test(row, row.a, row.b)
        for row in pairs
    ]
    absent = "analysis.pairs names no two models of this study"
    return Table("paired", "Paired comparisons", _caption(findings, pairs), rows, absent)


def gains_table(findings: Findings) -> Table:
    gains = findings.results.schedule_gains
    rows: list[Cells] = [
        {"Dataset": row.dataset, "Model": row.model}
        | _test(row, row.a, row.b)
        | {"Time, A over B": measured(row.time_ratio)}
        for row in gains
    ]
    absent = "no model was trained under two schedules"
    return Table(
        "schedule_gains", "Differences between schedules", _caption(findings, gains), rows, absent
    )


def changes_table(findings: Findings) -> Table:
    changes = findings.results.runtime_changes
    rows = [
        run_cells(row.dataset, row.schedule, row.model) | _test(row, row.runtime, EAGER)
        for row in changes
    ]
    title, absent = "Each runtime against eager PyTorch", "only one runtime has results"
    return Table("runtime_changes", title, _caption(findings, changes), rows, absent)


def teaching_table(findings: Findings) -> Table:
    gains = findings.results.teaching_gains
    rows: list[Cells] = [
        {"Dataset": row.dataset, "Schedule": row.schedule} | _test(row, row.taught, row.untaught)
        for row in gains
    ]
    absent = "no model was trained both with and without the teacher"
    return Table(
        "teaching_gains", "Taught (A) against untaught (B)", _caption(findings, gains), rows, absent
    )


def _sides(row: Correlation) -> Cells:
    if row.family in ("dataset_dataset", "year_score"):
        return {"X": row.x, "Y": row.y}
    return {"X": resource(row.x).label, "Y": resource(row.y).label}


def spearman_table(findings: Findings) -> Table:
    rows: list[Cells] = [
        {"Family": title}
        | _sides(row)
        | {
            "Schedule": row.schedule or "",
            "Models": row.n,
            "ρ": NOT_DEFINED if row.rho is None else Number(rho(row), row.rho),
            "p": _p(row.p),
            "Note": row.reason or "",
        }
        for family, title in _FAMILIES.items()
        for row in findings.correlations(family)
    ]
    caption = (
        "Over models: 1 is the same order, and −1 the reverse. Datasets rank models by their mean "
        f"test {findings.score_name}. These p are not adjusted."
    )
    return Table("spearman", "Spearman rank correlations", caption, rows)
