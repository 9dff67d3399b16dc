"""``data.images.resize`` in ONNX operators, with the same pixels to the last bit.

ONNX's own ``Resize`` rounds a little otherwise than Pillow, which an int8 network magnifies, and it
cannot crop at a fraction of a pixel. So each axis is resampled by a product with Pillow's weights.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from featherbench.core.shape import InputShape
from featherbench.data.images import PILLOW
from featherbench.export.graph import Value, indices

# Pillow rounds and clips between its two passes, so their order matters. It once was fixed.
HEIGHT_MAY_GO_FIRST = PILLOW >= (13, 0)

# Pillow's weights are whole multiples of one part in this.
_UNIT = 2**22
# So many output rows share one band of input rows, which keeps the work linear in the pixels.
_BAND = 8
_BYTES = (1, 2**8, 2**16)


class _Axes(NamedTuple):
    """For both axes or one: a photo of ``size`` from ``start`` on, at ``step`` for a new pixel.

    It fills ``filled`` new pixels, after a black ``margin``.
    """

    size: Value
    start: Value
    step: Value
    margin: Value
    filled: Value


def resized(image: Value, shape: InputShape) -> Value:
    """Bring uint8 ``[height, width, 3]`` pixels of any size to ``shape``."""
    photo = resized(image, shape.stored) if shape.stored else image
    graph = photo.graph
    axes = _placed(graph.Shape(photo, end=2).astype(float), shape)
    down, along = (
        _resampler(_Axes(*(each[at] for each in axes)), total)
        for at, total in enumerate((shape.height, shape.width))
    )

    def across(pixels: Value) -> Value:
        return graph.Transpose(along(graph.Transpose(pixels, perm=[1, 2, 0])), perm=[2, 0, 1])

    if HEIGHT_MAY_GO_FIRST:
        shrinks = axes.size - axes.filled
        down_first = shrinks[0] > graph.Max(shrinks[1] * 2, 0)
        pixels = graph.either(down_first, lambda: across(down(photo)), lambda: down(across(photo)))
    else:
        pixels = down(across(photo))
    return pixels.reshape(shape.height, shape.width, 3)


def _placed(size: Value, shape: InputShape) -> _Axes:
    """Do the arithmetic of ``ImageOps.pad`` and ``ImageOps.fit``, for the height and the width."""
    graph, ratio = size.graph, shape.width / shape.height
    total = filled = graph.constant([shape.height, shape.width], float)
    start = margin = graph.constant([0, 0], float)
    length = size
    if shape.fit == "pad":
        spanning = graph.Round(size / size[[1, 0]] * total[[1, 0]])
        filled = graph.Max(graph.Min(spanning, total), 1)
        margin = graph.Round((total - filled) / 2)
    elif shape.fit == "crop":
        length = graph.Min(size[[1, 0]] * [1, ratio] / [ratio, 1], size)
        edge = (size - length) / 2
        # Pillow holds its box in float32.
        low, high = edge.astype(np.float32), (edge + length).astype(np.float32)
        start, length = low.astype(float), (high - low).astype(float)
    return _Axes(size, start, length / filled, margin, filled)


def _resampler(axis: _Axes, total: int) -> Callable[[Value], Value]:
    """Return what brings an image's first axis to ``total`` pixels."""
    graph, (rows, weights) = axis.size.graph, _bands(axis, total)
    # An integer product takes a weight one byte at a time, each about a zero point of 128.
    raised = weights + 128 * sum(_BYTES)
    digits = {place: graph.Mod(raised / place, 256).astype(np.uint8) for place in _BYTES}

    def resample(image: Value) -> Value:
        bands, sums = graph.Flatten(image)[rows], graph.constant(_UNIT // 2, np.int32)
        for place, digit in digits.items():
            sums += graph.MatMulInteger(digit, bands, 128) * place
        levels = (graph.Clip(sums, 0, 255 * _UNIT) / _UNIT).astype(np.uint8)
        shape = graph.Concat([-1], graph.Shape(image, start=1), axis=0)
        return graph.Slice(graph.Reshape(levels, shape), indices([0]), indices([total]))

    return resample


def _bands(axis: _Axes, total: int) -> tuple[Value, Value]:
    """Return each band's input rows, and its bicubic weights as ``[bands, outputs, rows]``."""
    graph = axis.size.graph
    widening, start = graph.Max(axis.step, 1), graph.constant(0, float)
    outputs = graph.Range(start, total + -total % _BAND, 1).reshape(-1, _BAND, 1) - axis.margin
    centres = (outputs + 0.5) * axis.step + axis.start
    top = graph.Floor(graph.ReduceMin(centres, axes=[1]) - widening * 2)
    rows = top + graph.Range(start, axis.step * (_BAND - 1) + widening * 4 + 1, 1)
    x = graph.Abs((rows - centres + 0.5) * graph.Reciprocal(widening))
    near, far = (x * 1.5 - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5
    inside = ((rows >= 0) & (rows < axis.size)) & ((outputs >= 0) & (outputs < axis.filled))
    weights = graph.Where(inside & (x < 2), graph.Where(x < 1, near, far), 0)
    weights = weights / graph.Max(graph.ReduceSum(weights, indices([2])), 1e-9) * _UNIT
    whole = (weights + graph.Sign(weights) / 2).astype(np.int32)
    return graph.Flatten(graph.Clip(rows, 0, axis.size - 1)).astype(np.int64), whole
