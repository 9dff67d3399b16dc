"""A bundle: a folder with a model's files, a record of how to use them, a script and a card."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from featherbench.core.config import ProfileConfig
from featherbench.core.errors import FeatherbenchError
from featherbench.core.records import Record
from featherbench.core.resources import Exported
from featherbench.core.study import Schedule, Score
from featherbench.data.fingerprints import BYTES, MARKS, Known
from featherbench.inference.ood import pack, unpack
from featherbench.inference.predict import BUNDLE_FILE, Shipped
from featherbench.inference.records import Int8Choice, Unfamiliar
from featherbench.inference.session import Preprocessing
from featherbench.models.records import Weights
from featherbench.profiling.records import Machine, Measurement
from featherbench.runs.predictions import Scores
from featherbench.runs.rule import DecisionRule
from featherbench.runs.verdict import Finding, Verdict, verdict_json

CARD_FILE = "README.md"
CLASSIFIER_FILE = "classifier.onnx"
LABELS_FILE = "labels.txt"


class Fingerprints(BaseModel, frozen=True):
    """The fingerprints of the photos that a model has seen: a packed ``Known``.

    ``train`` has the codes of the photos that set the weights, and ``val`` of those that chose
    them. ``units`` and ``marks`` have a row for each of both, but not in an older bundle.
    """

    train: str
    val: str
    units: str | None = None
    marks: str | None = None

    @classmethod
    def of(cls, known: Known, in_val: NDArray[np.bool_]) -> Self:
        order = np.argsort(in_val, kind="stable")
        return cls(
            train=pack(known.codes[~in_val], np.uint8),
            val=pack(known.codes[in_val], np.uint8),
            units=pack(known.units[order], "<u4"),
            marks=pack(known.marks[order], "<u8"),
        )

    def unpacked(self) -> tuple[Known, int]:
        """Return the photos, and how many of the first are those of ``train``."""
        train, val = (unpack(text, np.uint8, BYTES) for text in (self.train, self.val))
        count = len(train) + len(val)
        units = unpack(self.units, "<u4", 1)[:, 0] if self.units else np.arange(count)
        marks = unpack(self.marks, "<u8", MARKS) if self.marks else np.zeros((count, MARKS))
        codes = np.concatenate([train, val]).astype(np.uint8)
        return Known(codes, units.astype(np.intp), marks.astype(np.uint64)), len(train)


class Provenance(BaseModel, frozen=True):
    """Where a bundle's model came from.

    ``weights`` is what training started from. ``versions`` are those that made the export.
    """

    model: str
    dataset: str
    schedule: Schedule
    seed: int
    library: str
    architecture: str
    weights: Weights | None
    best_epoch: int
    score: Score = "top1"
    refitted: bool = False
    run_fingerprint: str
    checkpoint_sha256: str
    teacher: str | None = None
    fused: bool
    opset: int | None
    versions: dict[str, str]


class Check(BaseModel, frozen=True):
    """The file on the test set, beside the checkpoint in PyTorch on the same inputs.

    Both answer by the bundle's rule, but for ``top1_without_rule``. ``fp32_logit_error`` is of the
    FP32 export, which an int8 file is made from. ``declined`` is the percentage of unsure answers,
    and ``requirements`` holds each ``RequirementCheck`` with its ``text``. ``confident`` is the
    accuracy of the answers with a confidence of 0.9 or more.
    """

    images: int
    test: Scores
    top1_interval: list[float] | None = None
    test_torch: Scores
    agreement: float
    fp32_logit_error: float
    top1_without_rule: float | None = None
    declined: float | None = None
    confident: dict[str, Any] | None = None  # A ``Share``, which would bring SciPy to `predict`.
    requirements: list[dict[str, Any]] = []


class ClassifierCheck(BaseModel, frozen=True):
    """``classifier.onnx`` on test ``images``, and its time for one full-HD frame on one thread.

    ``agreement`` is the percentage that get ``predict``'s class and flags.
    """

    images: int
    agreement: float
    frame_ms: float


class Int8Effect(Int8Choice, frozen=True):
    """The effect of int8 quantization.

    ``diff`` is the test top-1 of int8 minus that of FP32, with its paired 95% interval.
    """

    top1_fp32: float
    diff: float
    ci_low: float
    ci_high: float
    p: float
    fp32_costs: list[Measurement]


class Bundle(Record):
    """The description of an exported bundle.

    ``current`` says whether the study was up to date at the export, if that was checked.

    ``model_sha256`` is of the runtime's files, end to end. ``run.py`` times them by ``protocol``.
    ``files`` has the hash of each further file. ``warnings`` begins with the texts of the
    ``findings``. An older bundle has no ``verdict``, ``rule``, ``unfamiliar``, ``fingerprints``,
    ``classifier`` or ``files``.
    """

    VERSION: ClassVar[int] = 6
    REMEDY: ClassVar[str] = "Copy the whole bundle again, or write it with `featherbench export`."

    classes: list[str] = Field(min_length=1)
    preprocessing: Preprocessing
    runtime: Exported
    precision: Literal["fp32", "int8"]
    model_sha256: str
    provenance: Provenance
    check: Check
    machine: Machine
    protocol: ProfileConfig | None = None
    costs: list[Measurement]
    int8: Int8Effect | None
    verdict: Verdict | None = None
    findings: list[Finding] = Field(default_factory=list)
    warnings: list[str]
    current: bool | None = None
    rule: DecisionRule | None = None
    unfamiliar: Unfamiliar | None = None
    fingerprints: Fingerprints | None = None
    classifier: ClassifierCheck | None = None
    files: dict[str, str] = Field(default_factory=dict)

    @property
    def classifier_sha256(self) -> str | None:
        return self.files.get(CLASSIFIER_FILE)

    def shipped(self, folder: Path) -> Shipped:
        return Shipped.of(self.provenance.model, folder, self.model_dump())


def as_json(bundle: Bundle) -> dict[str, Any]:
    """Return what ``export --json`` prints of a bundle that was just written."""
    check, effect, rule = bundle.check, bundle.int8, bundle.rule
    return {
        **verdict_json(bundle.findings),
        **bundle.provenance.model_dump(include={"model", "dataset", "schedule", "seed", "fused"}),
        **bundle.preprocessing.model_dump(mode="json", include={"image_size", "image_fit"}),
        "runtime": bundle.runtime,
        "precision": bundle.precision,
        "n": check.images,
        **check.test.model_dump(),
        "top1_interval": check.top1_interval,
        "top1_torch": check.test_torch.top1,
        "agreement": check.agreement,
        "fp32_logit_error": check.fp32_logit_error,
        **_values(bundle.costs),
        "int8": effect and effect.model_dump() | {"fp32_costs": _values(effect.fp32_costs)},
        "classifier": bundle.classifier and bundle.classifier.model_dump(),
        "top1_without_rule": check.top1_without_rule,
        "requirements": [
            outcome | {"status": promise.status, "more": promise.more}
            for promise, outcome in zip(
                rule.promises if rule else [], check.requirements, strict=True
            )
        ],
        "unsure_below": rule and rule.unsure_below,
        "declined": check.declined,
        "unfamiliar": bundle.unfamiliar
        and bundle.unfamiliar.model_dump(exclude={"usual", "limit"}),
        "current": bundle.current,
        "warnings": bundle.warnings,
    }


def _values(costs: list[Measurement]) -> dict[str, float | None]:
    return {row.resource: row.value for row in costs}


def load_bundle(folder: Path) -> Bundle:
    if not folder.is_dir():
        problem = "is a file" if folder.exists() else "does not exist"
        raise FeatherbenchError(
            f"The bundle {folder} {problem}. Give the folder that `featherbench export` wrote, "
            "and then the images."
        )
    if not (folder / BUNDLE_FILE).exists():
        if (folder / "bundle" / BUNDLE_FILE).exists():
            raise FeatherbenchError(f"{folder} is not a bundle. Give {folder / 'bundle'}.")
        raise FeatherbenchError(
            f"{folder} has no {BUNDLE_FILE}, so it is damaged or not a bundle. {Bundle.REMEDY}"
        )
    return Bundle.load(folder / BUNDLE_FILE)


def open_bundle(folder: Path) -> Shipped:
    """Open a bundle as ``run.py`` does its own folder, but validated and from any older format."""
    return load_bundle(folder).shipped(folder)
