"""All that decides a run's result, gathered without importing torch."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from featherbench.core import versions
from featherbench.core.config import Compute, Config, Duration, Recipe
from featherbench.core.files import file_sha256, json_sha256
from featherbench.core.layout import Layout
from featherbench.core.shape import ImageSize, InputShape
from featherbench.core.study import RunKey, Score
from featherbench.core.versions import library_versions, release
from featherbench.data.scan import levels_of
from featherbench.data.store import INFO_FILE, DatasetInfo
from featherbench.models import sources
from featherbench.models.records import ModelInput


class Job(BaseModel, frozen=True):
    """It names no path, so it means the same on any machine."""

    key: RunKey
    model: ModelInput
    shape: InputShape
    score: Score
    recipe: Recipe
    duration: Duration
    compute: Compute
    data_sha256: str

    @property
    def fingerprint(self) -> str:
        """Equal for jobs that train alike here. Of ``compute``, only the precision counts."""
        # The levels are in the store, whose hash is here.
        unhashed: Any = {"shape": {"levels": True, "stored": {"levels"}}}
        settings = self.model_dump(mode="json", exclude=unhashed)
        settings["compute"] = self.compute.precision
        libraries = {k: release(v) for k, v in library_versions().items() if k != "featherbench"}
        return json_sha256([settings, versions.TRAINING, libraries])


@dataclass(frozen=True)
class JobFiles:
    """Where a job's inputs lie on this machine."""

    dataset: Path
    split: Path
    weights: Path | None
    lesson: Path | None = None
    unlabelled: Path | None = None


def read_jobs(layout: Layout, keys: list[RunKey]) -> list[Job]:
    """A variant's settings are read from its input file, which is what DVC records of them."""
    study = Config.load(layout.root)
    datasets = {key.dataset for key in keys}
    hashes = {name: _data_sha256(layout, name) for name in datasets}
    stores = {name: DatasetInfo.load(layout.dataset(name) / INFO_FILE) for name in datasets}
    return [
        Job(
            key=key,
            model=model,
            shape=_shape(model.image_size or study.image_size, study, stores[key.dataset]),
            score=study.score,
            recipe=study.recipe.changed(model.recipe),
            duration=getattr(study.schedules, key.schedule),
            compute=study.compute,
            data_sha256=hashes[key.dataset],
        )
        for key in keys
        for model in [ModelInput.load(layout.model_input(key.model, key.schedule))]
    ]


def _shape(size: ImageSize, study: Config, store: DatasetInfo) -> InputShape:
    # A store of any other size than the study's holds the images as they came.
    resized = InputShape(store.height, store.width).size == study.image_size
    stored_size = study.image_size if resized and size != study.image_size else None
    return InputShape.of(size, store.source.image_fit, stored_size, levels_of(store.source))


def files_of(job: Job, layout: Layout, with_lesson: bool = True) -> JobFiles:
    """To make a student's lesson, this runs the teacher on any image that it has not seen."""
    weights = None
    if job.model.weights:
        # The job names a file by where it first was, and params.yaml by where it is now.
        listed = Config.load(layout.root).weights_of(job.key.model)
        weights = sources.fetch(listed[1] if listed else job.model.weights.source, layout)
    files = JobFiles(layout.dataset(job.key.dataset), layout.split(job.key.dataset), weights)
    if not (with_lesson and job.model.teaching):
        return files
    from featherbench.teacher.stage import ProbedTeacher

    tutor = ProbedTeacher(layout, job.key.dataset, job.model.teaching, job.compute.device)
    further = tutor.further.pixels if tutor.further else None
    return replace(files, lesson=tutor.lesson(job.key.seed), unlabelled=further)


def _data_sha256(layout: Layout, name: str) -> str:
    files = [*sorted(layout.dataset(name).iterdir()), layout.split(name)]
    return json_sha256([file_sha256(path) for path in files])
