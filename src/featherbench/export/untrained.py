"""Exports with random weights, which cost what trained ones do."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.resources import fp32_form, is_quantized
from featherbench.core.shape import InputShape
from featherbench.core.terminal import spending
from featherbench.export.cache import cached, tools_of, trim
from featherbench.export.classifier import loaded_mib
from featherbench.export.errors import as_export_error
from featherbench.export.quantize import quantize_untrained
from featherbench.export.timing import Workload, static_rows
from featherbench.inference.runtimes import session_of
from featherbench.inference.session import Floats
from featherbench.profiling.records import CountFields, Machine, Measurement

_COUNTS_FILE = "counts.json"
_NOISE_IMAGES = 8
# A long search converts hundreds of networks.
_CACHE_MIB = 2000


class _Counts(Record):
    REMEDY: ClassVar[str] = "Delete its folder, which is only a cache."

    file_mib: float
    counts: list[CountFields]


@dataclass(frozen=True)
class UntrainedExport:
    workload: Workload
    folder: Path
    file_mib: float
    counts: list[CountFields]

    def rows(self, model: str, machine: Machine) -> list[Measurement]:
        return static_rows(model, self.workload, self.file_mib, self.counts, machine)


@spending("timing")
def export_untrained(
    layout: Layout, network: str, classes: int, shape: InputShape, runtime: str
) -> UntrainedExport:
    """Convert a network once for all of its checkpoints, or raise ``ExportError``."""
    workload = Workload.of(network, shape, classes, runtime)

    def quantize(folder: Path) -> None:
        fp32 = export_untrained(layout, network, classes, shape, fp32_form(runtime))
        quantize_untrained(runtime, fp32.folder, folder, _noise(shape))
        _save_counts(fp32.counts, shape, runtime, folder)

    convert = partial(_convert, network, classes, shape, runtime)
    fill = quantize if is_quantized(runtime) else convert
    folder = cached(layout, "untrained", [workload, tools_of(runtime)], fill)
    trim(folder, _CACHE_MIB)
    kept = _Counts.load(folder / _COUNTS_FILE)
    return UntrainedExport(workload, folder, kept.file_mib, kept.counts)


def _convert(network: str, classes: int, shape: InputShape, runtime: str, folder: Path) -> None:
    """Write the FP32 files, and check them against PyTorch on images of noise."""
    import torch

    from featherbench.export.convert import check_parity, write_fp32
    from featherbench.models.build import build_model, check_forward

    images = _noise(shape)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = build_model(network, classes, shape)
        check_forward(model, network, classes, shape)
        # With its initial statistics a network fades to denormal numbers, which are slow.
        with as_export_error("Setting its batch statistics"):
            torch.optim.swa_utils.update_bn([torch.from_numpy(images)], model)
    written = write_fp32(runtime, model.eval(), images[:2], folder)
    with as_export_error("Checking the exported file"):
        session = session_of(runtime)(folder)
        check_parity(lambda run, rows: run(images[rows]), np.arange(len(images)), model, session)
    _save_counts(written.counts, shape, runtime, folder)


def _save_counts(counts: list[CountFields], shape: InputShape, runtime: str, folder: Path) -> None:
    # The size is that of the longest way by which a photo could come to this shape.
    longest = InputShape.of(shape.size, "crop", (shape.height + 1, shape.width + 2))
    with as_export_error("Checking the exported file"):
        size = loaded_mib(runtime, folder, session_of(runtime)(folder), longest)
    _Counts(file_mib=size, counts=counts).save(folder / _COUNTS_FILE)


def _noise(shape: InputShape) -> Floats:
    draw, count = np.random.default_rng(0).standard_normal, _NOISE_IMAGES
    return draw((count, *shape.chw), np.float32) + draw((count, 3, 1, 1), np.float32)
