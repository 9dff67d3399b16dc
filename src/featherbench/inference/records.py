"""What a runtime's stage and a kit keep. Reading them needs neither torch nor the runtime."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, PositiveInt

from featherbench.core.config import ProfileConfig
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.resources import Exported, Runtime
from featherbench.core.study import RunKey, Schedule
from featherbench.inference.session import Preprocessing
from featherbench.profiling.records import Profile
from featherbench.runs.predictions import Scores

RUNTIME_FILE = "runtime.json"
HEAT_MAPS_FILE = "heat_maps.json"
# The most that an exported FP32 model's logits may differ from PyTorch's.
TOLERANCE = 1e-3


class Int8Choice(BaseModel, frozen=True):
    """How a file was quantized: ``static``, ``dynamic`` or in its ``weights`` alone.

    ``val_agreement`` holds, under that name, the percentage of validation images that got the FP32
    model's answer. ``float_layers`` of its ``layers`` compute in float: the last, and those of the
    ``float_blocks``. An older bundle has other names, and no counts.
    """

    setting: str
    val_agreement: dict[str, float] = {}
    calibration_images: int = 0
    float_blocks: tuple[int, ...] = ()
    float_layers: int | None = None
    layers: int | None = None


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
    """A study's runs and profile in one runtime.

    It is empty for ``torch``, whose results are the runs and the study's profile themselves.

    ``profile`` holds ``file_mib``, ``cpu_<N>t_ms`` and the fused network's counts. A model that
    could not be exported has the first two with no value, and the reason. One that is not ranked
    in this runtime has no runs and no rows.
    """

    REMEDY: ClassVar[str] = (
        "Run `dvc repro` to train and export the study's models, or `dvc pull` to get the results."
    )

    runtime: Runtime
    runs: list[RuntimeRun] = Field(default_factory=list)
    profile: Profile | None = None


def load_runtime(layout: Layout, runtime: str) -> RuntimeResults:
    return RuntimeResults.load(layout.runtime(runtime) / RUNTIME_FILE)


def runtime_run_folder(layout: Layout, runtime: str, key: RunKey) -> Path:
    """Return the folder of a run's ranked files, and of their predictions."""
    return layout.runtime(runtime) / "runs" / str(key)


class Usual(BaseModel, frozen=True, allow_inf_nan=False):
    """The training photos in one feature output: see ``ood.Gaussian``. ``rows`` is packed."""

    width: PositiveInt
    weight: float
    rows: str


class Unfamiliar(BaseModel, frozen=True, allow_inf_nan=False):
    """The record of an out-of-distribution detector.

    An image is unfamiliar past ``limit``, or else ``reason`` says why no image can be.

    ``false_flags`` is the percentage of images like the training photos that are expected to be,
    from ``images`` held-out ones. ``test_flagged`` is the percentage of test images that were.
    """

    reason: str | None = None
    false_flags: float | None = None
    images: int | None = None
    test_flagged: float | None = None
    limit: float | None = None
    usual: list[Usual] = []


class HeatMap(NamedTuple):
    """What spoke for ``prediction`` in each part of the model's input, from 0 to 255."""

    prediction: str
    values: NDArray[np.uint8]


class HeatMaps(Record):
    """Heat maps by image id: the prediction, and each row of its map in hexadecimal."""

    maps: dict[str, tuple[str, list[str]]]


def save_heat_maps(folder: Path, maps: Mapping[str, HeatMap]) -> None:
    rows = {
        name: (m.prediction, [bytes(row).hex() for row in m.values]) for name, m in maps.items()
    }
    HeatMaps(maps=rows).save(folder / HEAT_MAPS_FILE)


def load_heat_maps(layout: Layout, runtime: str, key: RunKey) -> dict[str, HeatMap]:
    """Read the maps of a run's most confident test mistakes in PyTorch, by image id, if any."""
    path = runtime_run_folder(layout, runtime, key) / HEAT_MAPS_FILE
    return {
        name: HeatMap(prediction, np.array([list(bytes.fromhex(row)) for row in rows], np.uint8))
        for name, (prediction, rows) in (HeatMaps.load(path).maps if path.exists() else {}).items()
    }


class KitEntry(BaseModel, frozen=True):
    """One model in one runtime. The keys after ``trained`` are as a bundle's.

    Variants of one network and size share a ``folder`` of the kit, which is timed once.
    """

    model: str
    runtime: Exported
    folder: str
    trained: bool
    classes: list[str]
    preprocessing: Preprocessing
    model_sha256: str


class Unsupported(BaseModel, frozen=True):
    model: str
    runtime: Exported
    reason: str


class Kit(Record):
    protocol: ProfileConfig
    entries: list[KitEntry]
    unsupported: list[Unsupported]
