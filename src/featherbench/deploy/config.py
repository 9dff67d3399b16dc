"""The ``runtimes`` key of ``params.yaml``."""

from typing import Literal

from pydantic import Field

from featherbench.core.params import Params
from featherbench.core.study import Distinct

Runtime = Literal["torch", "onnx", "onnx_int8"]

RUNTIME_LABELS: dict[str, str] = {
    "torch": "eager PyTorch",
    "onnx": "ONNX FP32",
    "onnx_int8": "ONNX int8",
}


class DeployParams(Params):
    runtimes: Distinct[Runtime] = Field(default=["torch"], min_length=1)
