"""From a PyTorch model to an FP32 ONNX file that is known to give the same logits."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import nn

from featherbench.core.errors import FeatherbenchError
from featherbench.deploy.session import INPUT, OUTPUT, Floats

OPSET = 17
TOLERANCE = 1e-3
# Rounding error grows with a logit's size, so beyond this size the tolerance grows with it.
_USUAL_LOGIT = 10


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
        # The tracer warns of whatever might go wrong; `largest_logit_error` finds what did.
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


def torch_logits(model: nn.Module, images: Floats) -> Floats:
    with torch.no_grad():
        logits: Floats = model(torch.from_numpy(images)).numpy()
    return logits


def largest_logit_error(exported: Floats, reference: Floats) -> float:
    """The largest difference from PyTorch's logits. One past the tolerance is an error."""
    if exported.shape != reference.shape:
        raise ExportError(
            f"The ONNX file disagrees with PyTorch: it gives logits of shape {exported.shape} "
            f"in place of {reference.shape}."
        )
    if not np.isfinite(reference).all():
        raise ExportError("The checkpoint gives logits that are not finite, even in PyTorch.")
    errors = np.abs(exported - reference).max(axis=1)
    allowed = TOLERANCE * np.maximum(1, np.abs(reference).max(axis=1) / _USUAL_LOGIT)
    if wrong := np.count_nonzero(~(errors <= allowed)):
        raise ExportError(
            f"The ONNX file disagrees with PyTorch on {wrong} of {len(errors)} images: logits "
            f"differ by up to {errors.max():.3g}, and the limit is {TOLERANCE:g}. Control flow "
            "that depends on the input or on the batch size is the usual cause."
        )
    return float(errors.max())


def varies_with_input(logits: Floats) -> bool:
    """Whether images differ by more than the tolerance, without which parity proves nothing."""
    return bool(np.ptp(logits, axis=0).max() > TOLERANCE)
