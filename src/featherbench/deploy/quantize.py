"""Static, per-channel int8, with the setting that best keeps the FP32 model's answers."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from featherbench.deploy.session import INPUT, Floats, import_runtime


@dataclass(frozen=True)
class Setting:
    """``reduce_range`` keeps weights to 7 bits, so that sums cannot saturate on an x86 CPU without
    VNNI. ``average_ranges`` takes an activation's range in a typical batch, which clips outliers.
    """

    reduce_range: bool
    average_ranges: bool


# A tie goes to the earlier setting, so those that are safe on every CPU come first.
SETTINGS = {
    "7bit_minmax": Setting(reduce_range=True, average_ranges=False),
    "7bit_averaged": Setting(reduce_range=True, average_ranges=True),
    "8bit_minmax": Setting(reduce_range=False, average_ranges=False),
    "8bit_averaged": Setting(reduce_range=False, average_ranges=True),
}


class _Reader:
    """Batches in the form that ONNX Runtime's calibration asks for."""

    def __init__(self, batches: Iterator[Floats]) -> None:
        self._feeds = ({INPUT: batch} for batch in batches)

    def get_next(self) -> dict[str, Floats] | None:
        return next(self._feeds, None)


def write_best_int8(
    fp32: Path,
    path: Path,
    calibration: Callable[[], Iterator[Floats]],
    agreement_of: Callable[[Path], float],
) -> tuple[str, dict[str, float]]:
    """Try each setting and keep the best at ``path``. Return its name and every agreement."""
    import_runtime()
    from onnxruntime.quantization import QuantType, quant_pre_process, quantize_static

    agreements = {}
    with TemporaryDirectory() as folder, _without_warnings():
        folded = Path(folder, "folded.onnx")
        quant_pre_process(fp32, folded, skip_symbolic_shape=True)
        for name, setting in SETTINGS.items():
            candidate = Path(folder, name)
            quantize_static(
                folded,
                candidate,
                _Reader(calibration()),
                per_channel=True,
                reduce_range=setting.reduce_range,
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                extra_options={
                    "CalibMovingAverage": setting.average_ranges,
                    # Logits rounded to 256 levels would tie.
                    "OpTypesToExcludeOutputQuantization": ["Gemm"],
                },
            )
            agreements[name] = agreement_of(candidate)
        best = max(agreements, key=agreements.__getitem__)
        shutil.move(Path(folder, best), path)
    return best, agreements


@contextmanager
def _without_warnings() -> Iterator[None]:
    """The quantizer logs advice about single tensors, on which a user cannot act."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
