"""Freezing the layers that run first, and folding their batch norm away.

Autograd records nothing before the first parameter that trains, so a frozen layer costs only its
forward pass. The state dict keeps its keys, and the frozen tensors their values.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

_PRODUCTS = (functional.conv2d, functional.linear, functional.multi_head_attention_forward)


class _Trace(TorchFunctionMode):
    """Watches functions and not modules, since attention reads weights of layers it never calls."""

    def __init__(self) -> None:
        super().__init__()
        self.work: dict[Tensor, int] = {}  # For each parameter, in the order of first use.
        self.uses: Counter[Tensor] = Counter()
        self.kernel_of: dict[Tensor | None, Tensor] = {}  # By a convolution's output.
        self.input_of: dict[Tensor | None, Tensor] = {}  # By a batch norm's running mean.

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        output = next(iter(tree_leaves(result)), None)
        if not isinstance(output, Tensor):
            return result
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        self.uses.update(tensors)
        for tensor in tensors:
            if isinstance(tensor, nn.Parameter):
                self.work.setdefault(tensor, 0)
        if func in _PRODUCTS:
            positions = output.numel() // output.shape[1 if func is functional.conv2d else -1]
            fused = func is functional.multi_head_attention_forward
            for weight in [t for t in tensors if t in self.work] if fused else tensors[1:2]:
                # A standardized kernel is no parameter, but comes from the last one to be read.
                owner = weight if weight in self.work else next(reversed(self.work), None)
                if owner is not None and weight.ndim > 1:
                    self.work[owner] += positions * weight.numel()
        if func is functional.conv2d:
            self.kernel_of[output] = tensors[1]
        elif func is functional.batch_norm and len(tensors) > 1:
            self.input_of[tensors[1]] = tensors[0]
        return result


def batch_norms(model: nn.Module) -> list[Any]:
    return [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]


@torch.no_grad()
def freeze(model: nn.Module, example: Tensor, share: float, head: list[Tensor]) -> list[nn.Module]:
    """Freeze the first layers, up to ``share`` of a pass's multiplications, but not the ``head``.

    Return the frozen batch norms, which must stay in eval mode. The model must not be moved to
    another device afterwards.
    """
    with _Trace() as trace:
        logits = model.eval()(example)
    total, spent, new = sum(trace.work.values()), 0, set(head)
    for parameter, work in trace.work.items():
        spent += work
        if spent > share * total or spent == total:
            break
        if parameter not in new:
            parameter.requires_grad_(False)
    norms = [norm for norm in batch_norms(model) if norm.affine and not norm.weight.requires_grad]

    folded = _fold(model, norms, trace)
    # A layer of a user's own may not use its weight and bias as torch's does.
    if not (model(example) - logits).abs().max() <= 1e-3 * logits.abs().max():
        for layer, name in folded:
            del layer.__dict__[name]
    return norms


def _fold(model: nn.Module, norms: list[Any], trace: _Trace) -> list[tuple[nn.Module, str]]:
    """Set attributes that hide the parameters from ``forward``, but not from the state dict."""
    convolutions: dict[Tensor | None, nn.Conv2d] = {
        layer.weight: layer for layer in model.modules() if isinstance(layer, nn.Conv2d)
    }
    hidden: list[tuple[nn.Module, str]] = []
    for norm in norms:
        between = trace.input_of.get(norm.running_mean)
        layer, rest = convolutions.get(trace.kernel_of.get(between)), _after_normalizing(norm)
        if between is None or layer is None or rest is None or layer.weight.requires_grad:
            continue
        if trace.uses[between] == trace.uses[layer.weight] == trace.uses[norm.weight] == 1:
            statistics = (norm.running_mean, norm.running_var, norm.eps)
            weight, bias = fuse_conv_bn_weights(
                layer.weight, layer.bias, *statistics, norm.weight, norm.bias
            )
            layer.__dict__.update(weight=weight.detach(), bias=bias.detach())
            norm.__dict__["forward"] = rest
            hidden += [(layer, "weight"), (layer, "bias"), (norm, "forward")]
    return hidden


def _after_normalizing(norm: Any) -> Callable[[Tensor], Tensor] | None:
    """What else a norm's ``forward`` does, if that is known."""
    if type(norm) is nn.BatchNorm2d:
        return lambda features: features
    if type(norm).__name__ == "BatchNormAct2d":  # timm's
        return lambda features: norm.act(norm.drop(features))
    return None
