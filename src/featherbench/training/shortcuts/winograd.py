"""3 x 3 convolutions with a quarter of the multiplications, as Winograd's F(4 x 4, 3 x 3).

The three matrices are from Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
Each 6 x 6 tile of a map is transformed, the channels are mixed by 36 matrix products, and the
result is transformed back to 4 x 4 outputs. The backward pass takes the same steps transposed.
"""

from math import ceil
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad


def _along_both_axes(rows: list[list[float]], divisor: int = 1) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float64) / divisor
    return torch.kron(matrix, matrix).float()


_TILE = _along_both_axes(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = _along_both_axes(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], divisor=24
)
_OUTPUT = _along_both_axes(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
# The gain was measured with AVX2. Wider vectors speed up the plain way more than this one.
_PAYS_HERE = torch.backends.cpu.get_cpu_capability() == "AVX2"
_LEAST_CHANNELS = 64
_LEAST_TILES = 128
_LEAST_USED = 0.75


def suits(features: Tensor, weight: Tensor) -> bool:
    """Whether the products outweigh the transforms, and the tiles are mostly filled."""
    count, _, height, width = features.shape
    tiles = ceil(height / 4) * ceil(width / 4)
    return (
        _PAYS_HERE
        and weight.shape[-1] == 3
        and min(weight.shape[:2]) >= _LEAST_CHANNELS
        and count * tiles >= _LEAST_TILES
        and height * width >= _LEAST_USED * 16 * tiles
    )


class Winograd(torch.autograd.Function):
    """At stride 1 and padding 1, on channels-last maps."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor) -> Tensor:
        count, channels, height, width = features.shape
        down, across = ceil(height / 4), ceil(width / 4)
        padded = pad(features, (1, 4 * across + 1 - width, 1, 4 * down + 1 - height))
        windows = padded.permute(0, 2, 3, 1).unfold(1, 6, 4).unfold(2, 6, 4)
        tiles = (_TILE @ windows.permute(4, 5, 0, 1, 2, 3).reshape(36, -1)).view(36, -1, channels)
        kernels = (_KERNEL @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, -1, channels)
        ctx.save_for_backward(tiles, kernels)

        blocks = (_OUTPUT @ (tiles @ kernels.mT).view(36, -1)).view(4, 4, count, down, across, -1)
        result = _maps(count, len(weight), 4 * down, 4 * across)
        _blocks_of(result).copy_(blocks)
        exact = result.shape[2:] == (height, width)
        return (
            result
            if exact
            else result[..., :height, :width].clone(memory_format=torch.channels_last)
        )

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        tiles, kernels = ctx.saved_tensors
        count, outputs, height, width = gradient.shape
        down, across, channels = ceil(height / 4), ceil(width / 4), tiles.shape[-1]
        if height % 4 or width % 4:
            gradient = pad(gradient, (0, 4 * across - width, 0, 4 * down - height))
        mixed = (_OUTPUT.T @ _blocks_of(gradient).reshape(16, -1)).view(36, -1, outputs)
        taps = _KERNEL.T @ (mixed.mT @ tiles).view(36, -1)
        to_weight = taps.view(3, 3, outputs, channels).permute(2, 3, 0, 1)
        if not ctx.needs_input_grad[0]:
            return None, to_weight

        windows = (_TILE.T @ (mixed @ kernels).view(36, -1)).view(6, 6, count, down, across, -1)
        # Neighbouring tiles overlap by two, so their four parts are added in turn.
        padded = _maps(count, channels, 4 * down + 4, 4 * across + 4).zero_()
        blocks = _blocks_of(padded)
        blocks[:, :, :, :-1, :-1] = windows[:4, :4]
        blocks[:2, :, :, 1:, :-1] += windows[4:, :4]
        blocks[:, :2, :, :-1, 1:] += windows[:4, 4:]
        blocks[:2, :2, :, 1:, 1:] += windows[4:, 4:]
        inner = padded[..., 1 : height + 1, 1 : width + 1]
        return inner.contiguous(memory_format=torch.channels_last), to_weight


def _maps(*shape: int) -> Tensor:
    return torch.empty(shape, memory_format=torch.channels_last)


def _blocks_of(maps: Tensor) -> Tensor:
    """A view as ``[4, 4, images, blocks down, blocks across, channels]``."""
    return maps.unflatten(3, (-1, 4)).unflatten(2, (-1, 4)).permute(3, 5, 0, 2, 4, 1)
