"""All that decides a run's result, gathered without importing torch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from featherbench.core import versions
from featherbench.core.config import Compute, Config, Duration, Recipe
from featherbench.core.files import file_sha256, json_sha256
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.core.study import RunKey, Score
from featherbench.data.refit import can_be_cut, store_for, unlabelled_for
from featherbench.data.scan import levels_of
from featherbench.data.store import INFO_FILE, DatasetInfo
from featherbench.models import sources
from featherbench.models.records import ModelInput

# Where the weights came from does not matter, and the job's own fields cover the rest.
_UNHASHED: Any = {"model": {"image_size": True, "recipe": True, "weights": {"source"}}}
# A student is shown a small set up to so many times in an epoch, to reach so many steps.
_STUDENTS_PASSES, _STUDENTS_STEPS = 3, 500
_ONE_EPOCH = Duration(epochs=1, patience=None)


class Job(BaseModel, frozen=True):
    """One run's settings. It names no path, so it means the same on any machine.

    ``most_images`` is set only for a search's trial on a sample of a large dataset.
    """

    key: RunKey
    model: ModelInput
    shape: InputShape
    score: Score
    recipe: Recipe
    duration: Duration
    compute: Compute
    data_sha256: str
    most_images: int | None = None

    @property
    def fingerprint(self) -> str:
        """Equal for jobs that train alike here. Of ``compute``, only the precision counts."""
        settings = self.model_dump(mode="json", exclude=_UNHASHED)
        settings["compute"] = self.compute.precision
        libraries = {
            name: versions.release(version)
            for name, version in versions.library_versions().items()
            if name != "featherbench"
        }
        return json_sha256([settings, versions.TRAINING, libraries])

    @property
    def is_only_probed(self) -> bool:
        return self.recipe.probe_only and self.model.weights is not None

    @property
    def validated(self) -> Self:
        """The same job without its refit, which is all that validation images can score."""
        return self.with_recipe({"refit_steps": None})

    def with_recipe(self, values: Mapping[str, Any]) -> Self:
        return self.model_copy(update={"recipe": self.recipe.changed(values)})

    def epoch_images(self, count: int) -> int:
        if self.is_only_probed:
            return count
        return epoch_images(self.recipe, self.duration, count, bool(self.model.teaching))


def epoch_images(recipe: Recipe, duration: Duration, count: int, is_taught: bool = False) -> int:
    """Return how many images an epoch shows, of ``count`` that there are to train on."""
    epochs, size = duration.epochs, min(recipe.batch_size, count)
    if recipe.steps:
        return size * math.ceil(recipe.steps / epochs)
    if is_taught:
        count = min(max(count, _STUDENTS_STEPS * size // epochs), _STUDENTS_PASSES * count)
    return max(count, size * math.ceil((duration.min_steps or 0) / epochs))


@dataclass(frozen=True)
class JobFiles:
    """Where a job's inputs lie on this machine. The last three are for distillation."""

    dataset: Path
    split: Path
    weights: Path | None
    soft_targets: Path | None = None
    unlabelled: Path | None = None
    refit_targets: Path | None = None


def make_job(layout: Layout, config: Config, key: RunKey, model: ModelInput) -> Job:
    """Build the job for a run.

    A variant's settings are taken from ``model``, which is what DVC records of them.
    """
    store = DatasetInfo.load(layout.dataset(key.dataset) / INFO_FILE)
    size = model.image_size or config.image_size
    # A store of any other size than the study's holds the images as they came.
    resized = InputShape(store.height, store.width).size == config.image_size
    is_cut = can_be_cut(InputShape.of(size, store.source.image_fit), config.shape)
    stored_size = config.image_size if resized and is_cut and size != config.image_size else None
    job = Job(
        key=key,
        model=model,
        shape=InputShape.of(size, store.source.image_fit, stored_size, levels_of(store.source)),
        score=config.score,
        recipe=config.recipe.changed(model.recipe),
        duration=getattr(config.schedules, key.schedule),
        compute=config.compute,
        data_sha256=data_sha256(layout, key.dataset),
    )
    return job.model_copy(update={"duration": _ONE_EPOCH}) if job.is_only_probed else job


def read_jobs(layout: Layout, keys: list[RunKey], config: Config | None = None) -> list[Job]:
    """Return the jobs of a study's runs, from the inputs that ``resolve`` wrote."""
    config = config or Config.load(layout.root)
    return [
        make_job(layout, config, key, ModelInput.load(layout.model_input(key.model, key.schedule)))
        for key in keys
    ]


def files_of(job: Job, layout: Layout, config: Config | None = None) -> JobFiles:
    """Find a job's files. For distillation, the teacher embeds any image that it has not seen."""
    weights = None
    if job.model.weights:
        # The job names a file by where it first was, and params.yaml by where it is now.
        listed = (config or Config.load(layout.root)).weights_of(job.key.model)
        weights = sources.fetch(listed[1] if listed else job.model.weights.source, layout)
    dataset = job.key.dataset
    files = JobFiles(store_for(layout, dataset, job.shape), layout.split(dataset), weights)
    if not job.model.teaching:
        return files
    from featherbench.teacher.stage import ProbedTeacher

    teacher = ProbedTeacher(layout, dataset, job.model.teaching, job.compute.device)
    pixels = None
    if further := teacher.unlabelled:
        pixels = unlabelled_for(layout, dataset, job.shape, further.ids, further.pixels)
    targets = teacher.soft_targets(job.key.seed)
    with_val = teacher.soft_targets(job.key.seed, with_val=True) if job.recipe.refit_steps else None
    return replace(files, soft_targets=targets, unlabelled=pixels, refit_targets=with_val)


def data_sha256(layout: Layout, dataset: str) -> str:
    """Hash a dataset's store and its split."""
    files = [*sorted(layout.dataset(dataset).iterdir()), layout.split(dataset)]
    states = ((file, file.stat()) for file in files)
    return json_sha256([_sha256(file, s.st_ino, s.st_size, s.st_mtime_ns) for file, s in states])


@lru_cache(64)
def _sha256(file: Path, *_unchanged_while: int) -> str:
    return file_sha256(file)
