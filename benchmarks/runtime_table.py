"""Print a finished study's models in each runtime, as a Markdown table.

    python benchmarks/runtime_table.py [STUDY] [--dataset NAME] [--schedule NAME] [--threads N]

The study's `runtimes` must include onnx and onnx_int8. Nothing is measured here.
"""

import argparse
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, exit_on_error
from featherbench.core.layout import Layout
from featherbench.core.study import SCHEDULES, RunKey, StudyParams
from featherbench.data.split_file import load_split
from featherbench.data.store import open_store
from featherbench.deploy.config import RUNTIME_LABELS
from featherbench.deploy.records import load_runtime, runtime_run_folder
from featherbench.profiling.records import Measurement, Profile
from featherbench.profiling.resources import cpu_latency
from featherbench.runs.records import load_predictions
from featherbench.stats.paired import compare
from featherbench.tables.write import markdown_text

EXPORTED = ("onnx", "onnx_int8")


def cost_cell(row: Measurement | None) -> str | None:
    if row is None or row.value is None:
        return None
    return f"{row.value:.2f}" + (" (noisy)" if row.noisy else "")


def accuracy_cells(layout: Layout, key: RunKey) -> list[str]:
    store = open_store(layout.dataset(key.dataset))
    classes, test = store.info.classes, load_split(layout.split(key.dataset), store)["test"]
    fp32, int8 = (
        load_predictions(runtime_run_folder(layout, runtime, key), "test", classes).correct
        for runtime in EXPORTED
    )
    change = compare(int8, fp32, groups=[store.groups[row] for row in test])
    return [
        f"{100 * fp32.mean():.2f}",
        f"{change.diff:+.2f} ({change.ci_low:+.2f} to {change.ci_high:+.2f})",
    ]


def table(layout: Layout, dataset: str | None, schedule: str | None, threads: int) -> str:
    params = StudyParams.load(layout.root)
    study = params.study
    dataset = dataset or study.datasets[0]
    schedule = schedule or max(SCHEDULES, key=lambda name: len(study.models_of(name)))
    keys = [key for key in study.runs if key[1:] == (dataset, schedule, study.seeds[0])]
    if not keys:
        raise FeatherbenchError(f"The study has no {schedule} runs on {dataset}.")
    eager = Profile.load(layout.profile())
    results = [load_runtime(layout, runtime) for runtime in EXPORTED]
    profiles = [eager, *(result.profile for result in results)]
    costs = {(m.model, m.runtime, m.resource): m for p in profiles for m in p.measurements}
    failed = {run.key for result in results for run in result.runs if run.failure}
    columns = {
        f"{label} (ms)": (runtime, cpu_latency(threads))
        for runtime, label in RUNTIME_LABELS.items()
    } | {f"{RUNTIME_LABELS[runtime]} (MiB)": (runtime, "file_mib") for runtime in EXPORTED}
    rows = [
        [
            key.model,
            *(cost_cell(costs.get((key.model, *column))) for column in columns.values()),
            *(["cannot be exported"] * 2 if key in failed else accuracy_cells(layout, key)),
        ]
        for key in keys
    ]
    header = ["Model", *columns, "FP32 top-1 (%)", "int8 minus FP32 (95% interval)"]
    return (
        f"{dataset}, {schedule}, seed {study.seeds[0]}, {params.image_size} px, batch 1, "
        f"{threads} thread(s), on {eager.machine.name}.\n\n{markdown_text(header, rows)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", type=Path, default=Path())
    parser.add_argument("--dataset", help="the first, unless given")
    parser.add_argument("--schedule", help="the one with the most models, unless given")
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    with exit_on_error():
        print(table(Layout(given.study), given.dataset, given.schedule, given.threads), end="")


if __name__ == "__main__":
    main()
