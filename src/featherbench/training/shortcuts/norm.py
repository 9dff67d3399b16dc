"""Batch norm, and the activation after it, in as few passes over memory as they allow.

Going back, torch reads or writes a map eight times for the two, and this does five times. The
activation's slope is worked out again from the norm's input, so no map is kept for it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from featherbench.training.shortcuts import norm_passes
from featherbench.training.shortcuts.kernels import Floats, new_maps, pixels

_KINDS: dict[Callable[..., Any], int] = {
    functional.relu: norm_passes.RELU,
    torch.relu: norm_passes.RELU,
    functional.relu6: norm_passes.RELU6,
    functional.hardswish: norm_passes.HARDSWISH,
    functional.silu: norm_passes.SILU,
}


class Normalized(NamedTuple):
    """A norm's inputs. The ``moments`` are a mean and a variance, the batch's own if ``live``."""

    features: Tensor
    weight: Tensor
    bias: Tensor
    moments: Floats
    eps: float
    live: bool

    def arrays(self) -> tuple[Floats, Floats, Floats, Floats, float]:
        weight, bias = self.weight.detach().numpy(), self.bias.detach().numpy()
        return pixels(self.features), weight, bias, self.moments, self.eps


def normalized(
    features: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Normalized | None:
    """Takes the arguments of torch's ``batch_norm``, and moves the running statistics likewise."""
    if running_mean is None or running_var is None or weight is None or bias is None:
        return None
    # The compiled loops check no bounds, so torch is left to refuse these.
    shapes = {each.shape for each in (running_mean, running_var, weight, bias)}
    if shapes != {features.shape[1:2]} or features.numel() <= len(bias):
        return None
    running = running_mean.numpy(), running_var.numpy()
    moments = norm_passes.moments(pixels(features), *running, training, float(momentum))
    return Normalized(features, weight, bias, moments, float(eps), training)


def activation_of(func: Callable[..., Any], kwargs: dict[str, Any]) -> int | None:
    """Which of the activations that can follow a norm this call is, if any."""
    if func is functional.hardtanh and (kwargs.get("min_val"), kwargs.get("max_val")) == (0, 6):
        return norm_passes.RELU6
    return _KINDS.get(func)


class Norm(torch.autograd.Function):
    """Takes the fields of a ``Normalized``."""

    @staticmethod
    def forward(ctx: Any, *fields: Any) -> Tensor:
        norm = Normalized(*fields)
        _keep(ctx, norm, norm_passes.NONE)
        result = new_maps(*norm.features.shape)
        norm_passes.forward(*norm.arrays(), pixels(result))
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        return _backward(ctx, gradient)


class Activated(torch.autograd.Function):
    """Activates a ``Norm``'s result, and sends the gradient past it, straight to its inputs."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, call: partial[Tensor], kind: int, *fields: Any) -> Tensor:
        _keep(ctx, Normalized(*fields), kind)
        if kind == norm_passes.SILU and call.keywords.get("inplace"):
            norm_passes.silu_in_place(pixels(result).reshape(-1))
            activated = result
        else:
            activated = call()
        if activated is result:
            ctx.mark_dirty(result)
        return activated

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, None, *_backward(ctx, gradient)


def _keep(ctx: Any, norm: Normalized, kind: int) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*norm[:3])
    ctx.rest, ctx.kind = norm[3:], kind


def _backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
    if gradient is None:
        return (None,) * len(Normalized._fields)
    norm, result = Normalized(*ctx.saved_tensors, *ctx.rest), new_maps(*gradient.shape)
    to_weight, to_bias = norm_passes.backward(
        *norm.arrays(), norm.live, ctx.kind, pixels(gradient), pixels(result)
    )
    return result, torch.from_numpy(to_weight), torch.from_numpy(to_bias), None, None, None
