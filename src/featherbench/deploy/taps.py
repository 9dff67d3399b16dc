"""The features that an exported network gives beside its logits, to tell unfamiliar images by.

They depend on the architecture alone, so an untrained network costs what the trained one will.
"""

from contextlib import ExitStack
from functools import partial

from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from featherbench.models.feature_maps import FeatureMap, feature_maps, watching

# A map with a cell for about 16 x 16 pixels, or coarser.
_MIDDLE_PIXELS = 128


def taps_of(model: nn.Module, images: Tensor) -> list[FeatureMap]:
    """A middle map, which tells textures apart, and a late one, which tells subjects apart."""
    maps = [each for each in feature_maps(model, images) if each.block and each.depth < 1]
    # A lone convolution's output would keep a runtime from merging it with what follows.
    maps = [each for each in maps if list(model.get_submodule(each.layer).children())] or maps
    if not maps:
        return []
    late = _trunk(maps, maps[-1].cells)
    pixels = images.shape[2] * images.shape[3]
    coarse = next((each for each in maps if each.cells * _MIDDLE_PIXELS < pixels), maps[0])
    middle = _trunk(maps, coarse.cells)
    # A transformer keeps one size of map from start to end.
    first = late[len(late) // 3] if middle == late else middle[0]
    return [first, late[-1]] if first.depth < late[-1].depth else [late[-1]]


def _trunk(maps: list[FeatureMap], cells: int) -> list[FeatureMap]:
    """The narrowest maps of a size, which are those that one block hands to the next."""
    sized = [each for each in maps if each.cells == cells]
    return [each for each in sized if each.channels == min(one.channels for one in sized)]


class Tapped(nn.Module):
    """Gives the model's logits, and then each tap's mean over the image."""

    def __init__(self, model: nn.Module, taps: list[FeatureMap]) -> None:
        super().__init__()
        self.model, self.taps = model, taps

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features: list[Tensor] = []

        def keep(tap: FeatureMap, output: Tensor) -> None:
            if tap.axes == "channels_first":
                features.append(adaptive_avg_pool2d(output, 1).flatten(1))
            else:
                features.append(output.mean(1 if tap.axes == "tokens" else (1, 2)))

        with ExitStack() as hooks:
            for tap in self.taps:
                hooks.enter_context(watching(self.model, tap.layer, partial(keep, tap)))
            logits = self.model(images)
        return logits, *features
