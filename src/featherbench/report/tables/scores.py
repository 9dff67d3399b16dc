"""Tables of scores: by model, by schedule, by runtime and by class."""

from featherbench.analysis.results import ScoreRow
from featherbench.core.runtimes import EAGER
from featherbench.profiling.resources import resource
from featherbench.report.findings import Findings, Group
from featherbench.report.tables.costs import cost_cell
from featherbench.report.tables.table import Cells, Table, over_seeds
from featherbench.report.wording import NOT_DEFINED, NOT_MEASURED, SCORES, capital, minutes


def run_cells(dataset: str, schedule: str, model: str) -> Cells:
    return {"Dataset": dataset, "Schedule": schedule, "Model": model}


def scores_table(findings: Findings) -> Table:
    rows = [
        run_cells(*group, row.model)
        | findings.input_cell(row.model)
        | {
            f"{capital(title)} (%)": over_seeds(getattr(row.test, name), missing=NOT_DEFINED)
            for name, title in SCORES.items()
            if name != "top5" or findings.has_top5
        }
        | {f"Validation {findings.score_name} (%)": over_seeds(row.val.of(findings.results.score))}
        for group, ranked in findings.ranked.items()
        for row in ranked
    ]
    caption = (
        "In eager PyTorch, with no thresholds. On the test set, but for the last column. "
        f"{findings.spread_note}"
    )
    return Table("scores", "Scores", caption, rows)


def _test_score(findings: Findings, row: ScoreRow) -> Cells:
    return {f"Test {findings.score_name} (%)": over_seeds(row.test.of(findings.results.score))}


def schedules_table(findings: Findings) -> Table:
    digits = 1 if findings.several_seeds else 0
    rows = [
        run_cells(*group, model)
        | _test_score(findings, row)
        | {
            "Training time (minutes)": over_seeds(minutes(row.train_seconds)),
            "Epochs run": over_seeds(row.epochs_run, digits),
            "Best epoch": over_seeds(row.best_epoch, digits),
        }
        for model in dict.fromkeys(gain.model for gain in findings.results.schedule_gains)
        for group in findings.ranked
        if (row := findings.scores(group, model))
    ]
    caption = f"Time covers training and validation. {findings.spread_note}"
    absent = "no model was trained under two schedules"
    return Table("schedules", "Schedules: score and training time", caption, rows, absent)


def years_table(findings: Findings) -> Table:
    rows = [
        run_cells(*group, row.model)
        | {"Year": str(findings.years[row.model])}
        | _test_score(findings, row)
        for group in findings.contests
        for row in sorted(findings.ranked[group], key=lambda r: findings.years.get(r.model, 0))
        if row.model in findings.years
    ]
    absent = "none of the models compared has a known release year"
    caption = f"{findings.spread_note} Variants are left out."
    return Table("release_year", "Scores by release year", caption, rows, absent)


def runtimes_table(findings: Findings) -> Table:
    results = findings.results
    deployed = {cost.resource for cost in results.costs if cost.runtime != EAGER and cost.value}
    columns = [name for name in findings.columns if name in deployed]
    scored = {(Group(r.dataset, r.schedule), r.model, r.runtime): r for r in results.scores}
    failed = {(Group(r.dataset, r.schedule), r.model, r.runtime): r for r in results.failures}
    rows = []
    for key in (
        (group, row.model, runtime)
        for group, ranked in findings.ranked.items()
        for row in ranked
        for runtime in dict.fromkeys([EAGER, *results.runtimes])
    ):
        group, model, runtime = key
        cells = run_cells(*group, model) | findings.input_cell(model) | {"Runtime": runtime}
        if key in scored:
            cells |= _test_score(findings, scored[key])
            for name in columns:
                cells[resource(name).heading] = cost_cell(findings.cost(model, name, runtime))
        else:
            cells[f"Test {findings.score_name} (%)"] = NOT_MEASURED
            cells |= {resource(name).heading: NOT_MEASURED for name in columns}
        if key in failed:
            cells["Note"] = f"could not be exported: {failed[key].reason}"
        rows.append(cells)
    return Table(
        "runtimes",
        "Models in each runtime",
        f"Each row pairs a runtime's costs with that runtime's own score. {findings.spread_note}",
        rows if set(results.runtimes) - {EAGER} else [],
        "runtimes in params.yaml lists eager PyTorch alone",
    )


def class_table(findings: Findings, *, every_model: bool) -> Table:
    rows = [
        run_cells(found.dataset, found.schedule, found.model)
        | {
            "Class": row.name,
            "Test images": row.images,
            "Precision (%)": over_seeds(row.precision, missing=NOT_DEFINED),
            "Recall (%)": over_seeds(row.recall, missing=NOT_DEFINED),
        }
        for found in findings.results.diagnoses
        if found.best or every_model
        for row in found.classes
    ]
    caption = (
        "For the model of each dataset and schedule that did best on validation. Precision is not "
        f"defined for a class that a run never predicted. {findings.spread_note}"
    )
    name = "per_class_all" if every_model else "per_class"
    return Table(name, "Precision and recall by class", caption, rows)
