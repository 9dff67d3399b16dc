"""Depthwise convolutions, where oneDNN's gradient of the weights is slow."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d

from featherbench.training.shortcuts.kernels import Floats, in_parallel, kernel, pixels

_AT_ONCE = 7


class Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.stride, ctx.padding = stride, padding
        return conv2d(features, weight, None, stride, padding, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        (features, weight), stride, padding = ctx.saved_tensors, ctx.stride, ctx.padding
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        side, to_features = weight.shape[-1], None
        taps = _taps(pixels(features), pixels(gradient), side, stride, padding)
        if ctx.needs_input_grad[0]:
            settings = ([stride] * 2, [padding] * 2, [1, 1], False, [0, 0], len(weight))
            to_features, _, _ = torch.ops.aten.convolution_backward(
                gradient, features, weight, None, *settings, [True, False, False]
            )
        return to_features, torch.from_numpy(taps).sum(0).permute(2, 0, 1)[:, None], None, None


@kernel
def _taps(features: Floats, given: Floats, side: int, stride: int, padding: int) -> Floats:
    """Each image's gradient, as ``[images, side, side, channels]``."""
    count, down, across, channels = given.shape
    _, height, width, _ = features.shape
    taps = np.empty((count, side, side, channels), np.float32)
    for image in in_parallel(count):
        own = np.zeros((side, side, channels), np.float32)
        for y in range(down):
            for i in range(max(0, padding - stride * y), min(side, height + padding - stride * y)):
                row = stride * y + i - padding
                for start in range(0, across, _AT_ONCE):
                    for j in range(side):
                        for c in range(channels):
                            total = own[i, j, c]
                            for step in range(_AT_ONCE):
                                x = min(start + step, across - 1)
                                column = stride * x + j - padding
                                met = (x == start + step) & (column >= 0) & (column < width)
                                value = features[image, row, min(max(column, 0), width - 1), c]
                                total += np.float32(met) * value * given[image, y, x, c]
                            own[i, j, c] = total
        taps[image] = own
    return taps
