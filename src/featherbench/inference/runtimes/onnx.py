"""ONNX Runtime. Its file alone takes a batch of any size."""

import os
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from featherbench.inference.session import FEATURES, INPUT, OUTPUT, Floats, Session, joined

if TYPE_CHECKING:
    from torch import nn


PACKAGES = ("onnx",)
OPSET = 17
ONNX_FILE = "model.onnx"
# Marks a graph that finds its ranges as it runs, so that a batch's images would affect each other.
ONE_AT_A_TIME = "one_image_at_a_time"
PROVIDERS = ["CPUExecutionProvider"]

_FATAL_ONLY = 4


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
    return runtime.InferenceSession(path, options, PROVIDERS)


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
        self._one_at_a_time = ONE_AT_A_TIME in self._session.get_modelmeta().custom_metadata_map

    def outputs(self, images: Floats) -> list[Floats]:
        if self._one_at_a_time and len(images) > 1:
            return joined([self.outputs(image[None]) for image in images])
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
