"""Depthwise kernels wider than 3, whose gradient oneDNN computes quickly only in strips of 3."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

_STRIP = 3


def suits(weight: Tensor) -> bool:
    return weight.shape[-1] > _STRIP and weight.requires_grad and torch.is_grad_enabled()


class WideDepthwise(torch.autograd.Function):
    """At stride 1, with the padding that keeps the map's size."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(features, weight)
        return conv2d(features, weight, None, 1, weight.shape[-1] // 2, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        features, weight = ctx.saved_tensors
        half, groups = weight.shape[-1] // 2, len(weight)
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        padded, strips = pad(features, (half, half)), []
        for start in range(0, weight.shape[-1], _STRIP):
            strip = weight[..., start : start + _STRIP]
            met = padded.narrow(3, start, features.shape[-1] + strip.shape[-1] - 1)
            met = met.contiguous(memory_format=torch.channels_last)
            strips.append(
                torch.nn.grad.conv2d_weight(met, strip.shape, gradient, 1, (half, 0), 1, groups)
            )
        return conv2d(gradient, weight.flip(2, 3), None, 1, half, 1, groups), torch.cat(strips, 3)
