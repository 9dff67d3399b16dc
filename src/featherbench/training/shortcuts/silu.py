"""SiLU with its slope worked out on the way forward, which saves a second exponential."""

from typing import Any

import torch
from torch import Tensor


class SlopedSilu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, inplace: bool) -> Tensor:
        gate = features.sigmoid()
        if inplace:
            ctx.mark_dirty(features)
        result = features.mul_(gate) if inplace else features * gate
        # The slope is gate + result * (1 - gate).
        ctx.save_for_backward(gate.lerp_(gate.new_ones(()), result))
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0] * gradient, None
