"""Finding the head and the feature maps of any network, by watching one pass."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from math import isqrt, log
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

Head = nn.Linear | nn.Conv2d

Axes = Literal["channels_first", "channels_last", "tokens"]

_MOST_EXTRA_TOKENS = 8


def find_heads(model: nn.Module, wider: nn.Module) -> list[Head]:
    """Find the layers with one more output in ``wider``.

    That is the same network, built for one more class.
    """
    others = dict(wider.named_modules())
    return [
        layer
        for name, layer in model.named_modules()
        if isinstance(layer, Head)
        and isinstance(other := others.get(name), Head)
        and layer.weight.shape[2:] in ((), (1, 1))
        and other.weight.shape[:2] == (len(layer.weight) + 1, layer.weight.shape[1])
    ]


def pooled_input(head: Head, given: Tensor) -> Tensor:
    """Pool a head's input to ``[images, features]``. Some heads run at every position."""
    features = given.movedim(1, -1) if isinstance(head, nn.Conv2d) else given
    return features.reshape(len(features), -1, features.shape[-1]).mean(1)


def head_inputs(heads: list[Head], infer: Callable[[], object]) -> dict[Head, Tensor]:
    """Capture ``[images, features]`` for each head that runs during ``infer``."""
    seen: dict[Head, list[Tensor]] = {}

    def keep(head: Head, inputs: tuple[Tensor, ...]) -> None:
        seen.setdefault(head, []).append(pooled_input(head, inputs[0]).cpu())

    hooks = [head.register_forward_pre_hook(keep) for head in heads]
    try:
        infer()
    finally:
        for hook in hooks:
            hook.remove()
    return {head: torch.cat(parts) for head, parts in seen.items()}


@dataclass(frozen=True)
class FeatureMap:
    """The output of the module ``layer``.

    ``depth`` is the share of the network's parameters in the modules that have run by then. A
    ``block`` is a whole step of the network, and no branch inside one.
    """

    layer: str
    axes: Axes
    channels: int
    height: int
    width: int
    depth: float
    block: bool

    @property
    def cells(self) -> int:
        return self.height * self.width

    def grid(self, output: Tensor) -> Tensor:
        """Reshape a map to ``[images, channels, height, width]``, without any class token."""
        if self.axes == "channels_first":
            return output
        if self.axes == "tokens":
            output = output[:, -self.cells :].unflatten(1, (self.height, self.width))
        return output.permute(0, 3, 1, 2)

    def pooled(self, output: Tensor) -> Tensor:
        """Return a map's mean over the image, as ``[images, channels]``."""
        if self.axes == "channels_first":
            return adaptive_avg_pool2d(output, 1).flatten(1)
        return output.mean(1 if self.axes == "tokens" else (1, 2))


@contextmanager
def watching(model: nn.Module, layer: str, see: Callable[[Any], Tensor | None]) -> Iterator[None]:
    """Pass a layer's output to ``see``. A tensor that it returns takes the output's place."""
    with model.get_submodule(layer).register_forward_hook(lambda _, __, output: see(output)):
        yield


def feature_maps(model: nn.Module, images: Tensor) -> list[FeatureMap]:
    """List the maps of the modules that have parameters and run once, as they are made."""
    found: list[FeatureMap] = []
    calls: Counter[str] = Counter()
    used: set[Tensor] = set()
    total = sum(each.numel() for each in model.parameters())

    def see(layer: str, output: Any) -> None:
        calls[layer] += 1
        used.update(model.get_submodule(layer).parameters())
        if not isinstance(output, Tensor) or output.shape[:1] != images.shape[:1]:
            return
        if layout := _layout(output.shape[1:], images.shape[2] / images.shape[3], found):
            parent = model.get_submodule(layer.rpartition(".")[0])
            block = parent is model or isinstance(parent, nn.Sequential | nn.ModuleList)
            depth = sum(each.numel() for each in used) / total
            found.append(FeatureMap(layer, *layout, depth, block))

    with ExitStack() as hooks, torch.no_grad():
        for layer, module in model.named_modules():
            if layer and list(module.parameters()) and not _is_scripted(module):
                hooks.enter_context(watching(model, layer, partial(see, layer)))
        model(images)
    return [each for each in found if calls[each.layer] == 1 and each.cells > 1]


def _is_scripted(module: nn.Module) -> bool:
    return isinstance(module, torch.jit.ScriptModule)


def _layout(
    shape: torch.Size, aspect: float, earlier: list[FeatureMap]
) -> tuple[Axes, int, int, int] | None:
    """Infer a feature map's axes, channels, height and width.

    A map is about as oblong as the image.
    """
    match shape:
        case (a, b, c) if abs(log(b / c / aspect)) <= abs(log(a / b / aspect)):
            return "channels_first", a, b, c
        case (height, width, channels):
            return "channels_last", channels, height, width
        case (tokens, channels):
            for each in reversed(earlier):
                if 0 <= tokens - each.cells <= _MOST_EXTRA_TOKENS and each.cells > 1:
                    return "tokens", channels, each.height, each.width
            height = isqrt(round(tokens * aspect))
            if height and tokens % height == 0:
                return "tokens", channels, height, tokens // height
    return None
