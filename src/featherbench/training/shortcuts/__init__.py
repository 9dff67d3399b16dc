"""Quicker ways to a CPU's slowest operations. They compute the same, but round differently.

They take the place of torch's functions and not of layers, so they reach any architecture.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from featherbench.training.shortcuts import small_maps, winograd
from featherbench.training.shortcuts.depthwise import Depthwise
from featherbench.training.shortcuts.kernels import new_maps, use_torchs_threads
from featherbench.training.shortcuts.norm import (
    Activated,
    Norm,
    Normalized,
    activation_of,
    normalized,
)


class Shortcuts(TorchFunctionMode):
    """Run a model's forward pass under this. Its backward pass then follows suit."""

    # The latest batch norm's result, how often it had then been written to, and its inputs.
    latest: tuple[Tensor, int, Normalized] | None = None

    def __enter__(self) -> Self:
        use_torchs_threads()
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        self.latest = None
        super().__exit__(*error)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, result = kwargs or {}, None
        if func is functional.conv2d and args and _is_usual(args[0]):
            result = _convolve(*args, **kwargs)
        elif func is functional.adaptive_avg_pool2d and _is_usual(args[0]):
            result = _pool(*args, **kwargs)
        elif func is functional.batch_norm and _is_usual(args[0]):
            result = self._normalize(normalized(*args, **kwargs))
        elif args and (kind := activation_of(func, kwargs)):
            result = self._activate(args[0], partial(func, *args, **kwargs), kind)
        return func(*args, **kwargs) if result is None else result

    def _normalize(self, norm: Normalized | None) -> Tensor | None:
        if norm is None:
            return None
        result: Tensor = Norm.apply(*norm)
        self.latest = result, result._version, norm
        return result

    def _activate(self, features: Tensor, call: partial[Tensor], kind: int) -> Tensor | None:
        if not self.latest:
            return None
        result, version, norm = self.latest
        if features is not result or features._version != version:
            return None
        activated: Tensor = Activated.apply(features, call, kind, *norm)
        return activated


@cache
@torch.enable_grad()
def compile_kernels() -> None:
    """Run each loop once, so that no epoch includes compiling or loading it."""
    maps, weight = new_maps(2, 2, 3, 3).zero_().requires_grad_(), torch.ones(2, 2, 3, 3)
    with Shortcuts():
        mean, variance, scale, shift = torch.ones(4, 2)
        maps = functional.batch_norm(maps, mean, variance, scale, shift, training=True)
        maps = Depthwise.apply(functional.silu(maps, inplace=True), weight[:, :1], 1, 1)
        if winograd.LIMITS_HERE:
            maps = winograd.Winograd.apply(maps, weight)
    maps.sum().backward()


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
    step, margin = _same_both_ways(stride), _same_both_ways(padding)
    if (
        not step
        or margin is None
        or not 1 < side == weight.shape[2]
        or _same_both_ways(dilation) != 1
    ):
        return None
    centred, learns = side == 2 * margin + 1, weight.requires_grad and torch.is_grad_enabled()
    if groups == step == 1 and centred and winograd.suits(features, weight):
        result = winograd.Winograd.apply(features, weight)
    elif groups == 1 and centred and learns and small_maps.suits(features, step):
        result = small_maps.convolve(features, weight, step)
    elif groups == len(weight) == features.shape[1] and learns:
        result = Depthwise.apply(features, weight, step, margin)
    else:
        return None
    return result if bias is None else result + bias[:, None, None]


def _same_both_ways(setting: Any) -> int | None:
    sides = set(setting) if isinstance(setting, tuple | list) else {setting}
    side = sides.pop()
    return side if isinstance(side, int) and not sides else None


def _pool(features: Tensor, output_size: Any) -> Tensor | None:
    """The gradient of a sum is a view, where that of a mean is written out in full."""
    if output_size not in (1, (1, 1)) or not features.requires_grad:
        return None
    mean = features.sum((2, 3)) / (features.shape[2] * features.shape[3])
    return mean[:, None, None].permute(0, 3, 1, 2)
