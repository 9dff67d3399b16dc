"""How fast this machine is just now: the time of a small network that never changes."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from featherbench.core.shape import InputShape
from featherbench.deploy.runtimes.onnx import ONNX_FILE, OPSET, OnnxSession
from featherbench.deploy.session import INPUT, OUTPUT, one_pass
from featherbench.profiling.timing import time_passes

_SHAPE = InputShape.of(48)
_CHANNELS = (3, 32, 64, 32)
_PASSES = 300
_IR_VERSION = 8


def yardstick_ms() -> float:
    with TemporaryDirectory() as folder:
        _write(Path(folder, ONNX_FILE))
        return median(time_passes(one_pass(OnnxSession(Path(folder)), _SHAPE), _PASSES))


def _write(path: Path) -> None:
    from onnx import TensorProto, helper, numpy_helper, save

    maps, nodes, weights = [INPUT, "first", "second", OUTPUT], [], []
    for at in range(len(maps) - 1):
        kernel = np.full((_CHANNELS[at + 1], _CHANNELS[at], 3, 3), 0.01, np.float32)
        weights.append(numpy_helper.from_array(kernel, f"kernel{at}"))
        nodes.append(helper.make_node("Conv", [maps[at], f"kernel{at}"], [maps[at + 1]]))
    graph = helper.make_graph(
        nodes,
        "yardstick",
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, [1, *_SHAPE.chw])],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, None)],
        weights,
    )
    opsets = [helper.make_opsetid("", OPSET)]
    save(helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION), path)
