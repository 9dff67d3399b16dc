"""Depthwise kernels whose gradient falls to oneDNN's slow path: wider than 3, or than the map."""

from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad
from torch.nn.grad import conv2d_weight

_STRIP = 3


def suits(features: Tensor, weight: Tensor) -> bool:
    return weight.shape[-1] > min(_STRIP, *features.shape[2:])


class WideDepthwise(torch.autograd.Function):
    """At stride 1, with the padding that keeps the map's size."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(features, weight)
        return conv2d(features, weight, None, 1, weight.shape[-1] // 2, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        features, weight = ctx.saved_tensors
        side = weight.shape[-1]
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        to_weight = _by_taps if side > min(features.shape[2:]) else _by_strips
        to_features = conv2d(gradient, weight.flip(2, 3), None, 1, side // 2, 1, len(weight))
        return to_features, to_weight(features, gradient, side)


def _by_strips(features: Tensor, gradient: Tensor, side: int) -> Tensor:
    _, channels, _, width = features.shape
    padded, strips = pad(features, (side // 2, side // 2)), []
    for start in range(0, side, _STRIP):
        shape = (channels, 1, side, min(_STRIP, side - start))
        met = padded.narrow(3, start, width + shape[3] - 1)
        met = met.contiguous(memory_format=torch.channels_last)
        strips.append(conv2d_weight(met, shape, gradient, 1, (side // 2, 0), 1, channels))
    return torch.cat(strips, 3)


def _by_taps(features: Tensor, gradient: Tensor, side: int) -> Tensor:
    """Only the taps that meet a pixel, each over only the pixels that it meets."""

    def overlaps(length: int) -> list[tuple[int, slice, slice]]:
        reach = min(side // 2, length - 1)
        return [
            (
                shift + side // 2,
                slice(max(shift, 0), length + shift),
                slice(max(-shift, 0), length - shift),
            )
            for shift in range(-reach, reach + 1)
        ]

    taps = features.new_zeros(side, side, features.shape[1])
    down, across = map(overlaps, features.shape[2:])
    for (row, *rows), (column, *columns) in product(down, across):
        met = features[:, :, rows[0], columns[0]] * gradient[:, :, rows[1], columns[1]]
        taps[row, column] = met.sum((0, 2, 3))
    return taps.permute(2, 0, 1)[:, None]
