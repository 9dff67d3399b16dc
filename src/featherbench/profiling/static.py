"""Costs that are the same on every machine."""

import warnings

import torch
from torch import nn


def count_parameters(model: nn.Module) -> int:
    """Every parameter once, frozen or shared. Buffers such as batch-norm statistics are not."""
    return sum(parameter.numel() for parameter in model.parameters())


def count_gmacs(model: nn.Module, image: torch.Tensor) -> tuple[float, dict[str, int]]:
    """fvcore's count in eval mode, and the operators that it leaves out with how often each ran.

    ``image`` is ``[1, 3, height, width]``. One multiply-accumulate is one MAC.
    """
    with warnings.catch_warnings(), torch.no_grad():
        # fvcore rests on TorchScript, whose deprecation warnings no user can act on.
        warnings.simplefilter("ignore")
        from fvcore.nn import FlopCountAnalysis

        analysis = FlopCountAnalysis(model.eval(), image)
        analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False)
        return float(analysis.total()) / 1e9, dict(sorted(analysis.unsupported_ops().items()))
