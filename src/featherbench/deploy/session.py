"""ONNX Runtime on the CPU, with its telemetry off."""

import os
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from featherbench.core.errors import FeatherbenchError

INPUT = "images"
OUTPUT = "logits"
Floats = NDArray[np.float32]

_FATAL_ONLY = 4


def require_extra(purpose: str, packages: tuple[str, ...] = ("onnx", "onnxruntime")) -> None:
    """Say what to install when a package of the ``onnx`` extra is absent."""
    if missing := [name for name in packages if not find_spec(name)]:
        raise FeatherbenchError(
            f"{purpose} needs {' and '.join(missing)}, from the onnx extra. Install it with "
            f'`pip install "featherbench[onnx]"`, or run `pip install {" ".join(missing)}`.'
        )


def import_runtime() -> ModuleType:
    """Call this before any other import of ``onnxruntime``, which reads the variable at start."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    # Its errors also arrive as exceptions, which we report ourselves.
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    return onnxruntime


class Session:
    """An ONNX file as a function from images to logits. Several threads may call it at once."""

    def __init__(self, path: Path, threads: int) -> None:
        runtime = import_runtime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        self._session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.image_shape: list[int] = self._session.get_inputs()[0].shape[1:]

    def __call__(self, images: Floats) -> Floats:
        logits: Floats = self._session.run([OUTPUT], {INPUT: images})[0]
        return logits
