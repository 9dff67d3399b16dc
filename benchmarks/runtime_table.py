"""Print a finished study's models in each of its runtimes, as Markdown tables.

    python benchmarks/runtime_table.py [STUDY] [--dataset NAME] [--schedule NAME] [--threads N]

Nothing is measured here.
"""

import argparse
from pathlib import Path

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, exit_on_error
from featherbench.core.layout import Layout
from featherbench.core.resources import EAGER, RUNTIME_LABELS, cpu_latency
from featherbench.core.study import SCHEDULES
from featherbench.inference.records import RuntimeRun, load_runtime
from featherbench.profiling.records import Measurement, Profile
from featherbench.tables.write import markdown_text


def cost_cell(row: Measurement | None) -> str | None:
    if row is None or row.value is None:
        return None
    return f"{row.value:.2f}" + (" (noisy)" if row.noisy else "")


def agreement_cell(run: RuntimeRun | None) -> str | None:
    return run and (run.failure or f"{run.agreement:.1f}")


def tables(layout: Layout, dataset: str | None, schedule: str | None, threads: int) -> str:
    config = Config.load(layout.root)
    study = config.study
    dataset = dataset or study.datasets[0]
    schedule = schedule or max(SCHEDULES, key=lambda name: len(study.models_of(name)))
    keys = [key for key in study.runs if key[1:] == (dataset, schedule, study.seeds[0])]
    if not keys:
        raise FeatherbenchError(f"The study has no {schedule} runs on {dataset}.")
    exported = [name for name in config.runtimes if name != EAGER]
    results = [load_runtime(layout, runtime) for runtime in exported]
    profiles = [Profile.load(layout.profile()), *(result.profile for result in results)]
    costs = {(m.model, m.runtime, m.resource): m for p in profiles for m in p.measurements}
    runs = {(run.key, result.runtime): run for result in results for run in result.runs}
    cells = {
        f"Latency (ms) at batch 1 on {threads} thread(s)": (
            [EAGER, *exported],
            lambda key, runtime: cost_cell(costs.get((key.model, runtime, cpu_latency(threads)))),
        ),
        "File size (MiB)": (
            exported,
            lambda key, runtime: cost_cell(costs.get((key.model, runtime, "file_mib"))),
        ),
        "Test images with PyTorch's answer (%)": (
            exported,
            lambda key, runtime: agreement_cell(runs.get((key, runtime))),
        ),
    }
    text = f"{dataset}, {schedule}, {config.shape}, on {profiles[0].machine.name}.\n"
    for title, (runtimes, cell) in cells.items():
        rows = [[key.model, *(cell(key, runtime) for runtime in runtimes)] for key in keys]
        text += f"\n{title}\n\n{markdown_text(['Model', *map(RUNTIME_LABELS.get, runtimes)], rows)}"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", type=Path, default=Path())
    parser.add_argument("--dataset", help="the first, unless given")
    parser.add_argument("--schedule", help="the one with the most models, unless given")
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    with exit_on_error():
        print(tables(Layout(given.study), given.dataset, given.schedule, given.threads), end="")


if __name__ == "__main__":
    main()
