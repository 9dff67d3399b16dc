"""What a finished run keeps, beside its checkpoint. Reading it needs no torch."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import BaseModel

from featherbench.core.records import Record, added
from featherbench.core.shape import Fit, ImageSize, InputShape, Levels
from featherbench.core.study import RunKey, Schedule, Score
from featherbench.models.records import Normalization, Weights
from featherbench.runs.predictions import Predictions
from featherbench.runs.scores import Scores

RUN_FILE = "run.json"
UNLABELLED_FILE = "unlabelled.npy"
CHECKPOINT_VERSION = 1
HeldOut = Literal["val", "test"]


class Epoch(BaseModel, frozen=True):
    """``seconds`` is cumulative, and covers training and validation."""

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
    """``val`` and ``test`` score the checkpoint of ``best_epoch``.

    ``fingerprint`` is a hash of the configuration and data that made the run. A variant names the
    model that it was built as in ``variant_of``, and has a ``stored_size`` if it saw photos that
    had first been resized to that. ``levels`` are the dataset's black and white, if it sets them.
    """

    VERSION: ClassVar[int] = 3

    model: str
    dataset: str
    schedule: Schedule
    seed: int
    library: str
    architecture: str
    weights: Weights | None
    teacher: str | None = added(None)
    classes: list[str]
    variant_of: str | None = added(None)
    image_size: ImageSize
    image_fit: Fit = added("stretch")
    stored_size: ImageSize | None = added(None)
    levels: Levels | None = added(None)
    normalization: Normalization
    score: Score
    recipe: dict[str, Any]
    epochs: int
    patience: int
    best_epoch: int
    val: Scores
    test: Scores
    history: list[Epoch]
    environment: Environment
    fingerprint: str

    @property
    def format_version(self) -> int:
        if self.levels:
            return 3
        return 1 if self.shape.is_plain and not self.variant_of else 2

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
        return self.history[-1].seconds


def predictions_file(folder: Path, split: HeldOut) -> Path:
    return folder / f"{split}_predictions.csv"


def load_run(folder: Path) -> Run:
    return Run.load(folder / RUN_FILE)


def load_predictions(folder: Path, split: HeldOut, classes: list[str]) -> Predictions:
    return Predictions.load(predictions_file(folder, split), classes)
