"""Tables of where the data, models, runs and timings came from."""

from featherbench.report.findings import Findings
from featherbench.report.tables.scores import run_cells
from featherbench.report.tables.table import Cells, Number, Table


def datasets_table(findings: Findings) -> Table:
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
            "Note": " ".join(
                ["Derived from ImageNet, so not independent of the pretraining."]
                * row.derived_from_imagenet
                + row.notes
            ),
        }
        for row in findings.results.datasets
    ]
    return Table(
        "datasets",
        "Datasets and splits",
        "Splits are counted in images. The stored size is the width by the height.",
        rows,
    )


def models_table(findings: Findings) -> Table:
    weights = {run.model: run.weights for run in findings.results.runs if run.weights}
    rows: list[Cells] = [
        {
            "Model": row.model,
            "Name": row.title,
            "Input (px)": findings.inputs[row.model],
            "Year": str(row.year or "unknown"),
            "Library": row.library,
            "Architecture": row.architecture,
            "Pretrained weights": weights[row.model].source if row.model in weights else "not used",
            "SHA-256": weights[row.model].sha256 if row.model in weights else "",
            "Left out of GMACs": ", ".join(row.uncounted),
        }
        for row in findings.results.models
    ]
    caption = "Weights apply to the pretrained schedule. The others start from random ones."
    return Table("models", "Models and checkpoints", caption, rows)


def runs_table(findings: Findings) -> Table:
    rows: list[Cells] = [
        run_cells(run.dataset, run.schedule, run.model)
        | {
            "Seed": str(run.seed),
            "Epochs run": run.epochs_run,
            "Epochs allowed": run.epochs,
            "Best epoch": run.best_epoch,
            "Minutes": Number(f"{run.train_seconds / 60:.2f}", run.train_seconds / 60),
            "Device": run.environment.device,
            "Threads": run.environment.threads,
            "Precision": run.environment.precision,
            "Fast paths": ", ".join(run.environment.fast_paths),
            "Versions": ", ".join(map(" ".join, run.environment.versions.items())),
        }
        for run in findings.results.runs
    ]
    return Table("runs", "Training runs", "One row for each seed.", rows)


def machines_table(findings: Findings) -> Table:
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
        for row in findings.results.machines
    ]
    return Table("machines", "Machines", "Where costs were measured.", rows)
