"""A run's files in a runtime, scored on held-out images and compared with PyTorch."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from featherbench.core.system import usable_cores
from featherbench.export.convert import (
    ExportError,
    Written,
    as_export_error,
    check_parity,
    write_fp32,
    write_int8,
)
from featherbench.export.trained import Trained
from featherbench.inference.records import Int8Choice
from featherbench.inference.runtimes import converter_of, session_of
from featherbench.inference.session import Session
from featherbench.models.build import load_trained
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import HeldOut

CALIBRATION_IMAGES = 256
_CALIBRATION_BATCH = 4
_TRACED_BATCH = 2


@dataclass(frozen=True)
class Checked:
    """Some files' predictions. ``written``, ``logit_error`` and ``varies`` are of the FP32 ones."""

    val: Predictions
    test: Predictions
    torch_test: Predictions
    written: Written
    logit_error: float
    varies: bool
    int8: Int8Choice | None = None


def agreement(a: Predictions, b: Predictions) -> float:
    """The percentage of images that get the same answer."""
    return 100 * float(np.mean(a.predicted == b.predicted))


def export_fp32(trained: Trained, runtime: str, folder: Path) -> Checked:
    """Write the files, and raise ``ExportError`` unless they give the unfused model's logits."""
    run = trained.run
    model = load_trained(run.network, len(run.classes), run.shape, trained.checkpoint)
    example = next(trained.batches(trained.rows["train"], _TRACED_BATCH))
    written = write_fp32(runtime, model, example, folder)
    with as_export_error("Checking the exported file"):
        session = session_of(runtime)(folder, usable_cores())
        parity = check_parity(trained.logits, trained.rows["test"], model, session)
        return Checked(
            val=_predict(trained, session, "val"),
            test=trained.predictions("test", parity.exported),
            torch_test=trained.predictions("test", parity.reference),
            written=written,
            logit_error=parity.error,
            varies=parity.varies,
        )


def export_int8(
    trained: Trained, runtime: str, fp32: Checked, fp32_folder: Path, folder: Path
) -> Checked:
    """Calibrate on training images, choose the setting on validation images, then score it."""
    rows = np.random.default_rng(0).permutation(trained.rows["train"])[:CALIBRATION_IMAGES]
    load, val = session_of(runtime), {}
    with TemporaryDirectory() as scratch, as_export_error("Checking the int8 file"):
        for setting in converter_of(runtime).INT8_SETTINGS:
            tried = Path(scratch, setting)
            write_int8(
                runtime,
                fp32_folder,
                tried,
                setting,
                lambda: trained.batches(rows, _CALIBRATION_BATCH),
            )
            val[setting] = _predict(trained, load(tried, usable_cores()), "val")
        agreements = {setting: agreement(own, fp32.val) for setting, own in val.items()}
        best = max(agreements, key=agreements.__getitem__)
        shutil.copytree(Path(scratch, best), folder, dirs_exist_ok=True)
        return replace(
            fp32,
            val=val[best],
            test=_predict(trained, load(folder, usable_cores()), "test"),
            int8=Int8Choice(setting=best, val_agreement=agreements, calibration_images=len(rows)),
        )


def _predict(trained: Trained, session: Session, split: HeldOut) -> Predictions:
    logits = trained.logits(session, trained.rows[split])
    if not np.isfinite(logits).all():
        raise ExportError("The exported file gives logits that are not finite.")
    return trained.predictions(split, logits)
