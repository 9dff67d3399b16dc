"""From a runtime's FP32 files to its int8 files. Nothing here imports torch."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from featherbench.export.errors import as_export_error, silenced
from featherbench.export.trained import Trained, agreement
from featherbench.inference.records import Int8Choice
from featherbench.inference.runtimes import converter_of, open_for_scoring
from featherbench.inference.session import Floats, Quantizer
from featherbench.runs.predictions import Predictions

_CALIBRATION_IMAGES = 256
_CALIBRATION_BATCH = 4
_STEP = "Quantization to int8"


def quantize_run(
    trained: Trained, runtime: str, fp32: Path, fp32_val: Predictions, folder: Path
) -> tuple[Int8Choice, Predictions]:
    """Calibrate on training images, and write the setting that agrees best with FP32.

    Return the choice, with its predictions for the validation images that made it.
    """
    write, images = _calibrate_on_training(trained, runtime, fp32)
    val, agreements = {}, {}
    with TemporaryDirectory() as scratch, as_export_error("Checking the int8 file"):
        for setting in converter_of(runtime).INT8_SETTINGS:
            write(setting, Path(scratch, setting))
            val[setting] = trained.predict(open_for_scoring(runtime, Path(scratch, setting)), "val")
            agreements[setting] = agreement(val[setting], fp32_val)
            if agreements[setting] == 100:  # A tie goes to the earlier setting.
                break
        best = max(agreements, key=agreements.__getitem__)
        shutil.copytree(Path(scratch, best), folder, dirs_exist_ok=True)
    choice = Int8Choice(setting=best, val_agreement=agreements, calibration_images=images)
    return choice, val[best]


def quantize_as(
    choice: Int8Choice, trained: Trained, runtime: str, fp32: Path, folder: Path
) -> None:
    """Calibrate on training images, and write a setting that is chosen already."""
    write, _ = _calibrate_on_training(trained, runtime, fp32)
    write(choice.setting, folder)


def write_int8(runtime: str, fp32: Path, folder: Path, images: Floats) -> None:
    """Quantize with the preferred setting, calibrated on one batch of images."""
    _calibrate(runtime, fp32, [images])(next(iter(converter_of(runtime).INT8_SETTINGS)), folder)


def _calibrate_on_training(trained: Trained, runtime: str, fp32: Path) -> tuple[Quantizer, int]:
    """Return what writes a setting, and on how many images it was calibrated."""
    rows = np.random.default_rng(0).permutation(trained.rows["train"])[:_CALIBRATION_IMAGES]
    return _calibrate(runtime, fp32, trained.batches(rows, _CALIBRATION_BATCH)), len(rows)


def _calibrate(runtime: str, fp32: Path, batches: Iterable[Floats]) -> Quantizer:
    with as_export_error(_STEP), silenced():
        quantize = converter_of(runtime).calibrate(fp32, batches)

    def write(setting: str, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with as_export_error(_STEP), silenced():
            quantize(setting, folder)

    return write
