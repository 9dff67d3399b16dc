"""The one timing of exported files, and the peak speed of this machine."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import numpy as np

from featherbench.core.config import ProfileConfig
from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import json_sha256
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.resources import cpu_latency
from featherbench.core.shape import ImageSize, InputShape
from featherbench.core.terminal import spending
from featherbench.export.cache import cache_folder, tools_of
from featherbench.inference.runtimes import session_of
from featherbench.inference.runtimes.onnx import ONNX_FILE, OPSET, OnnxSession
from featherbench.inference.session import INPUT, OUTPUT, one_pass
from featherbench.profiling.machine import describe_machine, too_many_threads
from featherbench.profiling.records import CountFields, Machine, Measurement
from featherbench.profiling.request import Subject
from featherbench.profiling.timing import time_interleaved, time_passes, with_timing

_TIMING_FILE = "timing.json"
_DENSE_SHAPE, _DENSE_CHANNELS, _DENSE_PASSES = InputShape.of(36), (3, 128, 128, 128, 128, 16), 20
_IR_VERSION = 8


class Workload(NamedTuple):
    """All that an exported file's latency depends on.

    Weights, seeds and recipes count only by the blocks that int8 leaves in float.
    """

    architecture: str
    image_size: ImageSize
    classes: int
    runtime: str
    float_blocks: tuple[int, ...] | None = None

    @classmethod
    def of(cls, network: str, shape: InputShape, classes: int, runtime: str) -> Self:
        return cls(*Subject(network, shape).key, classes, runtime)

    def row(self, model: str, machine: Machine, resource: str, **fields: Any) -> Measurement:
        """Make a row of a profile, which is not measured unless ``fields`` holds a value."""
        key = {"image_size": self.image_size, "classes": self.classes, "runtime": self.runtime}
        named = {"model": model, "machine": machine.name, "resource": resource, "value": None}
        return Measurement.model_validate(key | named | fields)


class Timing(Record):
    """The latencies of some workloads, from the same turns. ``ended`` is on ``time.time``."""

    machine: Machine
    protocol: ProfileConfig
    ended: float
    latencies: dict[str, list[Measurement]]

    def rows(self, model: str, workload: Workload) -> list[Measurement]:
        """Return a workload's latency at each thread count, under a model's name."""
        own = self.latencies[json_sha256(workload)]
        return [row.model_copy(update={"model": model}) for row in own]


@spending("timing")
def time_exports(
    layout: Layout,
    folders: Mapping[Workload, Path],
    protocol: ProfileConfig,
    reuse: Callable[[Timing], bool] = lambda earlier: False,
) -> Timing:
    """Time one export of each workload at batch 1, in turns, so that their figures compare.

    The last timing of the same workloads, protocol and machine is returned if ``reuse`` accepts it.
    """
    tools = [tools_of(runtime) for runtime in sorted({each.runtime for each in folders})]
    key = [sorted(map(json_sha256, folders)), protocol.model_dump(), tools]
    file = cache_folder(layout, "timings", key) / _TIMING_FILE
    with suppress(FeatherbenchError):
        if reuse(earlier := Timing.load(file)):
            return earlier
    machine = describe_machine()
    latencies: dict[str, list[Measurement]] = {json_sha256(each): [] for each in folders}
    for threads in protocol.threads:
        reason = too_many_threads(threads, machine.usable_cores)
        times_ms = {} if reason else _times_ms(folders, threads, protocol)
        for each in folders:
            row = each.row("", machine, cpu_latency(threads), threads=threads, reason=reason)
            latencies[json_sha256(each)].append(row if reason else with_timing(row, times_ms[each]))
    timing = Timing(machine=machine, protocol=protocol, ended=time.time(), latencies=latencies)
    timing.save(file)
    return timing


def static_rows(
    model: str, workload: Workload, mib: float | None, counts: list[CountFields], machine: Machine
) -> list[Measurement]:
    """Make the rows for the size of an export's files, and for its fused network's counts."""
    fields: list[CountFields] = [{"resource": "file_mib", "value": mib}, *counts]
    return [workload.row(model, machine, **each) for each in fields]


def unexported_rows(
    model: str, workload: Workload, failure: str, protocol: ProfileConfig, machine: Machine
) -> list[Measurement]:
    """Make the rows of a model that has no file, which say why."""
    columns = {"file_mib": None} | {cpu_latency(threads): threads for threads in protocol.threads}
    return [
        workload.row(model, machine, name, threads=threads, reason=f"cannot be exported. {failure}")
        for name, threads in columns.items()
    ]


@spending("timing")
def peak_gmacs_per_ms(int8: bool) -> float:
    """Measure one thread's rate in large dense convolutions, which no real network keeps up."""
    macs = sum(
        9 * before * after * (_DENSE_SHAPE.height - 2 * depth) ** 2
        for depth, (before, after) in enumerate(pairwise(_DENSE_CHANNELS), 1)
    )
    with TemporaryDirectory() as folder:
        _write_convolutions(Path(folder, ONNX_FILE), int8)
        call = one_pass(OnnxSession(Path(folder)), _DENSE_SHAPE)
        return macs / 1e9 / min(time_passes(call, _DENSE_PASSES))


def _times_ms(
    folders: Mapping[Workload, Path], threads: int, protocol: ProfileConfig
) -> dict[Workload, list[list[float]]]:
    # Each session has a thread pool of its own, so a thread count needs no fresh process.
    calls = {
        each: one_pass(session_of(each.runtime)(folder, threads), InputShape.of(each.image_size))
        for each, folder in folders.items()
    }
    return time_interleaved(calls, protocol)


def _write_convolutions(path: Path, int8: bool) -> None:
    """Write a chain of 3 x 3 convolutions without padding."""
    from onnx import TensorProto, helper, numpy_helper, save

    unsigned, signed = ["scale", "middle"], ["scale", "zero"]
    constants: dict[str, Any] = {}
    steps = []
    for at, (before, after) in enumerate(pairwise(_DENSE_CHANNELS)):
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
        "peak",
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, [1, *_DENSE_SHAPE.chw])],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    save(helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION), path)
