"""Full convolutions that give only a few pixels, where one matrix product beats oneDNN."""

from torch import Tensor
from torch.nn.functional import linear, pad

_MOST_PIXELS = 9


def suits(features: Tensor, stride: int) -> bool:
    return features.shape[2] * features.shape[3] <= _MOST_PIXELS * stride**2


def convolve(features: Tensor, weight: Tensor, stride: int) -> Tensor:
    side = weight.shape[-1]
    padded = pad(features, (side // 2,) * 4).permute(0, 2, 3, 1)
    windows = padded.unfold(1, side, stride).unfold(2, side, stride).permute(0, 1, 2, 4, 5, 3)
    return linear(windows.flatten(3), weight.permute(0, 2, 3, 1).flatten(1)).permute(0, 3, 1, 2)
