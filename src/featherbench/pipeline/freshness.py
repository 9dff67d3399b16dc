"""Whether a study's results are current, found without running a stage or fetching anything.

They are current when each stage that made them is recorded in ``dvc.lock``, and ``dvc repro`` would
leave it alone.
"""

from collections.abc import Iterator
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

from featherbench.analysis.costs import load_targets
from featherbench.core.config import Config
from featherbench.core.dvc_adapter import open_project
from featherbench.core.errors import FeatherbenchError, some
from featherbench.core.files import file_sha256
from featherbench.core.layout import TRAINING_STAGES, Layout
from featherbench.models.inputs import own_source
from featherbench.models.records import ModelInput, Teaching, Weights
from featherbench.pipeline.resolve import (
    own_settings,
    read_target,
    shared_inputs,
    teacher_input,
)
from featherbench.profiling.records import Profile

# `select` and `export` read what these stages wrote, and nothing from the later ones.
_SOURCES = ("prepare", "split", "teacher", *TRAINING_STAGES, "profile", "runtime")


def reasons_to_rerun(layout: Layout) -> list[str]:
    """Say, in a sentence each, why the results cannot be taken as current."""
    if not (layout.root / "dvc.lock").exists():
        return ["There is no dvc.lock to show that these results are current. Run `dvc repro`."]
    if not layout.inputs.is_dir():
        return [
            "The last `dvc repro` stopped early, so these results cannot be checked. Run it again."
        ]
    try:
        return list(_reasons(layout))
    except (FeatherbenchError, OSError) as error:
        return [f"Could not check that these results are up to date: {error}"]


def _reasons(layout: Layout) -> Iterator[str]:
    config = Config.load(layout.root)
    teacher = teacher_input(config, layout, fetch=False)
    inputs = shared_inputs(config, layout) | {layout.teacher_input: teacher}
    inputs |= _model_inputs(config, layout, teacher.teaching)
    texts = {path: record.text for path, record in inputs.items()}
    files: list[Path] = []
    keys: list[str] = []
    with open_project(layout.root) as project:
        made = [stage for stage in project.stages(_SOURCES) if stage.has_outputs]
        for stage in (stage for stage in made if stage.is_recorded):
            files += stage.changed_files(texts)
            keys += stage.changed_params()
        if unknown := [stage.name for stage in made if not stage.is_recorded]:
            yield f"dvc.lock has no record of {some(unknown, 3)}. Run `dvc repro`."
    with redirect_stderr(StringIO()):  # `resolve` has given a target's notes.
        keys += [
            f"targets.{name}"
            for name, stored in load_targets(layout).items()
            if name in config.targets
            and _costs(read_target(config, name, layout)) != _costs(stored)
        ]

    names = [_name(file, layout) for file in files if file != layout.machine_input]
    if changed := dict.fromkeys(keys + names):
        yield f"These results predate a change to {some(changed)}. Run `dvc repro` to update them."
    if layout.machine_input in files:
        yield (
            "The study's latency and memory were measured on another machine, or with another "
            "Python or torch. Run `dvc repro` to measure them here; that trains nothing."
        )


def _costs(target: Profile) -> set[tuple[object, ...]]:
    return {(r.model, r.runtime, r.resource, r.value, r.p95) for r in target.measurements}


def _model_inputs(
    config: Config, layout: Layout, teaching: Teaching | None
) -> Iterator[tuple[Path, ModelInput]]:
    """Yield the model inputs last resolved, with what can be seen to have changed since."""
    runs = config.study.runs + config.focus_runs
    for name, schedule in dict.fromkeys((run.model, run.schedule) for run in runs):
        if (file := layout.model_input(name, schedule)).exists():
            then = ModelInput.load(file)
            weights = then.weights and _weights_now(then.weights, name, config, layout)
            own = own_settings(name, config, teaching)
            yield file, then.model_copy(update=own | {"weights": weights})


def _weights_now(then: Weights, name: str, config: Config, layout: Layout) -> Weights:
    if listed := config.weights_of(name):
        if (file := layout.user_path(listed[1])).is_file():
            return Weights(source=then.source, sha256=file_sha256(file))
        return Weights(source=listed[1], sha256=then.sha256)
    source = own_source(config.network_of(name), config.shape_of(name), layout)
    return Weights(source=source or "", sha256=then.sha256)


def _name(file: Path, layout: Layout) -> str:
    """Return the name by which a user knows a changed file."""
    if file == layout.precision_input:
        return "compute.precision"
    if file == layout.teacher_input:
        return "the teacher or its unlabelled photos"
    if file.is_relative_to(models := layout.inputs / "models"):
        return file.relative_to(models).as_posix().rpartition("-")[0]
    if file.parent.parent != layout.inputs:
        return (
            file.relative_to(layout.root).as_posix()
            if file.is_relative_to(layout.root)
            else str(file)
        )
    return {
        "code": "featherbench itself",
        "datasets": f"datasets.{file.stem}",
    }.get(file.parent.name, "the study's models")
