"""Quicker ways to a CPU's slowest operations. They compute the same, but round differently.

They take the place of torch's functions and not of layers, so they reach any architecture.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from featherbench.training.shortcuts import depthwise, small_maps, winograd
from featherbench.training.shortcuts.silu import SlopedSilu


class Shortcuts(TorchFunctionMode):
    """Run a model's forward pass under this. Its backward pass then follows suit."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        shortcut, kwargs = _SHORTCUTS.get(func), kwargs or {}
        if shortcut and args and _is_usual(args[0]):
            result = shortcut(*args, **kwargs)
            if result is not None:
                return result
        return func(*args, **kwargs)


def _is_usual(features: Tensor) -> bool:
    return (
        features.ndim == 4
        and features.dtype == torch.float32
        and features.is_contiguous(memory_format=torch.channels_last)
    )


def _convolve(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    side = weight.shape[-1]
    step = next((step for step in (1, 2) if stride in (step, (step, step))), None)
    centred = weight.shape[2] == side and side % 2 and padding in (side // 2, (side // 2,) * 2)
    learns = weight.requires_grad and torch.is_grad_enabled()
    if not (step and centred and learns and dilation in (1, (1, 1))):
        return None
    if groups == 1 and small_maps.suits(features, weight, step):
        result = small_maps.convolve(features, weight, step)
    elif groups == step == 1 and winograd.suits(features, weight):
        result = winograd.Winograd.apply(features, weight)
    elif (
        step == 1
        and groups == len(weight) == features.shape[1]
        and depthwise.suits(features, weight)
    ):
        result = depthwise.WideDepthwise.apply(features, weight)
    else:
        return None
    return result if bias is None else result + bias[:, None, None]


def _silu(features: Tensor, inplace: bool = False) -> Tensor | None:
    return SlopedSilu.apply(features, inplace) if features.requires_grad else None


def _pool(features: Tensor, output_size: Any) -> Tensor | None:
    """The gradient of a sum is a view, where that of a mean is written out in full."""
    if output_size not in (1, (1, 1)) or not features.requires_grad:
        return None
    mean = features.sum((2, 3)) / (features.shape[2] * features.shape[3])
    return mean[:, None, None].permute(0, 3, 1, 2)


_SHORTCUTS: dict[Callable[..., Any], Callable[..., Tensor | None]] = {
    functional.conv2d: _convolve,
    functional.silu: _silu,
    functional.adaptive_avg_pool2d: _pool,
}
