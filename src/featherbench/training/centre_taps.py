"""Convolutions on a map of one pixel, computed as the small products that they are.

Small images shrink to one pixel in a network's last stages, where all of a kernel but its centre
meets padding. The CPU's convolution still reorders and sweeps the whole kernel there, which can
take most of a step.
"""

from functools import partial
from typing import TypeGuard

from torch import Tensor, nn
from torch.nn.functional import linear


def use_centre_taps(model: nn.Module) -> bool:
    """Change how the model computes, but not what. Return whether any layer could be changed."""
    convolutions = [layer for layer in model.modules() if _qualifies(layer)]
    for layer in convolutions:
        layer.__dict__["forward"] = partial(_forward, layer)
    return bool(convolutions)


def _qualifies(layer: nn.Module) -> TypeGuard[nn.Conv2d]:
    return (
        type(layer) is nn.Conv2d
        and layer.padding_mode == "zeros"
        and layer.dilation == (1, 1)
        and layer.padding == tuple((side - 1) / 2 for side in layer.kernel_size)
        and (layer.groups == 1 or layer.groups == layer.in_channels == layer.out_channels)
    )


def _forward(layer: nn.Conv2d, features: Tensor) -> Tensor:
    if features.shape[1:] != (layer.in_channels, 1, 1):
        return nn.Conv2d.forward(layer, features)
    height, width = layer.kernel_size
    # Indexed in the order that it is stored, so that its gradient needs no reordering.
    centre = layer.weight.permute(0, 2, 3, 1)[:, height // 2, width // 2]
    values = features.flatten(1)
    if layer.groups == 1:
        values = linear(values, centre, layer.bias)
    else:
        values = values * centre.T if layer.bias is None else values * centre.T + layer.bias
    # These strides are the channels-last ones, which the next layers go by.
    return values[:, None, None].permute(0, 3, 1, 2)
