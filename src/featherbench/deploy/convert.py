"""From a PyTorch model to an FP32 ONNX file."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import torch
from torch import nn

from featherbench.core.errors import FeatherbenchError
from featherbench.deploy.session import INPUT, OUTPUT, Floats

OPSET = 17


class ExportError(FeatherbenchError):
    """This model cannot be exported faithfully. A study records that, and goes on."""


@contextmanager
def as_export_error(step: str) -> Iterator[None]:
    """The exporter, the quantizer and a user's model share no type of error."""
    try:
        yield
    except (FeatherbenchError, OSError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ExportError(f"{step} failed: {cause}") from None


def fuse(model: nn.Module) -> None:
    """Merge, in place, the training-time branches of any timm network in the model.

    Other modules are left alone: timm calls any attribute named ``fuse``, and in a user's model
    that may be a layer.
    """
    if type(model).__module__.startswith("timm."):
        from timm.utils import reparameterize_model

        reparameterize_model(model, inplace=True)
    else:
        for child in model.children():
            fuse(child)


def write_onnx(model: nn.Module, example: Floats, path: Path) -> bool:
    """Write a copy of the model with a free batch dimension. Return whether it was fused."""
    with as_export_error("Fusing"):
        fused = deepcopy(model).eval()
        fuse(fused)
    with as_export_error("Conversion to ONNX"), warnings.catch_warnings():
        # The tracer warns of whatever might go wrong; the check of parity finds what did.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            fused.eval(),
            (torch.from_numpy(example),),
            str(path),
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_axes={INPUT: {0: "batch"}, OUTPUT: {0: "batch"}},
            opset_version=OPSET,
            # The tracer is ten to twenty times quicker than dynamo, and needs no onnxscript.
            dynamo=False,
        )
    return fused.state_dict().keys() != model.state_dict().keys()
