"""OpenVINO, converted from the ONNX file."""

import ctypes
import os
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakSet

from featherbench.inference.runtimes import onnx
from featherbench.inference.session import Floats, Session, Spares, joined

if TYPE_CHECKING:
    from torch import nn


PACKAGES = ("onnx", "nncf")
IR_FILE = "model.xml"


def import_openvino() -> ModuleType:
    """Import OpenVINO without its telemetry.

    OpenVINO and NNCF send events as they are imported, unless they find no package to send.
    """
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = os.environ["NNCF_CI"] = "1"
    sys.modules.setdefault("openvino_telemetry", cast(ModuleType, None))
    import openvino

    return openvino


class OpenvinoSession(Session):
    TITLE = "OpenVINO"
    PACKAGE = "openvino"
    FILES = (IR_FILE, "model.bin")
    USAGE = """\
import sys

sys.modules["openvino_telemetry"] = None  # or the import reports to its makers
import openvino

exact = {"INFERENCE_PRECISION_HINT": "f32"}  # or it may compute in bf16 or fp16
logits = openvino.Core().compile_model(folder / "model.xml", "CPU", exact)(batch)[0][0]"""

    def __init__(self, folder: Path, threads: int = 1, callers: int = 1) -> None:
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads * callers,
            "NUM_STREAMS": callers,
            "ENABLE_HYPER_THREADING": True,  # Or it may use fewer threads than it is given.
            "ENABLE_CPU_PINNING": False,
        }
        core = import_openvino().Core()
        self._compile = partial(
            core.compile_model, core.read_model(folder / IR_FILE), "CPU", settings
        )
        self._model, self._requests = self._compile(), Spares()
        _OPEN_IN_OPENVINO.add(self)

    def _new_request(self) -> tuple[Any, Floats]:
        model = self._model = self._model or self._compile()
        request = model.create_infer_request()
        return request, request.get_input_tensor().data

    def leave_parent(self) -> None:
        """In a forked child, give up the compiled model, whose threads stayed with the parent."""
        # Freeing it would wait for those threads for ever, even at exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((self._model, self._requests)))
        self._model, self._requests = None, Spares()

    def outputs(self, images: Floats) -> list[Floats]:
        found = []
        with self._requests.one(self._new_request) as (request, given):
            for image in images:
                # Filling the request's own tensor is quicker than handing it a new one.
                given[0] = image
                found.append(list(request.infer().values()))
        return joined(found)


_OPEN_IN_OPENVINO: WeakSet[OpenvinoSession] = WeakSet()


def _leave_parent() -> None:
    for session in _OPEN_IN_OPENVINO:
        session.leave_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_parent)


def convert(model: "nn.Module", example: Floats, folder: Path) -> None:
    with TemporaryDirectory() as scratch:
        onnx.convert(model, example, Path(scratch))
        network = import_openvino().Core().read_model(Path(scratch, onnx.ONNX_FILE))
        network.reshape([1, *example.shape[1:]])
        save_ir(network, folder)


def save_ir(network: Any, folder: Path) -> None:
    import_openvino().save_model(network, folder / IR_FILE, compress_to_fp16=False)
