"""What a finished run and the teacher keep. Reading them needs no torch."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field

from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.shape import Fit, ImageSize, InputShape, Levels
from featherbench.core.study import RunKey, Schedule, Score
from featherbench.models.records import Normalization, Weights
from featherbench.runs.predictions import Predictions, Scores

RUN_FILE = "run.json"
UNLABELLED_FILE = "unlabelled.npy"
VALIDATED, VALIDATED_CHECKPOINT = "validated", "checkpoint.safetensors"
CHECKPOINT_VERSION = 1
HeldOut = Literal["val", "test"]


class Epoch(BaseModel, frozen=True):
    """The record of one epoch. ``seconds`` is cumulative, and covers training and validation."""

    epoch: int
    lr: float
    train_loss: float
    val_loss: float
    val: Scores
    seconds: float


class Environment(BaseModel, frozen=True):
    device: str
    threads: int
    precision: str
    fast_paths: list[str]
    versions: dict[str, str]


class Run(Record):
    """The record of one training run. ``val`` and ``test`` score the checkpoint of ``best_epoch``.

    ``fingerprint`` is a hash of the configuration and data that made the run. A variant names the
    model that it was built as in ``variant_of``, and has a ``stored_size`` if it saw photos that
    had first been resized to that. ``levels`` are the dataset's black and white, if it sets them.
    ``settled`` says what the photos decided of the ``recipe``.

    A run with ``refit_seconds`` was trained again, with the validation images. Its checkpoint and
    ``test`` are from after that, and ``val`` from before. The whole run as it was before is in its
    ``VALIDATED`` folder.
    """

    VERSION: ClassVar[int] = 4

    model: str
    dataset: str
    schedule: Schedule
    seed: int
    library: str
    architecture: str
    weights: Weights | None
    teacher: str | None = None
    classes: list[str]
    variant_of: str | None = None
    image_size: ImageSize
    image_fit: Fit = "stretch"
    stored_size: ImageSize | None = None
    levels: Levels | None = None
    normalization: Normalization
    score: Score
    recipe: dict[str, Any]
    epochs: int
    patience: int | None
    best_epoch: int
    val: Scores
    test: Scores
    history: list[Epoch]
    environment: Environment
    fingerprint: str
    settled: str | None = None
    refit_seconds: float | None = None

    @property
    def shape(self) -> InputShape:
        return InputShape.of(self.image_size, self.image_fit, self.stored_size, self.levels)

    @property
    def network(self) -> str:
        return self.variant_of or self.model

    @property
    def key(self) -> RunKey:
        return RunKey(self.model, self.dataset, self.schedule, self.seed)

    @property
    def train_seconds(self) -> float:
        return self.history[-1].seconds + (self.refit_seconds or 0)


def predictions_file(folder: Path, split: HeldOut) -> Path:
    return folder / f"{split}_predictions.csv"


def validated_in(folder: Path) -> Path:
    """Return the folder of a run, or of its export, as it was when it was validated."""
    return folder / VALIDATED if (folder / VALIDATED).is_dir() else folder


def load_run(folder: Path) -> Run:
    return Run.load(folder / RUN_FILE)


def load_predictions(folder: Path, split: HeldOut, classes: list[str]) -> Predictions:
    return Predictions.load(predictions_file(folder, split), classes)


TEACHER_FILE = "teacher.json"


class LabelIssue(BaseModel, frozen=True):
    """An image whose label may be wrong.

    ``chance`` is the probability of the label, from a probe that did not see this image.
    """

    id: str
    label: str
    suggested: str
    chance: float


class TeacherResult(Record):
    """The teacher's results on one dataset.

    ``model`` is unset in a study with no teacher. ``suspects`` has the most doubtful first.

    ``unlabelled`` counts the further photos that students learn from. ``notes`` tell of the rest.
    """

    model: str | None = None
    unlabelled: int = 0
    suspects: list[LabelIssue] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)


def load_teacher(layout: Layout, dataset: str) -> TeacherResult:
    """Load the teacher's results, or empty ones.

    A study whose ``dvc.yaml`` predates the stage has no teacher's results.
    """
    file = layout.teacher(dataset) / TEACHER_FILE
    return TeacherResult.load(file) if file.exists() else TeacherResult()


def teacher_run(layout: Layout, dataset: str, seed: int) -> Path:
    """Return where the teacher's answers on a seed's split are, for ``load_predictions``."""
    return layout.teacher(dataset) / str(seed)
