"""The names of the runtimes, as ``params.yaml``, flags and tables spell them."""

from typing import Literal

Exported = Literal[
    "onnx", "onnx_int8", "openvino", "openvino_int8", "ncnn", "litert", "litert_int8"
]
Runtime = Literal["torch", Exported]

EAGER = "torch"
INT8 = "_int8"
RUNTIME_LABELS: dict[str, str] = {
    EAGER: "eager PyTorch",
    "onnx": "ONNX FP32",
    "onnx_int8": "ONNX int8",
    "openvino": "OpenVINO FP32",
    "openvino_int8": "OpenVINO int8",
    "ncnn": "NCNN FP32",
    "litert": "LiteRT FP32",
    "litert_int8": "LiteRT int8",
}


def fp32_form(runtime: str) -> str:
    """``onnx`` for ``onnx_int8``. It also names the runtime's module and its extra."""
    return runtime.removesuffix(INT8)
