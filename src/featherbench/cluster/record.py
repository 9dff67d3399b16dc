"""Entering the cluster's runs in DVC: each in the run cache as it ends, then all in the lock."""

import tempfile
from pathlib import Path

from featherbench.core.dvc_adapter import Entry, Project, open_project
from featherbench.core.layout import TRAINING_STAGES, Layout
from featherbench.core.study import RunKey
from featherbench.pipeline.stages import prepare_for_training


def uncached_inputs(layout: Layout, keys: list[RunKey]) -> dict[RunKey, Entry]:
    """What each run depends on now, for those that the run cache lacks."""
    wanted = {str(key): key for key in keys}
    with open_project(layout.root, lock=True) as project:
        stages = {wanted[s.item]: s for s in project.stages(TRAINING_STAGES) if s.item in wanted}
        return {key: stage.inputs() for key, stage in stages.items() if not stage.is_cached}


def cache_run(project: Project, inputs: Entry, files: dict[str, bytes]) -> None:
    """The run is kept under the inputs that it was trained on, whatever the study's are by now."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        project.cache_run(inputs, Path(folder))


def restore_runs(layout: Layout, keys: list[RunKey]) -> list[RunKey]:
    """Bring into the study those that were trained on its inputs as they are now.

    ``dvc repro`` would do the same, but for hundreds of runs it takes longer than training them.
    """
    prepare_for_training(layout)
    wanted = {str(key): key for key in keys}
    with open_project(layout.root, lock=True) as project:
        restored = [s for s in project.stages(TRAINING_STAGES) if s.item in wanted and s.restore()]
        project.record(restored)
    return list(dict.fromkeys(wanted[stage.item] for stage in restored))
