"""All that decides a run's result, gathered without importing torch."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from featherbench.core.code import layer_sha256, library_versions
from featherbench.core.files import file_sha256, json_sha256
from featherbench.core.layout import Layout
from featherbench.core.params import read_params
from featherbench.core.study import RunKey, Score, StudyParams
from featherbench.models import sources
from featherbench.models.records import ModelInput
from featherbench.training.config import Compute, Duration, Recipe, TrainingParams

LAYERS = ("core", "data", "models", "training")


def code_identity() -> dict[str, str]:
    """The code that trains here: our layers' hashes and the libraries' versions."""
    return {f"featherbench.{layer}": layer_sha256(layer) for layer in LAYERS} | library_versions()


class Job(BaseModel, frozen=True):
    """It names no path, so it means the same on any machine."""

    key: RunKey
    model: ModelInput
    image_size: int
    score: Score
    recipe: Recipe
    duration: Duration
    compute: Compute
    data_sha256: str
    code: dict[str, str]

    @property
    def fingerprint(self) -> str:
        return json_sha256(self.model_dump(mode="json"))


@dataclass(frozen=True)
class JobFiles:
    """Where a job's inputs lie on this machine."""

    dataset: Path
    split: Path
    weights: Path | None


def read_jobs(layout: Layout, keys: list[RunKey]) -> list[Job]:
    content = read_params(layout.root / "params.yaml")
    study, training = StudyParams.parse(content), TrainingParams.parse(content)
    data = {name: _data_sha256(layout, name) for name in {key.dataset for key in keys}}
    return [
        Job(
            key=key,
            model=ModelInput.load(layout.model_input(key.model, key.schedule)),
            image_size=study.image_size,
            score=study.score,
            recipe=training.recipe,
            duration=getattr(training.schedules, key.schedule),
            compute=training.compute,
            data_sha256=data[key.dataset],
            code=code_identity(),
        )
        for key in keys
    ]


def files_of(job: Job, layout: Layout) -> JobFiles:
    weights = job.model.weights
    return JobFiles(
        layout.dataset(job.key.dataset),
        layout.split(job.key.dataset),
        sources.fetch(weights.source, layout) if weights else None,
    )


def _data_sha256(layout: Layout, name: str) -> str:
    files = [*sorted(layout.dataset(name).iterdir()), layout.split(name)]
    return json_sha256([file_sha256(path) for path in files])
