"""Cut networks: one that ends early, with a linear head on the feature map where it stops.

The last stage of a network holds most of its weights, and the features that are most particular to
ImageNet. Without it, a larger input fits the same latency.
"""

from typing import NamedTuple

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from featherbench.models.features import FeatureMap, feature_maps, watching

# A network that keeps one size of map throughout counts as this many stages.
_STAGES_OF_A_TRANSFORMER = 4


class _Reached(Exception):
    """The signal that a pass has come to the cut. It carries the output there."""


class CutNetwork(nn.Module):
    """``body`` up to the layer of ``end``. All that would run after it is removed."""

    ENDS_EARLY = True

    def __init__(self, body: nn.Module, end: "Cut", num_classes: int) -> None:
        super().__init__()
        self.body, self.end = body, end.map
        self.head = nn.Linear(end.map.channels, num_classes)
        for layer in end.unused:
            body.set_submodule(layer, nn.Identity())

    def forward(self, images: Tensor) -> Tensor:
        def stop(output: Tensor) -> None:
            raise _Reached(output)

        try:
            with watching(self.body, self.end.layer, stop):
                self.body(images)
        except _Reached as reached:
            features = self.end.pooled(reached.args[0])
        logits: Tensor = self.head(features)
        return logits


class Cut(NamedTuple):
    """Where a network ends, and the modules that then never run."""

    map: FeatureMap
    unused: list[str]


def find_cuts(model: nn.Module, images: Tensor) -> list[Cut]:
    """List a network's cuts, from the last stage to the second.

    Each keeps the first block of its stage. If the next block begins by widening the map, that
    layer stays too, since a head learns more from a wide map.
    """
    maps = feature_maps(model.eval(), images)
    blocks = _blocks(model, maps)
    if len({each.cells for each in blocks}) > 1:
        firsts = list({each.cells: each for each in reversed(blocks)}.values())[:-1]
    else:
        step = len(blocks) // _STAGES_OF_A_TRANSFORMER
        firsts = blocks[-step:0:-step] if step else []
    ends = (_widened(model, first, maps, blocks) for first in firsts)
    return [Cut(end, _unused(model, end.layer, images)) for end in ends]


def _blocks(model: nn.Module, maps: list[FeatureMap]) -> list[FeatureMap]:
    """Keep the outermost modules that are steps of the network, and no mere lists of steps."""

    def is_block(each: FeatureMap) -> bool:
        module = model.get_submodule(each.layer)
        parent = model.get_submodule(each.layer.rpartition(".")[0])
        is_step = each.block or len(set(map(type, parent.children()))) == 1
        is_list = type(module) is nn.Sequential or hasattr(module, "blocks")
        return is_step and parent is not model and any(module.children()) and not is_list

    steps = list(filter(is_block, maps))
    return [e for e in steps if not any(e.layer.startswith(f"{other.layer}.") for other in steps)]


def _widened(
    model: nn.Module, first: FeatureMap, maps: list[FeatureMap], blocks: list[FeatureMap]
) -> FeatureMap:
    following = blocks[blocks.index(first) + 1 :][:1]
    # The blocks of timm's EfficientNet builder have no branches that an export must merge.
    for block in following:
        if type(model.get_submodule(block.layer)).__module__.endswith("_efficientnet_blocks"):
            for each in maps[maps.index(first) : maps.index(block)]:
                is_wider = each.cells == first.cells and each.channels > first.channels
                if is_wider and isinstance(model.get_submodule(each.layer), BatchNormAct2d):
                    return each
    return first


def _unused(model: nn.Module, end: str, images: Tensor) -> list[str]:
    """List the children of the modules around ``end`` that have not begun when it has run."""
    path = end.split(".")
    around = [".".join(path[:depth]) for depth in range(len(path))]
    waiting = {
        module: name
        for name, module in model.named_modules()
        if name and name.rpartition(".")[0] in around and name not in around
    }
    begun: list[nn.Module] = []
    found: list[str] = []

    def look(_: Tensor) -> None:
        found.extend(n for m, n in waiting.items() if set(begun).isdisjoint(m.modules()))

    with (
        torch.nn.modules.module.register_module_forward_pre_hook(lambda m, _: begun.append(m)),
        watching(model, end, look),
        torch.no_grad(),
    ):
        model(images)
    return found
