"""How fast this machine is just now: by networks that never change, and need no torch."""

from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from featherbench.core.shape import InputShape
from featherbench.deploy.runtimes.onnx import ONNX_FILE, OPSET, OnnxSession
from featherbench.deploy.session import INPUT, OUTPUT, one_pass
from featherbench.profiling.timing import time_passes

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
