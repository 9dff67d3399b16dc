"""ONNX Runtime. Its file alone takes a batch of any size."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import TYPE_CHECKING

from featherbench.inference.session import FEATURES, INPUT, OUTPUT, Floats, Session

if TYPE_CHECKING:
    from torch import nn


PACKAGES = ("onnx",)
# 7-bit weights keep sums from saturating on an x86 CPU without VNNI, so they come first. Averaging
# takes an activation's range in a typical batch, which clips outliers.
INT8_SETTINGS = ("7bit_minmax", "7bit_averaged", "8bit_minmax", "8bit_averaged")
OPSET = 17
ONNX_FILE = "model.onnx"

_FATAL_ONLY = 4


def import_onnxruntime() -> ModuleType:
    """Call this before any other import of ``onnxruntime``, which reads the variable at start."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    # Its errors also arrive as exceptions, which we report ourselves.
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    return onnxruntime


class OnnxSession(Session):
    TITLE = "ONNX Runtime"
    PACKAGE = "onnxruntime"
    FILES = (ONNX_FILE,)
    USAGE = """\
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
logits = session.run(None, {"images": batch})[0][0]"""

    def __init__(self, folder: Path, threads: int = 1, callers: int = 1) -> None:
        runtime = import_onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        self._session = runtime.InferenceSession(
            folder / ONNX_FILE, options, ["CPUExecutionProvider"]
        )
        self._names = [each.name for each in self._session.get_outputs()]

    def outputs(self, images: Floats) -> list[Floats]:
        found: list[Floats] = self._session.run(self._names, {INPUT: images})
        return found


def convert(model: "nn.Module", example: Floats, folder: Path) -> None:
    import torch

    from featherbench.inference.runtimes.pooling import PlainPooling

    with torch.no_grad():
        outputs = model(torch.from_numpy(example))
    features = range(1, len(outputs)) if isinstance(outputs, tuple) else ()
    names = [OUTPUT, *map(FEATURES.format, features)]
    with PlainPooling():
        torch.onnx.export(
            model,
            (torch.from_numpy(example),),
            str(folder / ONNX_FILE),
            input_names=[INPUT],
            output_names=names,
            dynamic_axes={name: {0: "batch"} for name in (INPUT, *names)},
            opset_version=OPSET,
            # The tracer is ten to twenty times quicker than dynamo, and needs no onnxscript.
            dynamo=False,
        )


class _Reader:
    """Batches in the form that ONNX Runtime's calibration asks for."""

    def __init__(self, batches: Iterator[Floats]) -> None:
        self._feeds = ({INPUT: batch} for batch in batches)

    def get_next(self) -> dict[str, Floats] | None:
        return next(self._feeds, None)


def quantize(
    fp32: Path, folder: Path, setting: str, batches: Callable[[], Iterator[Floats]]
) -> None:
    import_onnxruntime()
    from onnxruntime.quantization import QuantType, quant_pre_process, quantize_static

    with TemporaryDirectory() as scratch:
        folded = Path(scratch, ONNX_FILE)
        quant_pre_process(fp32 / ONNX_FILE, folded, skip_symbolic_shape=True)
        quantize_static(
            folded,
            folder / ONNX_FILE,
            _Reader(batches()),
            per_channel=True,
            reduce_range=setting.startswith("7bit"),
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            nodes_to_exclude=_tail(folded),
            extra_options={
                "CalibMovingAverage": setting.endswith("averaged"),
                "OpTypesToExcludeOutputQuantization": ["Gemm"],
            },
        )


def _tail(path: Path) -> list[str]:
    """The last weighted node and all after it. A Gemm is spared, since it can give floats."""
    import onnx

    nodes = list(onnx.load(path).graph.node)
    weighted = (at for at, node in enumerate(nodes) if node.op_type in ("Conv", "Gemm", "MatMul"))
    return [node.name for node in nodes[max(weighted, default=0) :] if node.op_type != "Gemm"]
