"""The layers that give a network's logits, and the features that they are given."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Head = nn.Linear | nn.Conv2d


def find_heads(model: nn.Module, wider: nn.Module) -> list[Head]:
    """The layers with one more output in ``wider``: the same network, built for one more class."""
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
    """``[images, features]``. Some heads run at every position, and are averaged afterwards."""
    features = given.movedim(1, -1) if isinstance(head, nn.Conv2d) else given
    return features.reshape(len(features), -1, features.shape[-1]).mean(1)


def head_inputs(heads: list[Head], infer: Callable[[], object]) -> dict[Head, Tensor]:
    """``[images, features]`` for each head that runs during ``infer``."""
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
