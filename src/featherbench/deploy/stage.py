"""The stage ``python -m featherbench.deploy.stage RUNTIME``: every run, as it would be deployed."""

import shutil
import sys
from pathlib import Path
from typing import get_args

from featherbench.core.errors import exit_on_error, note
from featherbench.core.layout import Layout
from featherbench.core.runtimes import EAGER, RUNTIME_LABELS, Runtime
from featherbench.core.study import RunKey, StudyParams
from featherbench.deploy.cache import RuntimeCache, heat_maps_file
from featherbench.deploy.config import DeployParams
from featherbench.deploy.costs import blank_row, static_rows, unmeasured
from featherbench.deploy.records import RUNTIME_FILE, RuntimeResults, RuntimeRun, runtime_run_folder
from featherbench.deploy.runtimes import check_installed
from featherbench.models.failures import cause_of
from featherbench.profiling.config import ProfileParams
from featherbench.profiling.machine import describe_machine
from featherbench.profiling.records import Measurement, Profile
from featherbench.runs.predictions import probabilities_file
from featherbench.runs.records import HeldOut, load_run, predictions_file


def study_runtime(layout: Layout, runtime: Runtime) -> None:
    check_installed(runtime)
    results = RuntimeResults(runtime=runtime) if runtime == EAGER else _study(layout, runtime)
    results.save(layout.runtime(runtime) / RUNTIME_FILE)
    for key in StudyParams.load(layout.root).study.runs:
        try:
            maps = heat_maps_file(layout, key)
        except Exception as error:  # A user's model may have no gradient, and a study goes on.
            note(f"note: the mistakes of {key} get no heat maps: {cause_of(error)}.")
            continue
        folder = runtime_run_folder(layout, runtime, key)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(maps, folder)


def _study(layout: Layout, runtime: Runtime) -> RuntimeResults:
    params, config = StudyParams.load(layout.root), ProfileParams.load(layout.root).profile
    cache = RuntimeCache(layout, runtime, describe_machine())
    trained = [load_run(layout.run(key)) for key in params.study.runs]
    trained.sort(key=lambda run: -len(run.classes))
    runs: dict[RunKey, RuntimeRun] = {}
    to_time: dict[Path, Measurement] = {}
    rows: list[Measurement] = []
    for model in params.study.models:
        # A model's runs share their graph, apart from the head. The largest head is timed.
        first = True
        for run in (run for run in trained if run.model == model):
            conversion, folder = cache.converted(run.key, with_files=first)
            runs[run.key], row = conversion.run, blank_row(run, runtime, cache.machine)
            if failure := conversion.run.failure:
                label = RUNTIME_LABELS[runtime]
                note(f"warning: {run.key} cannot be exported as {label}. {failure}")
                continue
            _copy_predictions(folder, runtime_run_folder(layout, runtime, run.key))
            if first:
                to_time[folder], first = row, False
                rows += static_rows(row, folder, conversion.counts)
        if first:
            rows += unmeasured(row, f"cannot be exported. {failure}", config)
    latencies, yardstick_ms = cache.timed(to_time, config, params.network_of)
    cache.prune()
    return RuntimeResults(
        runtime=runtime,
        runs=[runs[key] for key in params.study.runs],
        profile=Profile(
            image_size=params.image_size,
            machine=cache.machine,
            protocol=config,
            measurements=rows + [row for folder in to_time for row in latencies[folder]],
        ),
        yardstick_ms=yardstick_ms,
    )


def _copy_predictions(source: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for split in get_args(HeldOut):
        shutil.copy(predictions_file(source, split), folder)
        shutil.copy(probabilities_file(predictions_file(source, split)), folder)


def main() -> None:
    with exit_on_error():
        for runtime in DeployParams.parse({"runtimes": sys.argv[1:]}).runtimes:
            study_runtime(Layout.find(), runtime)


if __name__ == "__main__":
    main()
