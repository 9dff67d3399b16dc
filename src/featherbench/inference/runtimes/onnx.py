"""ONNX Runtime. Its file alone takes a batch of any size."""

import os
from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from featherbench.core.system import usable_cores
from featherbench.inference.session import FEATURES, INPUT, OUTPUT, Floats, Quantizer, Session

if TYPE_CHECKING:
    from torch import nn


PACKAGES = ("onnx",)
# 7-bit weights keep sums from saturating on an x86 CPU without VNNI, so they come first. Averaging
# takes an activation's range in a typical batch, which clips outliers.
INT8_SETTINGS = ("7bit_minmax", "7bit_averaged", "8bit_minmax", "8bit_averaged")
OPSET = 17
ONNX_FILE = "model.onnx"

_FATAL_ONLY = 4
_PROVIDERS = ["CPUExecutionProvider"]


def import_onnxruntime() -> ModuleType:
    """Call this before any other import of ``onnxruntime``, which reads the variable at start."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    # Its errors also arrive as exceptions, which we report ourselves.
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    return onnxruntime


def open_graph(path: Path, threads: int = 1) -> Any:
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    return runtime.InferenceSession(path, options, _PROVIDERS)


class OnnxSession(Session):
    TITLE = "ONNX Runtime"
    PACKAGE = "onnxruntime"
    FILES = (ONNX_FILE,)
    USAGE = """\
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
logits = session.run(None, {"images": batch})[0][0]"""

    def __init__(self, folder: Path, threads: int = 1, callers: int = 1) -> None:
        self._session = open_graph(folder / ONNX_FILE, threads)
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


def calibrate(fp32: Path, batches: Iterable[Floats]) -> Quantizer:
    """Do as ``quantize_static`` does, but with one pass over the images for all settings."""
    import_onnxruntime()
    from onnxruntime import quantization
    from onnxruntime.quantization.calibrate import TensorsData
    from onnxruntime.quantization.quant_utils import load_model_with_shape_infer
    from onnxruntime.quantization.registry import QDQRegistry, QLinearOpsRegistry

    operators = sorted({*QDQRegistry, *QLinearOpsRegistry})
    with TemporaryDirectory() as scratch:
        folded = Path(scratch, ONNX_FILE)
        quantization.quant_pre_process(fp32 / ONNX_FILE, folded, skip_symbolic_shape=True)
        model = load_model_with_shape_infer(folded)
        calibrator = quantization.MinMaxCalibrater(folded, operators)
    names, described = calibrator.select_tensors_to_calibrate(model)
    extremes = _extremes(model, [described[name] for name in sorted(names)], batches)

    def quantize(setting: str, folder: Path) -> None:
        low, high = (np.nanmean,) * 2 if setting.endswith("averaged") else (np.nanmin, np.nanmax)
        ranges = {
            name: (low(each[:, :1], axis=0), high(each[:, 1:], axis=0))
            for name, each in extremes.items()
        }
        quantizer = quantization.QDQQuantizer(
            deepcopy(model),
            per_channel=True,
            reduce_range=setting.startswith("7bit"),
            weight_qType=quantization.QuantType.QInt8,
            activation_qType=quantization.QuantType.QUInt8,
            tensors_range=TensorsData(quantization.CalibrationMethod.MinMax, ranges),
            nodes_to_quantize=[],
            nodes_to_exclude=_tail(model),
            op_types_to_quantize=operators,
            extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm"]},
        )
        quantizer.quantize_model()
        quantizer.model.save_model_to_file(str(folder / ONNX_FILE))

    return quantize


def _extremes(model: Any, tensors: list[Any], batches: Iterable[Floats]) -> dict[str, Floats]:
    """Find each tensor's least and greatest value in each batch, as ``[batches, 2]``.

    ONNX Runtime's own calibrator starts a spinning thread for every core of the host.
    """
    runtime, watched = import_onnxruntime(), deepcopy(model)
    del watched.graph.output[:]
    watched.graph.output.extend(tensors)
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = usable_cores()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = runtime.InferenceSession(watched.SerializeToString(), options, _PROVIDERS)

    def of_image(image: Floats) -> list[tuple[float, float]]:
        # One image at a time, since every tensor of the network is held at once.
        values = session.run(None, {INPUT: image[None]})
        return [(each.min(), each.max()) if each.size else (0, 0) for each in values]

    found = []
    for batch in batches:
        own = np.array([of_image(image) for image in batch], np.float32)
        found.append([own[..., 0].min(axis=0), own[..., 1].max(axis=0)])
    by_tensor = np.array(found).transpose(2, 0, 1)
    return {tensor.name: each for tensor, each in zip(tensors, by_tensor, strict=True)}


def _tail(model: Any) -> list[str]:
    """Name the last weighted node and all after it. A Gemm is spared, since it can give floats."""
    nodes = list(model.graph.node)
    weighted = (at for at, node in enumerate(nodes) if node.op_type in ("Conv", "Gemm", "MatMul"))
    return [node.name for node in nodes[max(weighted, default=0) :] if node.op_type != "Gemm"]
