"""What the user has changed since the study last ran, found without running or fetching."""

from collections.abc import Iterator

from dvc.dependency import ParamsDependency
from dvc.exceptions import DvcException
from dvc.repo import Repo

from featherbench.analysis.costs import load_targets
from featherbench.core.errors import FeatherbenchError, some
from featherbench.core.layout import Layout
from featherbench.data.inputs import DatasetInput, describe_dataset
from featherbench.models.records import ModelInput
from featherbench.models.user import module_sha256
from featherbench.pipeline.settings import Settings
from featherbench.pipeline.stages import TRAINING_STAGES

# `select` and `export` read what these stages wrote, and nothing from the later ones.
_SOURCES = ("prepare", "split", *TRAINING_STAGES, "profile", "runtime")


def stale_warnings(layout: Layout) -> list[str]:
    """A warning if the stored results no longer follow from the study's inputs."""
    if not (layout.root / "dvc.lock").exists():
        return []
    try:
        changed = dict.fromkeys([*_unresolved(layout), *_changed_dependencies(layout)])
    except (DvcException, FeatherbenchError) as error:
        return [f"Could not check that these results are up to date: {error}"]
    if not changed:
        return []
    return [f"These results predate a change to {some(changed)}. Run `dvc repro` to update them."]


def _unresolved(layout: Layout) -> Iterator[str]:
    """Edits that DVC sees only once ``resolve`` has run."""
    settings = Settings.load(layout.root)
    for name in settings.study.datasets:
        if (file := layout.dataset_input(name)).exists():
            now = describe_dataset(name, settings.dataset(name), layout)
            if now != DatasetInput.load(file):
                yield f"datasets.{name}"
    for name, stored in load_targets(layout).items():
        if settings.targets.get(name) and settings.read_target(name, layout) != stored:
            yield f"targets.{name}"
    for run in settings.study.runs + settings.focus_runs:
        if (file := layout.model_input(run.model, run.schedule)).exists():
            then = ModelInput.load(file)
            if then.module_sha256 != module_sha256(run.model):
                yield run.model
            if then.weights and settings.weights.get(run.model) not in (None, then.weights.source):
                yield f"weights.{run.model}"


def _changed_dependencies(layout: Layout) -> Iterator[str]:
    with Repo(str(layout.root)) as repo:
        stages = [stage for stage in repo.index.stages if stage.name.split("@")[0] in _SOURCES]
        # A dependency without a hash belongs to a stage that has never run.
        for dependency in (d for stage in stages for d in stage.deps if d.hash_info and d.exists):
            for status in dependency.status().values():
                if isinstance(dependency, ParamsDependency):
                    yield from status
                else:
                    yield repo.fs.relpath(dependency.fs_path, repo.root_dir)
