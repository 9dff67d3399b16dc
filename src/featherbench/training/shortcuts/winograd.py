"""3 x 3 convolutions with a quarter of the multiplications, as Winograd's F(4 x 4, 3 x 3).

The three matrices are from Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
Each 6 x 6 tile of a map is transformed, the channels are mixed by 36 matrix products, and the
result is transformed back to 4 x 4 outputs. The backward pass takes the same steps transposed.
"""

from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor

from featherbench.training.shortcuts.kernels import (
    Floats,
    Unrolled,
    compiled,
    in_parallel,
    kernel,
    new_maps,
    pixels,
    unrolled,
)


def _matrix(rows: list[list[int]], divisor: int = 1) -> Floats:
    return np.divide(rows, divisor).astype(np.float32)


_TILE = _matrix(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = _matrix([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], 24)
_OUTPUT = _matrix(
    [[1, 0, 0, 0], [1, 1, 1, 1], [1, -1, 1, -1], [1, 2, 4, 8], [1, -2, 4, -8], [0, 0, 0, 1]]
)
# By the processor's widest vectors: the fewest channels and tiles, and the least share of the tiles
# that a map fills. AVX-512 can double the plain way's speed, so it gets only the shapes where this
# is more than twice as fast with AVX2.
_LIMITS = {"AVX2": (64, 64, 0.5), "AVX512": (128, 128, 0.75)}
LIMITS_HERE = _LIMITS.get(torch.backends.cpu.get_cpu_capability())


def suits(features: Tensor, weight: Tensor) -> bool:
    """Whether the products outweigh the transforms, and the tiles are mostly filled."""
    if not LIMITS_HERE or weight.shape[-1] != 3:
        return False
    least_channels, least_tiles, least_used = LIMITS_HERE
    count, _, height, width = features.shape
    tiles = ceil(height / 4) * ceil(width / 4)
    return (
        min(weight.shape[:2]) >= least_channels
        and count * tiles >= least_tiles
        and height * width >= least_used * 16 * tiles
    )


class Winograd(torch.autograd.Function):
    """At stride 1 and padding 1, on channels-last maps."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor) -> Tensor:
        tiles, kernels = _to_tiles(features, _TILE), _to_tiles(weight, _KERNEL)
        ctx.save_for_backward(tiles, kernels)
        ctx.shapes = features.shape, weight.shape
        count, _, height, width = features.shape
        return _to_maps(tiles @ kernels.mT, _OUTPUT, (count, len(weight), height, width))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        tiles, kernels = ctx.saved_tensors
        mixed, wanted = _to_tiles(gradient, _OUTPUT), ctx.needs_input_grad
        return (
            _to_maps(mixed @ kernels, _TILE, ctx.shapes[0]) if wanted[0] else None,
            _to_maps(mixed.mT @ tiles, _KERNEL, ctx.shapes[1]) if wanted[1] else None,
        )


def _to_tiles(maps: Tensor, matrix: Floats) -> Tensor:
    """As ``[36, tiles, channels]``. A weight is read as maps of one tile each."""
    count, channels, height, width = maps.shape
    tiles = torch.empty(6, 6, count, ceil(height / 4), ceil(width / 4), channels)
    _spread(pixels(maps), matrix, unrolled(matrix.shape[1]), tiles.numpy())
    return tiles.view(36, -1, channels)


def _to_maps(tiles: Tensor, matrix: Floats, shape: tuple[int, ...]) -> Tensor:
    """The transpose of ``_to_tiles``."""
    maps, (count, channels, height, _) = new_maps(*shape), shape
    _collect(tiles.view(6, 6, count, ceil(height / 4), -1, channels).numpy(), matrix, pixels(maps))
    return maps


@compiled
def _margin(side: int) -> int:
    """An input's 6 x 6 tiles reach into the padding. Those of outputs and kernels do not."""
    return 1 if side == 6 else 0


@kernel
def _spread(maps: Floats, matrix: Floats, side: Unrolled, tiles: Floats) -> None:
    _, _, count, down, across, channels = tiles.shape
    _, height, width, _ = maps.shape
    for image in in_parallel(count):
        margin = _margin(len(side))
        strip = np.zeros((4 * across + 2, channels), np.float32)
        for y in range(down):
            for a in range(6):
                for x in range(width):
                    for c in range(channels):
                        total = np.float32(0)
                        for i in range(len(side)):
                            row = 4 * y + i - margin
                            share = matrix[a, i] if 0 <= row < height else np.float32(0)
                            total += share * maps[image, min(max(row, 0), height - 1), x, c]
                        strip[x + margin, c] = total
                for b in range(6):
                    for x in range(across):
                        for c in range(channels):
                            total = np.float32(0)
                            for j in range(len(side)):
                                total += matrix[b, j] * strip[4 * x + j, c]
                            tiles[a, b, image, y, x, c] = total


@kernel
def _collect(tiles: Floats, matrix: Floats, maps: Floats) -> None:
    _, _, count, down, across, channels = tiles.shape
    _, height, width, _ = maps.shape
    for image in in_parallel(count):
        side = matrix.shape[1]
        margin = _margin(side)
        strip = np.empty((6, channels), np.float32)
        maps[image].fill(0)
        for y in range(down):
            for i in range(max(0, margin - 4 * y), min(side, height + margin - 4 * y)):
                row = 4 * y + i - margin
                for x in range(across):
                    for b in range(6):
                        for c in range(channels):
                            total = np.float32(0)
                            for a in range(6):
                                total += matrix[a, i] * tiles[a, b, image, y, x, c]
                            strip[b, c] = total
                    for j in range(max(0, margin - 4 * x), min(side, width + margin - 4 * x)):
                        for c in range(channels):
                            total = maps[image, row, 4 * x + j - margin, c]
                            for b in range(6):
                                total += matrix[b, j] * strip[b, c]
                            maps[image, row, 4 * x + j - margin, c] = total
