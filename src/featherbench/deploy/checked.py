"""A run's ONNX files, each scored on held-out images and compared with PyTorch."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from featherbench.core.threads import usable_cores
from featherbench.deploy.convert import ExportError, as_export_error, write_onnx
from featherbench.deploy.parity import check_parity
from featherbench.deploy.quantize import write_best_int8
from featherbench.deploy.records import Int8Choice
from featherbench.deploy.session import Session
from featherbench.deploy.trained import Trained
from featherbench.models.build import load_trained
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import HeldOut

CALIBRATION_IMAGES = 256
_CALIBRATION_BATCH = 4
_TRACED_BATCH = 2


@dataclass(frozen=True)
class Checked:
    """One file's predictions. ``fused``, ``logit_error`` and ``varies`` are of the FP32 export."""

    val: Predictions
    test: Predictions
    torch_test: Predictions
    fused: bool
    logit_error: float
    varies: bool
    int8: Int8Choice | None = None


def agreement(a: Predictions, b: Predictions) -> float:
    """The percentage of images that get the same answer."""
    return 100 * float(np.mean(a.predicted == b.predicted))


def export_fp32(trained: Trained, path: Path) -> Checked:
    """Write the file, and raise ``ExportError`` unless it gives the unfused model's logits."""
    run = trained.run
    model = load_trained(run.network, len(run.classes), run.shape, trained.checkpoint)
    fused = write_onnx(model, next(trained.batches(trained.rows["train"], _TRACED_BATCH)), path)
    with as_export_error("Checking the ONNX file"):
        session = Session(path, usable_cores())
        parity = check_parity(trained, model, session)
        return Checked(
            val=_predict(trained, session, "val"),
            test=trained.predictions("test", parity.exported),
            torch_test=trained.predictions("test", parity.reference),
            fused=fused,
            logit_error=parity.error,
            varies=parity.varies,
        )


def export_int8(trained: Trained, fp32: Checked, fp32_path: Path, path: Path) -> Checked:
    """Calibrate on training images, choose the setting on validation images, then score it."""
    rows = np.random.default_rng(0).permutation(trained.rows["train"])[:CALIBRATION_IMAGES]

    def val_agreement(file: Path) -> float:
        return agreement(_predict(trained, Session(file, usable_cores()), "val"), fp32.val)

    with as_export_error("Quantization to int8"):
        setting, agreements = write_best_int8(
            fp32_path, path, lambda: trained.batches(rows, _CALIBRATION_BATCH), val_agreement
        )
        session = Session(path, usable_cores())
        return replace(
            fp32,
            val=_predict(trained, session, "val"),
            test=_predict(trained, session, "test"),
            int8=Int8Choice(
                setting=setting, val_agreement=agreements, calibration_images=len(rows)
            ),
        )


def _predict(trained: Trained, session: Session, split: HeldOut) -> Predictions:
    logits = trained.logits(session, trained.rows[split])
    if not np.isfinite(logits).all():
        raise ExportError("The ONNX file gives logits that are not finite.")
    return trained.predictions(split, logits)
