"""Counting a network as the catalogue lists it."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from featherbench.core.shape import InputShape
from featherbench.export.convert import fuse
from featherbench.models.build import build_model
from featherbench.models.checkpoints import FEWEST_CLASSES, SMALL_SIDE, Counts
from featherbench.profiling.flops import count_gmacs, count_parameters

_SMALL = InputShape.of(SMALL_SIDE)


def count(name: str, shape: InputShape) -> Counts:
    """Count a fused network. Under ``torch.device("meta")`` most networks take no memory."""
    model, outputs = _fused(name, shape), []

    def keep(layer: nn.Module, inputs: Any, output: Tensor) -> None:
        outputs.append(output.numel())

    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(keep)
    gmacs, params, small_gmacs = _gmacs(model, shape), count_parameters(model), None
    with suppress(Exception):  # A network refuses a size in any way that it likes.
        small = _fused(name, _SMALL)
        small_gmacs, params = _gmacs(small, _SMALL), min(params, count_parameters(small))
    side = round((shape.height * shape.width) ** 0.5)
    return Counts(side, params, gmacs, small_gmacs, sum(outputs), len(outputs))


def _fused(name: str, shape: InputShape) -> nn.Module:
    model = build_model(name, FEWEST_CLASSES, shape).eval()
    fuse(model)
    return model


def _gmacs(model: nn.Module, shape: InputShape) -> float:
    return float(f"{count_gmacs(model, torch.zeros(1, *shape.chw))[0]:.4g}")
