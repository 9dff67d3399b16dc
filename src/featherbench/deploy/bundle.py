"""A bundle: a folder with an ONNX file, a record of how to use it, and a card."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field

from featherbench.core.errors import FeatherbenchError, some
from featherbench.core.files import file_sha256
from featherbench.core.records import Record
from featherbench.core.study import Schedule
from featherbench.deploy.preprocessing import Preprocessing
from featherbench.deploy.records import Int8Choice
from featherbench.models.records import Weights
from featherbench.profiling.records import Machine, Measurement
from featherbench.runs.scores import Scores

MODEL_FILE = "model.onnx"
BUNDLE_FILE = "bundle.json"
CARD_FILE = "README.md"
_FILE_BROWSERS_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}


class Provenance(BaseModel, frozen=True):
    """``weights`` is what training started from. ``versions`` are those that made the export."""

    model: str
    dataset: str
    schedule: Schedule
    seed: int
    library: str
    architecture: str
    weights: Weights | None
    best_epoch: int
    run_fingerprint: str
    checkpoint_sha256: str
    fused: bool
    opset: int
    versions: dict[str, str]


class Check(BaseModel, frozen=True):
    """The file on the test set, beside the checkpoint in PyTorch on the same inputs.

    ``fp32_logit_error`` is of the FP32 export, which an int8 file is made from.
    """

    images: int
    test: Scores
    test_torch: Scores
    agreement: float
    fp32_logit_error: float


class Int8Effect(Int8Choice, frozen=True):
    """``diff`` is the test top-1 of int8 minus that of FP32, with its paired 95% interval."""

    top1_fp32: float
    diff: float
    ci_low: float
    ci_high: float
    p: float
    fp32_costs: list[Measurement]


class Bundle(Record):
    """``current`` says whether the study was up to date at the export, if that was checked."""

    VERSION: ClassVar[int] = 2
    REMEDY: ClassVar[str] = "Copy the whole bundle again, or write it with `featherbench export`."

    classes: list[str] = Field(min_length=1)
    preprocessing: Preprocessing
    precision: Literal["fp32", "int8"]
    model_sha256: str
    provenance: Provenance
    check: Check
    machine: Machine
    costs: list[Measurement]
    int8: Int8Effect | None
    warnings: list[str]
    current: bool | None = None

    @property
    def format_version(self) -> int:
        return 1 if self.preprocessing.shape.is_plain else self.VERSION


def as_json(bundle: Bundle) -> dict[str, Any]:
    """What ``export --json`` prints of a bundle."""
    check, effect = bundle.check, bundle.int8
    return {
        **bundle.provenance.model_dump(include={"model", "dataset", "schedule", "seed", "fused"}),
        **bundle.preprocessing.model_dump(mode="json", include={"image_size", "image_fit"}),
        "precision": bundle.precision,
        "n": check.images,
        **check.test.model_dump(),
        "top1_torch": check.test_torch.top1,
        "agreement": check.agreement,
        "fp32_logit_error": check.fp32_logit_error,
        **_values(bundle.costs),
        "int8": effect and effect.model_dump() | {"fp32_costs": _values(effect.fp32_costs)},
        "current": bundle.current,
        "warnings": bundle.warnings,
    }


def _values(costs: list[Measurement]) -> dict[str, float | None]:
    return {row.resource: row.value for row in costs}


def load_bundle(folder: Path) -> Bundle:
    """Read a bundle's record, and make sure that its ONNX file is the one that was checked."""
    if not folder.is_dir():
        problem = "is a file" if folder.exists() else "does not exist"
        raise FeatherbenchError(
            f"The bundle {folder} {problem}. Give the folder that `featherbench export` wrote, "
            "and then the images."
        )
    if not (folder / BUNDLE_FILE).exists():
        raise FeatherbenchError(
            f"{folder} has no {BUNDLE_FILE}, so it is damaged or not a bundle. {Bundle.REMEDY}"
        )
    bundle, model = Bundle.load(folder / BUNDLE_FILE), folder / MODEL_FILE
    if not model.is_file():
        raise FeatherbenchError(f"The bundle is damaged: {model} is missing. {Bundle.REMEDY}")
    if file_sha256(model) != bundle.model_sha256:
        raise FeatherbenchError(
            f"{model} is damaged: its checksum is not the one in {BUNDLE_FILE}. {Bundle.REMEDY}"
        )
    return bundle


def check_replaceable(folder: Path) -> None:
    """Refuse a destination unless it is new, empty, or a bundle with nothing else in it."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise FeatherbenchError(
            f"{folder} is a file, and a bundle is a folder. Give another --out."
        )
    names = {child.name for child in folder.iterdir()} - _FILE_BROWSERS_FILES
    own = {MODEL_FILE, BUNDLE_FILE, CARD_FILE}
    # Other programs write a bundle.json too; one of ours that is damaged still has its companions.
    if names and not (own <= names or _is_ours(folder / BUNDLE_FILE)):
        raise FeatherbenchError(
            f"{folder} is not a bundle, so it is not replaced: it holds {some(sorted(names))}. "
            "Give --out a new or empty folder."
        )
    if foreign := sorted(names - own):
        raise FeatherbenchError(
            f"Replacing the bundle {folder} would delete {some(foreign)}, which export did not "
            "write. Move that away, or give another --out."
        )


def _is_ours(record: Path) -> bool:
    return record.is_file() and b'"model_sha256"' in record.read_bytes()
