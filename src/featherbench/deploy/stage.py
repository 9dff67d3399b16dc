"""The stage ``python -m featherbench.deploy.stage RUNTIME``: every run, as it would be deployed."""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from featherbench.core.errors import exit_on_error, note
from featherbench.core.layout import Layout
from featherbench.core.study import RunKey, StudyParams
from featherbench.deploy.config import RUNTIME_LABELS, DeployParams, Runtime
from featherbench.deploy.costs import blank_row, measure_files, unmeasured
from featherbench.deploy.records import RUNTIME_FILE, RuntimeResults, RuntimeRun, runtime_run_folder
from featherbench.deploy.session import require_extra
from featherbench.deploy.trained import Trained
from featherbench.profiling.config import ProfileParams
from featherbench.profiling.machine import describe_machine
from featherbench.profiling.records import Measurement, Profile
from featherbench.runs.records import load_run, predictions_file


def check_installed(runtime: Runtime) -> None:
    """Quick, and imports nothing, so it can come before any training."""
    if runtime != "torch":
        require_extra(f'The runtime "{runtime}" in params.yaml')


def study_runtime(layout: Layout, runtime: Runtime) -> None:
    check_installed(runtime)
    results = RuntimeResults(runtime=runtime) if runtime == "torch" else _study(layout, runtime)
    results.save(layout.runtime(runtime) / RUNTIME_FILE)


def _study(layout: Layout, runtime: Runtime) -> RuntimeResults:
    params, config = StudyParams.load(layout.root), ProfileParams.load(layout.root).profile
    machine = describe_machine()
    trained = [load_run(layout.run(key)) for key in params.study.runs]
    trained.sort(key=lambda run: len(run.classes))
    runs: dict[RunKey, RuntimeRun] = {}
    files: dict[Path, Measurement] = {}
    failed: list[Measurement] = []
    with TemporaryDirectory() as scratch:
        for index, model in enumerate(params.study.models):
            # A model's runs share their graph, apart from the head. Each success replaces the
            # file, so the one that is timed has the largest head.
            path = Path(scratch, f"{index}.onnx")
            for run in (run for run in trained if run.model == model):
                key = run.key
                runs[key] = _score(layout, runtime, key, path)
                row = blank_row(run, runtime, machine)
                if not runs[key].failure:
                    files[path] = row
            if path not in files:
                failed += unmeasured(row, f"cannot be exported. {runs[key].failure}", config)
        measured = measure_files(files, config, machine)
    return RuntimeResults(
        runtime=runtime,
        runs=[runs[key] for key in params.study.runs],
        profile=Profile(
            image_size=params.image_size,
            machine=machine,
            protocol=config,
            measurements=measured + failed,
        ),
    )


def _score(layout: Layout, runtime: Runtime, key: RunKey, path: Path) -> RuntimeRun:
    """Export one run and save its predictions. Only a file that passes is moved to ``path``."""
    # These import torch, which the stage of eager PyTorch has no use for.
    from featherbench.deploy.checked import agreement, export_fp32, export_int8
    from featherbench.deploy.convert import ExportError

    trained = Trained.open(layout, key)
    fp32_path, int8_path = path.with_name("fp32.onnx"), path.with_name("int8.onnx")
    try:
        checked = export_fp32(trained, fp32_path)
        if runtime == "onnx_int8":
            checked = export_int8(trained, checked, fp32_path, int8_path)
    except ExportError as error:
        note(f"warning: {key} cannot be exported as {RUNTIME_LABELS[runtime]}. {error}")
        return RuntimeRun(**key._asdict(), failure=str(error))
    shutil.move(int8_path if checked.int8 else fp32_path, path)
    folder = runtime_run_folder(layout, runtime, key)
    checked.val.save(predictions_file(folder, "val"))
    checked.test.save(predictions_file(folder, "test"))
    test = checked.test.scores
    note(
        f"{key}: top-1 {test.top1:.2f} in {RUNTIME_LABELS[runtime]}, "
        f"{trained.run.test.top1:.2f} in PyTorch"
    )
    return RuntimeRun(
        **key._asdict(),
        val=checked.val.scores,
        test=test,
        agreement=agreement(checked.test, checked.torch_test),
        int8=checked.int8,
    )


def main() -> None:
    with exit_on_error():
        for runtime in DeployParams.parse({"runtimes": sys.argv[1:]}).runtimes:
            study_runtime(Layout.find(), runtime)


if __name__ == "__main__":
    main()
