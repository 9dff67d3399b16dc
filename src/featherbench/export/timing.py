"""The size and latency of exported files, and the speed of this machine."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from featherbench.core.config import ProfileConfig
from featherbench.core.resources import cpu_latency
from featherbench.core.shape import InputShape
from featherbench.inference.runtimes import session_of
from featherbench.inference.runtimes.onnx import ONNX_FILE, OPSET, OnnxSession
from featherbench.inference.session import INPUT, OUTPUT, one_pass
from featherbench.profiling.machine import too_many_threads
from featherbench.profiling.records import Machine, Measurement
from featherbench.profiling.timing import time_interleaved, time_passes, with_timing
from featherbench.runs.records import Run


def blank_row(run: Run, runtime: str, machine: Machine) -> Measurement:
    """Names one export's rows for the other functions here."""
    return Measurement(
        model=run.model,
        image_size=run.image_size,
        classes=len(run.classes),
        machine=machine.name,
        runtime=runtime,
        resource="file_mib",
        value=None,
    )


def unmeasured(row: Measurement, reason: str, config: ProfileConfig) -> list[Measurement]:
    """The rows of a model that has no file."""
    rows = [row, *(_latency_row(row, threads) for threads in config.threads)]
    return [each.model_copy(update={"reason": reason}) for each in rows]


def static_rows(row: Measurement, folder: Path, counts: list[dict[str, Any]]) -> list[Measurement]:
    size = sum((folder / name).stat().st_size for name in session_of(row.runtime).FILES)
    return [Measurement(**dict(row) | fields) for fields in ({"value": size / 2**20}, *counts)]


def latency_rows(
    folders: Mapping[Path, Measurement], config: ProfileConfig, machine: Machine
) -> dict[Path, list[Measurement]]:
    """Each export's latency at batch 1 for each thread count, with their rounds interleaved."""
    measured: dict[Path, list[Measurement]] = {folder: [] for folder in folders}
    for threads in config.threads:
        reason = too_many_threads(threads, machine.usable_cores)
        # Each session has a thread pool of its own, so a thread count needs no fresh process.
        calls = {
            str(folder): one_pass(session_of(row.runtime)(folder, threads), _shape(row))
            for folder, row in ({} if reason else folders).items()
        }
        times_ms = time_interleaved(calls, config)
        for folder, row in folders.items():
            own = _latency_row(row, threads).model_copy(update={"reason": reason})
            measured[folder].append(own if reason else with_timing(own, times_ms[str(folder)]))
    return measured


def _shape(row: Measurement) -> InputShape:
    assert row.image_size
    return InputShape.of(row.image_size)


def _latency_row(row: Measurement, threads: int) -> Measurement:
    return row.model_copy(update={"resource": cpu_latency(threads), "threads": threads})


_SHAPE = InputShape.of(48)
_CHANNELS = (3, 32, 64, 32)
_PASSES = 300
_DENSE_SHAPE, _DENSE_CHANNELS, _DENSE_PASSES = InputShape.of(36), (3, 128, 128, 128, 128, 16), 20
_IR_VERSION = 8


def yardstick_ms() -> float:
    return median(_times_ms(_SHAPE, _CHANNELS, _PASSES, int8=False))


def peak_gmacs_per_ms(int8: bool) -> float:
    """One thread's best rate in large dense convolutions, which no real network keeps up."""
    macs = sum(
        9 * before * after * (_DENSE_SHAPE.height - 2 * depth) ** 2
        for depth, (before, after) in enumerate(pairwise(_DENSE_CHANNELS), 1)
    )
    return macs / 1e9 / min(_times_ms(_DENSE_SHAPE, _DENSE_CHANNELS, _DENSE_PASSES, int8))


def _times_ms(shape: InputShape, channels: tuple[int, ...], passes: int, int8: bool) -> list[float]:
    with TemporaryDirectory() as folder:
        _write(Path(folder, ONNX_FILE), shape, channels, int8)
        return time_passes(one_pass(OnnxSession(Path(folder)), shape), passes)


def _write(path: Path, shape: InputShape, channels: tuple[int, ...], int8: bool) -> None:
    """A chain of 3 x 3 convolutions without padding."""
    from onnx import TensorProto, helper, numpy_helper, save

    unsigned, signed = ["scale", "middle"], ["scale", "zero"]
    constants: dict[str, Any] = {}
    steps = []
    for at, (before, after) in enumerate(pairwise(channels)):
        kernel, size = f"kernel{at}", (after, before, 3, 3)
        constants[kernel] = np.ones(size, np.int8) if int8 else np.full(size, 0.01, np.float32)
        quantized = ("QLinearConv", [*unsigned, kernel, *signed, *unsigned])
        steps.append(quantized if int8 else ("Conv", [kernel]))
    if int8:
        constants |= {"scale": np.float32(0.01), "middle": np.uint8(128), "zero": np.int8(0)}
        steps = [("QuantizeLinear", unsigned), *steps, ("DequantizeLinear", unsigned)]
    maps = [INPUT, *(f"map{at}" for at in range(1, len(steps))), OUTPUT]
    graph = helper.make_graph(
        [
            helper.make_node(op, [maps[at], *rest], [maps[at + 1]])
            for at, (op, rest) in enumerate(steps)
        ],
        "yardstick",
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, [1, *shape.chw])],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    save(helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION), path)
