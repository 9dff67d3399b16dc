"""LiteRT, which Android runs, converted by litert-torch."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featherbench.inference.session import Floats, Session, Spares, joined

if TYPE_CHECKING:
    from torch import nn


PACKAGES = ("litert-torch", "ai-edge-quantizer")
TFLITE_FILE = "model.tflite"


class LitertSession(Session):
    TITLE = "LiteRT"
    PACKAGE = "ai-edge-litert"
    FILES = (TFLITE_FILE,)
    USAGE = """\
from ai_edge_litert.interpreter import Interpreter

interpreter = Interpreter(str(folder / "model.tflite"))
interpreter.allocate_tensors()
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], batch)
interpreter.invoke()
logits = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0]"""

    def __init__(self, folder: Path, threads: int = 1, callers: int = 1) -> None:
        self._content, self._threads = (folder / TFLITE_FILE).read_bytes(), threads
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
    converted.export(str(folder / TFLITE_FILE))
