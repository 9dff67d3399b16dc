"""LiteRT, which Android runs, converted by litert-torch and quantized by AI Edge Quantizer."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featherbench.core.system import usable_cores
from featherbench.inference.session import Floats, Quantizer, Session, Spares, joined

if TYPE_CHECKING:
    from torch import nn


PACKAGES = ("litert-torch", "ai-edge-quantizer")
INT8_SETTINGS = ("averaged",)

_TFLITE_FILE = "model.tflite"


class LitertSession(Session):
    TITLE = "LiteRT"
    PACKAGE = "ai-edge-litert"
    FILES = (_TFLITE_FILE,)
    USAGE = """\
from ai_edge_litert.interpreter import Interpreter

interpreter = Interpreter(str(folder / "model.tflite"))
interpreter.allocate_tensors()
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], batch)
interpreter.invoke()
logits = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0]"""

    def __init__(self, folder: Path, threads: int = 1, callers: int = 1) -> None:
        self._content, self._threads = (folder / _TFLITE_FILE).read_bytes(), threads
        self._interpreters = Spares()
        with self._interpreters.one(self._new_interpreter) as interpreter:
            self._input = interpreter.get_input_details()[0]["index"]
            self._outputs = [each["index"] for each in interpreter.get_output_details()]

    def _new_interpreter(self) -> Any:
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(model_content=self._content, num_threads=self._threads)
        interpreter.allocate_tensors()
        return interpreter

    def outputs(self, images: Floats) -> list[Floats]:
        found = []
        with self._interpreters.one(self._new_interpreter) as interpreter:
            for image in images:
                interpreter.set_tensor(self._input, image[None])
                interpreter.invoke()
                found.append([interpreter.get_tensor(index) for index in self._outputs])
        return joined(found)


def convert(model: "nn.Module", example: Floats, folder: Path) -> None:
    # The converter brings jax, which would look for accelerators and for a cloud's metadata.
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    import litert_torch
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    from featherbench.inference.runtimes.pooling import PlainPooling

    image = torch.from_numpy(example[:1])
    with PlainPooling():
        # torch.export loses its place in a pass that ends early, so it is given the pass's graph.
        if any(getattr(module, "ENDS_EARLY", False) for module in model.modules()):
            with torch.no_grad():
                model = make_fx(model, pre_dispatch=True)(image).eval()
        converted = litert_torch.convert(model, (image,))
    converted.export(str(folder / _TFLITE_FILE))


def calibrate(fp32: Path, batches: Iterable[Floats]) -> Quantizer:
    import ai_edge_quantizer
    from ai_edge_quantizer import qtyping, recipe
    from ai_edge_quantizer.algorithm_manager import AlgorithmName
    from ai_edge_quantizer.utils import tfl_flatbuffer_utils as flatbuffer

    content = (fp32 / _TFLITE_FILE).read_bytes()
    network, kinds = flatbuffer.read_model(content), qtyping.TFLOperationName
    quantizer = ai_edge_quantizer.Quantizer(content, recipe.static_wi8_ai8())
    graph = network.subgraphs[0]
    codes = (network.operatorCodes[each.opcodeIndex].builtinCode for each in graph.operators)
    found = [flatbuffer.TFL_OP_CODE_TO_NAME.get(code) for code in codes]
    weighted = (kinds.CONV_2D, kinds.FULLY_CONNECTED)
    last = max((at for at, kind in enumerate(found) if kind in weighted), default=0)
    # The input stays in floats, and so does all from the last weighted operator's output on.
    for end in (kinds.INPUT, kinds.OUTPUT):
        quantizer.update_quantization_recipe(".*", end, None, AlgorithmName.NO_QUANTIZE)
    for operator, kind in zip(graph.operators[last:], found[last:], strict=True):
        scope = f"^{re.escape(flatbuffer.get_op_scope(operator, graph.tensors))}$"
        if kind in weighted:
            quantizer.add_dynamic_config(scope, kind, num_bits=8)
        elif kind:
            quantizer.update_quantization_recipe(scope, kind, None, AlgorithmName.NO_QUANTIZE)
    (signature,) = network.signatureDefs
    name = signature.inputs[0].name.decode()
    images = [{name: image[None]} for batch in batches for image in batch]
    ranges = quantizer.calibrate(
        {signature.signatureKey.decode(): images}, num_threads=usable_cores()
    )
    quantized = quantizer.quantize(ranges, enable_progress_report=False)
    return lambda setting, folder: quantized.export_model(folder / _TFLITE_FILE)
