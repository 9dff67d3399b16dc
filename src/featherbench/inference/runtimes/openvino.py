"""OpenVINO, from the ONNX file, with NNCF for int8."""

import ctypes
import os
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakSet

from featherbench.inference.runtimes import onnx
from featherbench.inference.session import Floats, Quantizer, Session, Spares, joined

if TYPE_CHECKING:
    from torch import nn


PACKAGES = ("onnx", "nncf")
# 7-bit weights keep sums from saturating on an x86 CPU without VNNI.
INT8_SETTINGS = ("7bit", "8bit")

_IR_FILE = "model.xml"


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
    FILES = (_IR_FILE, "model.bin")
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
            core.compile_model, core.read_model(folder / _IR_FILE), "CPU", settings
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
        _save(network, folder)


def calibrate(fp32: Path, batches: Iterable[Floats]) -> Quantizer:
    """Load the images. NNCF has no way to share a calibration between settings."""
    core = import_openvino().Core()
    import nncf

    images = [image[None] for batch in batches for image in batch]

    def quantize(setting: str, folder: Path) -> None:
        network = core.read_model(fp32 / _IR_FILE)
        narrow = nncf.OverflowFix.ENABLE if setting == "7bit" else nncf.OverflowFix.DISABLE
        quantized = nncf.quantize(
            network,
            nncf.Dataset(images),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(images),
            ignored_scope=nncf.IgnoredScope(names=_tail(network), validate=False),
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=narrow),
        )
        _save(quantized, folder)

    return quantize


def _tail(network: Any) -> list[str]:
    """Return the operators after the last weighted one."""
    operators = network.get_ordered_ops()
    kinds = [operator.get_type_name() for operator in operators]
    last = max(
        (at for at, kind in enumerate(kinds) if kind in ("Convolution", "MatMul")), default=0
    )
    return [operator.get_friendly_name() for operator in operators[last + 1 :]]


def _save(network: Any, folder: Path) -> None:
    import_openvino().save_model(network, folder / _IR_FILE, compress_to_fp16=False)
