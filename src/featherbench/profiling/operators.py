"""What each of torch's operators costs in multiply-accumulates, by fvcore's conventions.

A formula takes the operator's result, then its positional arguments, less any trailing defaults.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor


def _convolution(out: Tensor, _x: Tensor, weight: Tensor, *_: Any) -> int:
    return out.numel() * weight.shape[1:].numel()


def _transposed(_out: Tensor, x: Tensor, weight: Tensor, *_: Any) -> int:
    return x.numel() * weight.shape[1:].numel()


def _either_convolution(out: Tensor, *args: Any) -> int:
    transposed = args[6]
    return (_transposed if transposed else _convolution)(out, *args)


def _linear(out: Tensor, x: Tensor, *_: Any) -> int:
    return out.numel() * x.shape[-1]


def _product(out: Tensor, left: Tensor, _right: Tensor) -> int:
    return out.numel() * left.shape[-1]


def _biased_product(out: Tensor, _bias: Tensor, left: Tensor, right: Tensor) -> int:
    return _product(out, left, right)


def _einsum(_out: Tensor, equation: str, operands: list[Tensor]) -> int:
    """Half the operations of the best order of contraction, which numpy gives to four digits."""
    arrays = [np.broadcast_to(0, operand.shape) for operand in operands]
    _, report = np.einsum_path(equation, *arrays, optimize="optimal")
    (operations,) = re.findall(r"Optimized FLOP count: *(\S+)", report)
    return int(float(operations) / 2)


def _attention(out: Tensor, query: Tensor, key: Tensor, value: Tensor, *_: Any) -> int:
    """Each query meets each key and each value, whatever a mask then hides."""
    return out.shape[:-1].numel() * key.shape[-2] * (query.shape[-1] + value.shape[-1])


def _self_attention(_out: Any, x: Tensor, *_: Any) -> int:
    """Four projections, and the two products of attention."""
    tokens, width = x.shape[-2:]
    return x.numel() * (4 * width + 2 * tokens)


def _encoder_layer(out: Tensor, x: Tensor, *args: Any) -> int:
    """Attention, the two layers of the perceptron, and two layer norms."""
    hidden_weight = args[13]
    return _self_attention(out, x) + x.numel() * (2 * len(hidden_weight) + 2 * 5)


def _norm(_out: Tensor, x: Tensor, weight: Tensor | None, *_: Any) -> int:
    """A norm that works out its own mean and variance."""
    return x.numel() * (4 if weight is None else 5)


def _shaped_norm(out: Tensor, x: Tensor, _shape: Any, weight: Tensor | None = None, *_: Any) -> int:
    return _norm(out, x, weight)


def _batch_norm(out: Tensor, x: Tensor, weight: Tensor | None, *args: Any) -> int:
    from_the_batch = args[3]
    return _norm(out, x, weight) if from_the_batch else x.numel() * (1 if weight is None else 2)


def _operators(names: str) -> list[str]:
    return [f"aten::{name}" for name in names.split()]


_BY_NAMES: dict[str, Callable[..., int]] = {
    "conv1d conv2d conv3d": _convolution,
    "conv_transpose1d conv_transpose2d conv_transpose3d": _transposed,
    "convolution _convolution": _either_convolution,
    "linear": _linear,
    "matmul linalg_matmul mm bmm": _product,
    "addmm baddbmm": _biased_product,
    "einsum": _einsum,
    "scaled_dot_product_attention": _attention,
    # Only a scripted model reaches these two, since it ignores the switch for the fast path.
    "_native_multi_head_attention": _self_attention,
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "batch_norm": _batch_norm,
    "instance_norm": _norm,
    "layer_norm group_norm": _shaped_norm,
    "adaptive_avg_pool2d": lambda _out, x, *_: x.numel(),
    "upsample_nearest2d": lambda out, *_: out.numel(),
    "upsample_bilinear2d grid_sampler": lambda out, *_: 4 * out.numel(),
}
MACS = {operator: macs for names, macs in _BY_NAMES.items() for operator in _operators(names)}

# These move, select, compare or make values, so they are not reported as left out.
FREE = frozenset(
    _operators(
        "__and__ _local_scalar_dense alias arange bitwise_not cat chunk clamp clamp_ "
        "constant_pad_nd contiguous copy_ detach detach_ dropout empty eq expand flatten floor "
        "floor_divide full full_like gather ge gt index index_put_ is_nonzero item lift_fresh "
        "masked_fill max narrow new_empty new_full new_zeros nonzero ones permute relu relu_ "
        "remainder reshape roll select slice split split_with_sizes squeeze stack t to transpose "
        "type_as unbind unsqueeze unsqueeze_ view zeros zeros_like"
    )
)
