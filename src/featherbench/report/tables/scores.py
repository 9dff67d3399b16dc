"""Tables of scores, of paired tests and correlations, and of provenance."""

from collections.abc import Sequence

from featherbench.analysis.results import Correlation, Difference, Family, ScoreRow
from featherbench.core.resources import EAGER, resource
from featherbench.report.results import Group, StudyResults
from featherbench.report.tables.costs import cost_cell
from featherbench.report.tables.table import (
    Cell,
    Cells,
    NumberCell,
    ReportTable,
    measured,
    over_seeds,
)
from featherbench.report.wording import (
    NOT_DEFINED,
    NOT_MEASURED,
    SCORES,
    capital,
    minutes,
    p_value,
    rho,
    sentence,
    verdict,
)


def run_cells(dataset: str, schedule: str, model: str) -> Cells:
    return {"Dataset": dataset, "Schedule": schedule, "Model": model}


def scores_table(study: StudyResults) -> ReportTable:
    rows = [
        run_cells(*group, row.model)
        | study.input_cell(row.model)
        | {
            f"{capital(title)} (%)": over_seeds(getattr(row.test, name), missing=NOT_DEFINED)
            for name, title in SCORES.items()
            if name != "top5" or study.has_top5
        }
        | {f"Validation {study.score_name} (%)": over_seeds(row.val.of(study.results.score))}
        for group, ranked in study.ranked.items()
        for row in ranked
    ]
    caption = (
        "In eager PyTorch, with no thresholds. On the test set, but for the last column. "
        f"{study.spread_note}"
    )
    return ReportTable("scores", "Scores", caption, rows)


def _test_score(study: StudyResults, row: ScoreRow) -> Cells:
    return {f"Test {study.score_name} (%)": over_seeds(row.test.of(study.results.score))}


def schedules_table(study: StudyResults) -> ReportTable:
    digits = 1 if study.several_seeds else 0
    rows = [
        run_cells(*group, model)
        | _test_score(study, row)
        | {
            "Training time (minutes)": over_seeds(minutes(row.train_seconds)),
            "Epochs run": over_seeds(row.epochs_run, digits),
            "Best epoch": over_seeds(row.best_epoch, digits),
        }
        for model in dict.fromkeys(gain.model for gain in study.results.schedule_gains)
        for group in study.ranked
        if (row := study.scores(group, model))
    ]
    caption = f"Time covers training and validation. {study.spread_note}"
    absent = "no model was trained under two schedules"
    return ReportTable("schedules", "Schedules: score and training time", caption, rows, absent)


def years_table(study: StudyResults) -> ReportTable:
    rows = [
        run_cells(*group, row.model)
        | {"Year": str(study.years[row.model])}
        | _test_score(study, row)
        for group in study.comparable
        for row in sorted(study.ranked[group], key=lambda r: study.years.get(r.model, 0))
        if row.model in study.years
    ]
    absent = "none of the models compared has a known release year"
    caption = f"{study.spread_note} Variants are left out."
    return ReportTable("release_year", "Scores by release year", caption, rows, absent)


def runtimes_table(study: StudyResults) -> ReportTable:
    results = study.results
    deployed = {cost.resource for cost in results.costs if cost.runtime != EAGER and cost.value}
    columns = [name for name in study.columns if name in deployed]
    scored = {(Group(r.dataset, r.schedule), r.model, r.runtime): r for r in results.scores}
    failed = {(Group(r.dataset, r.schedule), r.model, r.runtime): r for r in results.failures}
    rows = []
    for key in (
        (group, row.model, runtime)
        for group, ranked in study.ranked.items()
        for row in ranked
        for runtime in dict.fromkeys([EAGER, *results.runtimes])
    ):
        group, model, runtime = key
        if key not in scored and key not in failed:
            continue  # The model's own runtimes leave this one out.
        cells = run_cells(*group, model) | study.input_cell(model) | {"Runtime": runtime}
        if key in scored:
            cells |= _test_score(study, scored[key])
            for name in columns:
                cells[resource(name).heading] = cost_cell(study.cost(model, name, runtime))
        else:
            cells[f"Test {study.score_name} (%)"] = NOT_MEASURED
            cells |= {resource(name).heading: NOT_MEASURED for name in columns}
        if key in failed:
            cells["Note"] = f"could not be exported: {failed[key].reason}"
        rows.append(cells)
    return ReportTable(
        "runtimes",
        "Models in each runtime",
        f"Each row pairs a runtime's costs with that runtime's own score. {study.spread_note}",
        rows if set(results.runtimes) - {EAGER} else [],
        "runtimes in params.yaml lists eager PyTorch alone",
    )


def class_table(study: StudyResults, *, every_model: bool) -> ReportTable:
    rows = [
        run_cells(found.dataset, found.schedule, found.model)
        | {
            "Class": row.name,
            "Test images": row.images,
            "Precision (%)": over_seeds(row.precision, missing=NOT_DEFINED),
            "Recall (%)": over_seeds(row.recall, missing=NOT_DEFINED),
        }
        for found in study.results.diagnoses
        if found.best or every_model
        for row in found.classes
    ]
    caption = (
        "For the model of each dataset and schedule that did best on validation. Precision is not "
        f"defined for a class that a run never predicted. {study.spread_note}"
    )
    name = "per_class_all" if every_model else "per_class"
    return ReportTable(name, "Precision and recall by class", caption, rows)


_FAMILIES: dict[Family, str] = {
    "cost_latency": "cost and latency",
    "latency_latency": "latency and latency",
    "params_memory": "parameters and memory",
    "dataset_dataset": "dataset and dataset",
    "year_score": "release year and score",
}


def _signed(points: float | None) -> Cell:
    return "no interval" if points is None else NumberCell(f"{points:+.2f}", points)


def _p(p: float | None) -> Cell:
    return NOT_DEFINED if p is None else NumberCell(p_value(p), p)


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


def _caption(study: StudyResults, rows: Sequence[Difference]) -> str:
    methods = "; ".join(dict.fromkeys(row.method for row in rows))
    parts = [
        f"Test {study.score_name}, on the same examples. A side is better only when its p, "
        "adjusted by Holm's method over this table, is under 0.05. Intervals are not adjusted.",
        f"Method: {methods}",
        *dict.fromkeys(note for row in rows for note in row.notes),
    ]
    return " ".join(map(sentence, parts))


def pairs_table(study: StudyResults) -> ReportTable:
    pairs = study.results.pairs
    rows: list[Cells] = [
        {"Dataset": row.dataset, "Schedule": row.schedule} | _test(row, row.a, row.b)
        for row in pairs
    ]
    absent = "analysis.pairs names no two models of this study"
    return ReportTable("paired", "Paired comparisons", _caption(study, pairs), rows, absent)


def gains_table(study: StudyResults) -> ReportTable:
    gains = study.results.schedule_gains
    rows: list[Cells] = [
        {"Dataset": row.dataset, "Model": row.model}
        | _test(row, row.a, row.b)
        | {"Time, A over B": measured(row.time_ratio)}
        for row in gains
    ]
    absent = "no model was trained under two schedules"
    return ReportTable(
        "schedule_gains", "Differences between schedules", _caption(study, gains), rows, absent
    )


def changes_table(study: StudyResults) -> ReportTable:
    changes = study.results.runtime_changes
    rows = [
        run_cells(row.dataset, row.schedule, row.model) | _test(row, row.runtime, EAGER)
        for row in changes
    ]
    title, absent = "Each runtime against eager PyTorch", "only one runtime has results"
    return ReportTable("runtime_changes", title, _caption(study, changes), rows, absent)


def teaching_table(study: StudyResults) -> ReportTable:
    gains = study.results.teaching_gains
    rows: list[Cells] = [
        {"Dataset": row.dataset, "Schedule": row.schedule} | _test(row, row.taught, row.untaught)
        for row in gains
    ]
    absent = "no model was trained both with and without the teacher"
    return ReportTable(
        "teaching_gains", "Taught (A) against untaught (B)", _caption(study, gains), rows, absent
    )


def _sides(row: Correlation) -> Cells:
    if row.family in ("dataset_dataset", "year_score"):
        return {"X": row.x, "Y": row.y}
    return {"X": resource(row.x).label, "Y": resource(row.y).label}


def spearman_table(study: StudyResults) -> ReportTable:
    rows: list[Cells] = [
        {"Family": title}
        | _sides(row)
        | {
            "Schedule": row.schedule or "",
            "Models": row.n,
            "ρ": NOT_DEFINED if row.rho is None else NumberCell(rho(row), row.rho),
            "p": _p(row.p),
            "Note": row.reason or "",
        }
        for family, title in _FAMILIES.items()
        for row in study.correlations(family)
    ]
    caption = (
        "Over models: 1 is the same order, and −1 the reverse. Datasets rank models by their mean "
        f"test {study.score_name}. These p are not adjusted."
    )
    return ReportTable("spearman", "Spearman rank correlations", caption, rows)


def datasets_table(study: StudyResults) -> ReportTable:
    rows: list[Cells] = [
        {
            "Dataset": row.name,
            "Classes": len(row.classes),
            "Train": row.train,
            "Validation": row.val,
            "Test": row.test,
            "Stored size (px)": f"{row.width} × {row.height}",
            "Sets of duplicates": row.duplicates,
            "Skipped images": row.skipped,
            "Note": "Derived from ImageNet, so not independent of the pretraining."
            if row.derived_from_imagenet
            else "",
        }
        for row in study.results.datasets
    ]
    return ReportTable(
        "datasets",
        "Datasets and splits",
        "Splits are counted in images. The stored size is the width by the height.",
        rows,
    )


def models_table(study: StudyResults) -> ReportTable:
    weights = {run.model: run.weights for run in study.results.runs if run.weights}
    rows: list[Cells] = [
        {
            "Model": row.model,
            "Name": row.title,
            "Input (px)": study.inputs[row.model],
            "Year": str(row.year or "unknown"),
            "Library": row.library,
            "Architecture": row.architecture,
            "Pretrained weights": weights[row.model].source if row.model in weights else "not used",
            "SHA-256": weights[row.model].sha256 if row.model in weights else "",
            "Left out of GMACs": ", ".join(row.uncounted),
        }
        for row in study.results.models
    ]
    caption = "Weights apply to the pretrained schedule. The others start from random ones."
    return ReportTable("models", "Models and checkpoints", caption, rows)


def runs_table(study: StudyResults) -> ReportTable:
    rows: list[Cells] = [
        run_cells(run.dataset, run.schedule, run.model)
        | {
            "Seed": str(run.seed),
            "Epochs run": run.epochs_run,
            "Epochs allowed": run.epochs,
            "Best epoch": run.best_epoch,
            "Minutes": NumberCell(f"{run.train_seconds / 60:.2f}", run.train_seconds / 60),
            "Device": run.environment.device,
            "Threads": run.environment.threads,
            "Precision": run.environment.precision,
            "Fast paths": ", ".join(run.environment.fast_paths),
            "Versions": ", ".join(map(" ".join, run.environment.versions.items())),
        }
        for run in study.results.runs
    ]
    return ReportTable("runs", "Training runs", "One row for each seed.", rows)


def machines_table(study: StudyResults) -> ReportTable:
    headings = {
        "name": "Machine",
        "cpu": "CPU",
        "usable_cores": "Usable cores",
        "memory_gib": "Memory (GiB)",
        "gpu": "GPU",
        "system": "System",
        "python": "Python",
        "torch": "PyTorch",
    }
    rows: list[Cells] = [
        {"Target": row.target or "this study"}
        | {heading: getattr(row.machine, key, None) or "" for key, heading in headings.items()}
        | {"Classes in the head": row.classes or ""}
        for row in study.results.machines
    ]
    return ReportTable("machines", "Machines", "Where costs were measured.", rows)
