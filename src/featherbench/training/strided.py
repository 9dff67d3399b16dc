"""A way round a fault of oneDNN's that corrupts memory, and so ends the process.

It is in the channels-last gradient of a strided 1 x 1 convolution with fewer input channels than a
vector holds, as in the stems of FastViT and MobileOne. Skipping the pixels first gives the same.
"""

from functools import partial

from torch import Tensor, nn
from torch.nn.functional import conv2d

_WIDEST_VECTOR = 16


def subsample_first(model: nn.Module) -> None:
    for layer in model.modules():
        if (
            isinstance(layer, nn.Conv2d)
            and layer.kernel_size == (1, 1) != layer.stride
            and layer.padding in ((0, 0), "valid")
            and 1 < layer.weight.shape[1] < _WIDEST_VECTOR
        ):
            layer.__dict__["_conv_forward"] = partial(_convolve, layer)


def _convolve(layer: nn.Conv2d, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    down, across = layer.stride
    return conv2d(features[..., ::down, ::across], weight, bias, groups=layer.groups)
