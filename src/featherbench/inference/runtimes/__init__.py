"""One module for each runtime, with a ``Session`` and what ``Converter`` lists.

A module imports its runtime's packages only inside its functions, and with their telemetry off.
"""

from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from featherbench.core.errors import FeatherbenchError
from featherbench.core.resources import EAGER, fp32_form
from featherbench.core.system import usable_cores
from featherbench.inference.runtimes.litert import LitertSession
from featherbench.inference.runtimes.ncnn import NcnnSession
from featherbench.inference.runtimes.onnx import OnnxSession, import_onnxruntime
from featherbench.inference.runtimes.openvino import OpenvinoSession
from featherbench.inference.session import Floats, Session

if TYPE_CHECKING:
    from torch import nn


SESSIONS: dict[str, type[Session]] = {
    "onnx": OnnxSession,
    "openvino": OpenvinoSession,
    "ncnn": NcnnSession,
    "litert": LitertSession,
}

_LIMITS = {"litert": " That takes x86-64 Linux or macOS, and Python 3.13 or earlier."}


class Converter(Protocol):
    """The interface of a runtime's converter.

    ``PACKAGES`` are those that write and quantize the files.
    """

    PACKAGES: tuple[str, ...]

    def convert(self, model: "nn.Module", example: Floats, folder: Path) -> None:
        """Write a model, which is in eval mode, as FP32 files."""


def session_of(runtime: str) -> type[Session]:
    return SESSIONS[fp32_form(runtime)]


def open_for_scoring(runtime: str, folder: Path) -> Session:
    """Load files for one caller on each usable core, with one thread for each.

    Threads that share a pass spin while they wait, which stalls when another program holds a core.
    """
    return session_of(runtime)(folder, threads=1, callers=usable_cores())


def converter_of(runtime: str) -> Converter:
    return cast(Converter, import_module(f"{__name__}.{fp32_form(runtime)}"))


def packages_of(runtime: str) -> tuple[str, ...]:
    return (*converter_of(runtime).PACKAGES, session_of(runtime).PACKAGE)


def is_installed(package: str) -> bool:
    return find_spec(package.replace("-", "_")) is not None


def check_installed(runtime: str) -> None:
    """Refuse a runtime whose packages are missing.

    The check is quick, and imports no runtime, so it can come before any training.
    """
    if runtime == EAGER:
        return
    if missing := [name for name in packages_of(runtime) if not is_installed(name)]:
        from featherbench.core.extras import install_advice

        extra = fp32_form(runtime)
        raise FeatherbenchError(
            f'The runtime "{runtime}" needs {" and ".join(missing)}. '
            f"{install_advice(extra)}{_LIMITS.get(extra, '')}"
        )


def versions_of(runtime: str) -> dict[str, str]:
    """Return the versions of all that shapes a runtime's files, or eager PyTorch's costs."""
    found, own = {}, () if runtime == EAGER else packages_of(runtime)
    for name in ("featherbench", "torch", "torchvision", "timm", "pillow", *own):
        # ONNX Runtime is published under several names.
        found[name] = import_onnxruntime().__version__ if name == "onnxruntime" else version(name)
    return found
