"""From a runtime's FP32 files to its quantized ones. Nothing here imports torch."""

import shutil
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.special import softmax

from featherbench.core.resources import INT8
from featherbench.export.errors import as_export_error, silenced
from featherbench.export.quantizers import Network, Quantizer, tools_for
from featherbench.export.trained import Trained, agreement
from featherbench.inference.records import Int8Choice
from featherbench.inference.runtimes import open_for_scoring
from featherbench.inference.session import Floats
from featherbench.runs.predictions import Predictions

Blocks = tuple[int, ...]

# The share of probability that int8 may move. About as many answers change, most of them for one
# that is no worse.
_MOST_DRIFT = 0.04
_CALIBRATION_IMAGES, _CALIBRATION_BATCH = 128, 4
_RANKING_IMAGES, _JUDGING_IMAGES = 32, 96
_USUAL_MARGIN = 2
_STEP = "Quantization to int8"


def quantize_run(
    trained: Trained, runtime: str, fp32: Path, fp32_val: Predictions, folder: Path
) -> tuple[Int8Choice, Predictions]:
    """Calibrate on training images, and keep in float the blocks that validation images need.

    Their labels play no part. Return the choice, with its predictions for those images.
    """
    if not runtime.endswith(INT8):
        _shrink(runtime, fp32, folder)
        return _described(trained, runtime, folder, fp32_val, Int8Choice(setting="weights"))
    network, write = _calibrate_on_training(trained, runtime, fp32)
    rows = trained.sample("val", _JUDGING_IMAGES)
    with TemporaryDirectory() as scratch, as_export_error("Checking the int8 file"):
        wanted = trained.logits(open_for_scoring(runtime, fp32), rows)

        def drift_with(in_float: Blocks, images: int) -> float:
            shutil.rmtree(own := Path(scratch, "trial"), ignore_errors=True)
            write(in_float, own)
            found = trained.logits(open_for_scoring(runtime, own), rows[:images])
            return drift(found, wanted[:images])

        in_float = blocks_that_matter(len(network.blocks), drift_with)
    write(in_float, folder)
    return _described(trained, runtime, folder, fp32_val, _choice(trained, network, in_float))


def quantize_as(
    choice: Int8Choice, trained: Trained, runtime: str, fp32: Path, folder: Path
) -> None:
    """Calibrate on training images, and keep in float the blocks that are chosen already."""
    if runtime.endswith(INT8):
        _calibrate_on_training(trained, runtime, fp32).write(choice.float_blocks, folder)
    else:
        _shrink(runtime, fp32, folder)


def quantize_untrained(runtime: str, fp32: Path, folder: Path, images: Floats) -> None:
    """Quantize random weights, with as much in float as trained ones usually need."""
    if runtime.endswith(INT8):
        network, write = _calibrate(runtime, fp32, [images])
        write(range(0 if network.is_transformer else len(network.blocks) // 3), folder)
    else:
        _shrink(runtime, fp32, folder)


def blocks_that_matter(count: int, drift_with: Callable[[Blocks, int], float]) -> Blocks:
    """Return the fewest of the most sensitive blocks that bring the drift within its limit.

    ``drift_with`` takes the blocks in float, and the number of images to measure on.
    """

    @cache
    def suffices(in_float: Blocks) -> bool:
        return drift_with(tuple(sorted(in_float)), _JUDGING_IMAGES) <= _MOST_DRIFT

    def alone(block: int) -> float:
        return drift_with(tuple(at for at in range(count) if at != block), _RANKING_IMAGES)

    if suffices(()):
        return ()
    order = tuple(sorted(range(count), key=alone, reverse=True))
    needed = bisect_left(range(count), True, key=lambda size: suffices(order[:size]))
    return tuple(sorted(order[:needed]))


def drift(logits: Floats, wanted: Floats) -> float:
    """Return the mean total variation distance between two sets of softmaxes.

    A timid model's logits are magnified first, or no change in its answers would show.
    """
    top = np.sort(wanted, axis=1)[:, -2:]
    scale = max(1, _USUAL_MARGIN / max(float(np.median(np.diff(top))), 1e-12))
    gaps = np.abs(softmax(scale * logits, axis=1) - softmax(scale * wanted, axis=1))
    return float(np.nan_to_num(gaps.sum(axis=1) / 2, nan=1).mean())


def _choice(trained: Trained, network: Network, in_float: Blocks) -> Int8Choice:
    def layers(blocks: Collection[int]) -> int:
        return sum(bool(each.weights) for each in network.in_float(blocks))

    images = min(len(trained.rows["train"]), _CALIBRATION_IMAGES)
    return Int8Choice(
        setting="dynamic" if network.is_transformer else "static",
        calibration_images=0 if network.is_transformer else images,
        float_blocks=in_float,
        float_layers=layers(in_float),
        layers=layers(range(len(network.blocks))),
    )


def _described(
    trained: Trained, runtime: str, folder: Path, fp32_val: Predictions, choice: Int8Choice
) -> tuple[Int8Choice, Predictions]:
    with as_export_error("Checking the int8 file"):
        val = trained.predict(open_for_scoring(runtime, folder), "val")
    found = {"val_agreement": {choice.setting: agreement(val, fp32_val)}}
    return choice.model_copy(update=found), val


def _shrink(runtime: str, fp32: Path, folder: Path) -> None:
    with as_export_error(_STEP), silenced():
        tools_for(runtime).shrink(fp32, folder)


def _calibrate_on_training(trained: Trained, runtime: str, fp32: Path) -> Quantizer:
    rows = trained.sample("train", _CALIBRATION_IMAGES)
    return _calibrate(runtime, fp32, trained.batches(rows, _CALIBRATION_BATCH))


def _calibrate(runtime: str, fp32: Path, batches: Iterable[Floats]) -> Quantizer:
    with as_export_error(_STEP), silenced():
        network, quantize = tools_for(runtime).calibrate(fp32, batches)

    def write(in_float: Collection[int], folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with as_export_error(_STEP), silenced():
            quantize(in_float, folder)

    return Quantizer(network, write)
