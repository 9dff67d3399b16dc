"""A bundle: a folder with a model's files, a record of how to use them, a script and a card."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from featherbench.core.config import ProfileConfig
from featherbench.core.errors import FeatherbenchError
from featherbench.core.records import Record
from featherbench.core.resources import Exported
from featherbench.core.study import Schedule
from featherbench.data.duplicates import BYTES, fingerprint, fingerprints_of, signature
from featherbench.inference.ood import pack, unpack
from featherbench.inference.predict import BUNDLE_FILE, Shipped
from featherbench.inference.records import Int8Choice, Unfamiliar
from featherbench.inference.session import Preprocessing
from featherbench.models.records import Weights
from featherbench.profiling.records import Machine, Measurement
from featherbench.runs.predictions import Scores
from featherbench.runs.rule import DecisionRule
from featherbench.runs.verdict import Finding, Verdict, verdict_json

Pixels = NDArray[np.uint8]
Seen = Literal["train", "val"]

CARD_FILE = "README.md"

_MOST_DIFFERENT_BITS = 10


class Fingerprints(BaseModel, frozen=True):
    """The fingerprints of the photos that a model has seen.

    ``train`` is of the photos that set the weights, and ``val`` of those that chose them.
    """

    train: str
    val: str

    @classmethod
    def of(
        cls, train: Iterable[Pixels], val: Iterable[Pixels], unlabelled: Path | None = None
    ) -> Self:
        """Fingerprint the training and validation images.

        ``unlabelled`` is a student's file of the further photos' fingerprints.
        """

        def packed(*parts: NDArray[np.uint8]) -> str:
            return pack(np.unique(np.concatenate(parts), axis=0), np.uint8)

        further = [np.load(unlabelled)] if unlabelled else []
        return cls(train=packed(fingerprints_of(train), *further), val=packed(fingerprints_of(val)))

    def find(self, images: Sequence[Pixels]) -> list[Seen | None]:
        """Say which split, if any, held each image or a resized, recompressed or mirrored copy."""
        found: list[Seen | None] = []
        for thumbnail in map(signature, images):
            views = np.array([fingerprint(thumbnail), fingerprint(thumbnail[:, ::-1])])
            train, val = (_holds(text, views) for text in (self.train, self.val))
            found.append("train" if train else "val" if val else None)
        return found


def _holds(text: str, views: NDArray[np.uint8]) -> bool:
    known, wanted = _words(text), views.view(np.uint64).T
    different = np.bitwise_count(known[:, None] ^ wanted[:, :, None]).sum(axis=0, dtype=np.uint8)
    return bool((different <= _MOST_DIFFERENT_BITS).any())


@cache
def _words(text: str) -> NDArray[np.uint64]:
    return np.ascontiguousarray(unpack(text, np.uint64, BYTES // 8).T, np.uint64)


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
    and ``requirements`` holds each ``RequirementCheck`` with its ``text``.
    """

    images: int
    test: Scores
    top1_interval: list[float] | None = None
    test_torch: Scores
    agreement: float
    fp32_logit_error: float
    top1_without_rule: float | None = None
    declined: float | None = None
    requirements: list[dict[str, Any]] = []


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
    ``warnings`` begins with the texts of the ``findings``. An older bundle has no ``verdict``,
    ``rule``, ``unfamiliar`` or ``fingerprints``.
    """

    VERSION: ClassVar[int] = 5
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

    @property
    def has_thresholds(self) -> bool:
        rule = self.rule
        return bool(rule and (rule.claims or rule.floors or rule.sure_from is not None))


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
        raise FeatherbenchError(
            f"{folder} has no {BUNDLE_FILE}, so it is damaged or not a bundle. {Bundle.REMEDY}"
        )
    return Bundle.load(folder / BUNDLE_FILE)


def open_bundle(folder: Path) -> Shipped:
    """Open a bundle as ``run.py`` does its own folder, but validated and from any older format."""
    bundle = load_bundle(folder)
    return Shipped.of(bundle.provenance.model, folder, bundle.model_dump())
