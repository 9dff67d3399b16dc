"""What trains and at which rate: freezing, parameter groups and the schedule.

Autograd records nothing before the first parameter that trains, so a frozen layer costs only its
forward pass. The state dict keeps its keys, and the frozen tensors their values.
"""

import math
from collections import Counter
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from featherbench.core.config import Recipe

_PRODUCTS = (functional.conv2d, functional.linear, functional.multi_head_attention_forward)


class _Trace(TorchFunctionMode):
    """A trace of a forward pass.

    It watches functions and not modules, since attention reads weights of layers it never calls.
    """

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
    """Return what else a norm's ``forward`` does, if that is known."""
    if type(norm) is nn.BatchNorm2d:
        return lambda features: features
    if type(norm).__name__ == "BatchNormAct2d":  # timm's
        return lambda features: norm.act(norm.drop(features))
    return None


# The size of weights at which `fine_tune` takes `lr` as it stands.
USUAL_WEIGHT = 0.14
# A probed head is near its place already.
HEAD_SHARE = 0.3
# Batch norm's scales and shifts are about ten times as large as the weights.
NORM_SHARE = 10
# A transformer lost what it had learned at the rate that suits networks with batch norm.
SHARE_WITHOUT_BATCH_NORM = 0.3
# Live statistics undo the drift that a step causes, so they allow a higher rate, and need one.
LIVE_NORM_SHARE = 3
_USUAL_PASSES = 40


def rate_share(has_live_norms: bool, passes: float) -> float:
    """Scale a fine-tuning's rate. Many ``passes`` over few images at the full rate overfit."""
    return (LIVE_NORM_SHARE if has_live_norms else 1) / math.sqrt(max(1, passes / _USUAL_PASSES))


def scheduled_rate(recipe: Recipe, epochs: int, steps_per_epoch: int, step: int) -> float:
    """Return the rate at a step of the whole run, counted from 0."""
    if recipe.warmup is None:
        done, whole = step // steps_per_epoch, epochs
    else:
        rising = max(1, round(recipe.warmup * epochs * steps_per_epoch))
        if step < rising:
            return recipe.lr * (step + 1) / rising
        done, whole = step - rising + 1, epochs * steps_per_epoch - rising + 1
    fall = (1 + math.cos(math.pi * done / whole)) / 2
    floor = min(recipe.min_lr, recipe.lr)
    return floor + (recipe.lr - floor) * fall


def parameter_groups(model: nn.Module, head: list[Tensor] | None) -> list[dict[str, Any]]:
    """Return what trains, each group with its ``share`` of the rate.

    Give the ``head`` to fine-tune.

    Adam moves every weight by about the rate, and checkpoints' weights differ tenfold in size. So a
    rate that barely moves one model ruins another, unless it follows that size.
    """
    training = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if head is None:
        return [{"params": training, "share": 1}]
    new = set(head)
    body = [parameter for parameter in training if parameter not in new]
    sizes = [p.detach().square().mean().sqrt().item() for p in body if p.ndim > 1]
    share = median([size for size in sizes if size] or [USUAL_WEIGHT]) / USUAL_WEIGHT
    share *= 1 if batch_norms(model) else SHARE_WITHOUT_BATCH_NORM
    of_norms = {parameter for norm in batch_norms(model) for parameter in norm.parameters()}
    groups = [
        ([p for p in body if p not in of_norms], share),
        ([p for p in body if p in of_norms], NORM_SHARE * share),
        ([p for p in training if p in new], HEAD_SHARE * share),
    ]
    return [{"params": own, "share": own_share} for own, own_share in groups if own]
