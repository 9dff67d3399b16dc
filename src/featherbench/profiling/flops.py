"""Static costs: parameters, storage and multiply-accumulates.

A formula takes the operator's result, then its positional arguments, less any trailing defaults.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from featherbench.core.errors import FeatherbenchError
from featherbench.profiling.records import CountFields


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
    """Count the MACs of an einsum.

    They are half the operations of the best order of contraction, which numpy gives to four digits.
    """
    arrays = [np.broadcast_to(0, operand.shape) for operand in operands]
    _, report = np.einsum_path(equation, *arrays, optimize="optimal")
    (operations,) = re.findall(r"Optimized FLOP count: *(\S+)", report)
    return int(float(operations) / 2)


def _attention(out: Tensor, query: Tensor, key: Tensor, value: Tensor, *_: Any) -> int:
    """Count the MACs of attention.

    Each query meets each key and each value, whatever a mask then hides.
    """
    return out.shape[:-1].numel() * key.shape[-2] * (query.shape[-1] + value.shape[-1])


def _self_attention(_out: Any, x: Tensor, *_: Any) -> int:
    """Count the MACs of four projections, and the two products of attention."""
    tokens, width = x.shape[-2:]
    return x.numel() * (4 * width + 2 * tokens)


def _encoder_layer(out: Tensor, x: Tensor, *args: Any) -> int:
    """Count the MACs of attention, the two layers of the perceptron, and two layer norms."""
    hidden_weight = args[13]
    return _self_attention(out, x) + x.numel() * (2 * len(hidden_weight) + 2 * 5)


def _norm(_out: Tensor, x: Tensor, weight: Tensor | None, *_: Any) -> int:
    """Count the operations of a norm that works out its own mean and variance."""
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


class CounterError(FeatherbenchError):
    """An error for which the counter is at fault, and not the model that it was given."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"GMACs cannot be counted with torch {torch.__version__}: {cause}. This is a fault in "
            "featherbench: upgrade it, or install the torch that its requirements.txt names."
        )


def count_fields(model: nn.Module, name: str, image: torch.Tensor) -> list[CountFields]:
    """Work out the fields of a model's rows for ``params``, ``fp32_mib`` and ``gmacs``."""
    params = count_parameters(model)
    try:
        gmacs: dict[str, Any] = dict(
            zip(("value", "uncounted"), count_gmacs(model, image), strict=True)
        )
    except CounterError:
        raise
    except Exception as error:  # A model that runs may still fail while watched, in any way.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        gmacs = {"value": None, "reason": f"{name} fails while counted: {cause}"}
    return [
        {"resource": "params", "value": params},
        {"resource": "fp32_mib", "value": params * torch.float32.itemsize / 2**20},
        {"resource": "gmacs", **gmacs},
    ]


def count_parameters(model: nn.Module) -> int:
    """Count every parameter once, frozen or shared. Batch norm's statistics are buffers."""
    return sum(parameter.numel() for parameter in model.parameters())


def count_gmacs(model: nn.Module, image: torch.Tensor) -> tuple[float, dict[str, int]]:
    """Count a pass in eval mode, and say how often each operator that is left out ran.

    ``image`` is ``[1, 3, height, width]``. One multiply-accumulate is one MAC. Any error other
    than a ``CounterError`` is the model's.
    """
    _check_counter()
    tally = _watch(model.eval(), image)
    if tally.fault:
        raise CounterError(tally.fault)
    return tally.macs / 1e9, dict(sorted(tally.uncounted.items()))


class _Tally(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.macs = 0
        self.uncounted: Counter[str] = Counter()
        self.fault: str | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **kwargs or {})
        name = func.name().partition(".")[0]
        if name in MACS:
            try:
                self.macs += MACS[name](out, *args)
            except Exception as error:  # Raised here, it would pass for the model's own.
                self.fault = f"the formula for {name} failed with {error!r}"
        elif name not in FREE:
            self.uncounted[name] += 1
        return out


def _watch(forward: Callable[[torch.Tensor], object], image: torch.Tensor) -> _Tally:
    # The fast path would hide a transformer layer's activations and additions in one operator.
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        # In inference mode operators arrive whole, before torch splits them into kernels.
        with torch.inference_mode(), _Tally() as tally:
            forward(image)
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
    return tally


def _check_counter() -> None:
    """Check the counter on a small known computation.

    A torch that shows its operators in another way must not pass for a cheap or faulty model.
    """

    def forward(ones: torch.Tensor) -> torch.Tensor:
        x = functional.layer_norm(functional.conv2d(ones, ones), [1])
        return functional.linear(functional.scaled_dot_product_attention(x, x, x), ones[0, 0])

    expected = 1 + 4 + 2 + 1  # The convolution, norm, attention and linear layer of one value.
    try:
        tally = _watch(forward, torch.ones(1, 1, 1, 1))
    except Exception as error:
        raise CounterError(f"a trial count failed with {error!r}") from error
    if tally.macs != expected:
        raise CounterError(tally.fault or f"a trial count gave {tally.macs} MACs for {expected}")
