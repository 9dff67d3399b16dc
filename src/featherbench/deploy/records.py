"""What a runtime's stage keeps. Reading it needs neither torch nor ONNX Runtime."""

from pathlib import Path

from pydantic import BaseModel, Field

from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.study import RunKey, Schedule
from featherbench.deploy.config import Runtime
from featherbench.profiling.records import Profile
from featherbench.runs.scores import Scores

RUNTIME_FILE = "runtime.json"


class Int8Choice(BaseModel, frozen=True):
    """``val_agreement`` holds, for each setting tried, the percentage of validation images on
    which it gave the FP32 model's answer."""

    setting: str
    val_agreement: dict[str, float]
    calibration_images: int


class RuntimeRun(BaseModel, frozen=True):
    """One run in one runtime: either its scores, or the reason for its ``failure``.

    ``agreement`` is the percentage of test images that get the same answer as in PyTorch.
    """

    model: str
    dataset: str
    schedule: Schedule
    seed: int
    val: Scores | None = None
    test: Scores | None = None
    agreement: float | None = None
    int8: Int8Choice | None = None
    failure: str | None = None

    @property
    def key(self) -> RunKey:
        return RunKey(self.model, self.dataset, self.schedule, self.seed)


class RuntimeResults(Record):
    """Empty for ``torch``, whose results are the runs and the study's profile themselves.

    ``profile`` holds ``file_mib`` and ``cpu_<N>t_ms``. A model that could not be exported has
    those rows with no value, and the reason.
    """

    runtime: Runtime
    runs: list[RuntimeRun] = Field(default_factory=list)
    profile: Profile | None = None


def load_runtime(layout: Layout, runtime: str) -> RuntimeResults:
    return RuntimeResults.load(layout.runtime(runtime) / RUNTIME_FILE)


def runtime_run_folder(layout: Layout, runtime: str, key: RunKey) -> Path:
    """Where a run's predictions in this runtime are, for ``runs.records.load_predictions``."""
    return layout.runtime(runtime) / "runs" / str(key)
