"""The arithmetic of batch norm and its activations, on ``[images, height, width, channels]``.

Numba renews its cache only when a function's own file changes, so all that these call is here.
"""

from math import sqrt

import numpy as np

from featherbench.training.shortcuts.kernels import Floats, compiled, in_parallel, kernel

NONE, RELU, RELU6, HARDSWISH, SILU = range(5)
_F = np.float32
_MOST_PARTS = 64
_ROWS_IN_A_PART = 256
_SHORTEST_ROW = 256


@compiled
def moments(maps: Floats, mean: Floats, variance: Floats, live: bool, momentum: float) -> Floats:
    """The running ``mean`` and ``variance``, or if ``live`` the batch's, which they move to."""
    channels, rows = len(mean), _rows(maps)
    found, count = np.empty((2, channels), np.float32), maps.size // channels
    if live:
        # Sums about one pixel, and not about zero, keep a large mean from swamping the variance.
        origin = maps[0, 0, :1]
        means = _means(_powers(rows, _along(rows, origin)[0], _parts(rows)), maps)
        for c in range(channels):
            found[0, c] = origin[0, c] + means[0, c]
            found[1, c] = abs(means[1, c] - means[0, c] ** 2)
            mean[c] += momentum * (found[0, c] - mean[c])
            variance[c] += momentum * (found[1, c] * count / (count - 1) - variance[c])
    else:
        for c in range(channels):
            found[0, c], found[1, c] = mean[c], variance[c]
    return found


@compiled
def forward(
    maps: Floats, weight: Floats, bias: Floats, moments: Floats, eps: float, result: Floats
) -> None:
    rows = _rows(maps)
    _normalize(rows, _along(rows, _affine(weight, bias, moments, eps)), _rows(result))


@compiled
def backward(
    maps: Floats,
    weight: Floats,
    bias: Floats,
    moments: Floats,
    eps: float,
    live: bool,
    kind: int,
    gradient: Floats,
    result: Floats,
) -> tuple[Floats, Floats]:
    """Write the gradient of the maps to ``result``, and return those of the weight and bias."""
    rows, given, count = _rows(maps), _rows(gradient), maps.size // len(bias)
    affine = _along(rows, _affine(weight, bias, moments, eps))
    means = _means(_gradient_sums(rows, given, affine, kind, _parts(rows)), maps)
    to_weight, to_bias = np.empty_like(weight), np.empty_like(bias)
    # What the batch's own mean and variance take back from each pixel's gradient.
    pull = np.empty_like(moments)
    for c in range(len(bias)):
        variance = moments[1, c] + eps
        to_bias[c], to_weight[c] = count * means[0, c], count * means[1, c] / sqrt(variance)
        pull[0, c], pull[1, c] = live * means[0, c], live * means[1, c] / variance
    _gradient(rows, given, affine, _along(rows, pull), kind, _rows(result))
    return to_weight, to_bias


@compiled
def _affine(weight: Floats, bias: Floats, moments: Floats, eps: float) -> Floats:
    """What is subtracted, what multiplies, and what is added."""
    affine = np.empty((3, len(bias)), np.float32)
    for c in range(len(bias)):
        affine[0, c], affine[2, c] = moments[0, c], bias[c]
        affine[1, c] = weight[c] / sqrt(moments[1, c] + eps)
    return affine


@compiled
def _rows(maps: Floats) -> Floats:
    """Several pixels to a row, since a few channels alone would not fill the vectors."""
    length = maps.shape[3]
    while length < _SHORTEST_ROW and maps.size % (2 * length) == 0:
        length *= 2
    return maps.reshape(-1, length)


@compiled
def _along(rows: Floats, values: Floats) -> Floats:
    """Values for each channel, repeated for each pixel of a row."""
    repeated = np.empty((len(values), rows.shape[1]), np.float32)
    each = repeated.reshape(len(values), -1, values.shape[1])
    for line, pixel in np.ndindex(each.shape[:2]):
        for c in range(values.shape[1]):
            each[line, pixel, c] = values[line, c]
    return repeated


@compiled
def _parts(rows: Floats) -> int:
    return min(_MOST_PARTS, 4 * (len(rows) // (4 * _ROWS_IN_A_PART) + 1))


@compiled
def _means(sums: Floats, maps: Floats) -> np.ndarray:
    """A kernel's two sums, over all parts and pixels, as means for each channel."""
    channels = maps.shape[3]
    means, each = np.zeros((2, channels)), sums.reshape(2, -1, channels)
    for line, pixel in np.ndindex(each.shape[:2]):
        for c in range(channels):
            means[line, c] += each[line, pixel, c] * (channels / maps.size)
    return means


@kernel
def _powers(rows: Floats, origin: Floats, parts: int) -> Floats:
    sums = np.empty((2, parts, rows.shape[1]), np.float32)
    for part in in_parallel(parts):
        first, second = sums[0, part], sums[1, part]
        first.fill(0)
        second.fill(0)
        for row in range(part * len(rows) // parts, (part + 1) * len(rows) // parts):
            for at in range(rows.shape[1]):
                away = rows[row, at] - origin[at]
                first[at] += away
                second[at] += away * away
    return sums


@kernel
def _normalize(rows: Floats, affine: Floats, result: Floats) -> None:
    for row in in_parallel(len(rows)):
        for at in range(rows.shape[1]):
            result[row, at] = (rows[row, at] - affine[0, at]) * affine[1, at] + affine[2, at]


@kernel
def _gradient_sums(rows: Floats, given: Floats, affine: Floats, kind: int, parts: int) -> Floats:
    sums = np.empty((2, parts, rows.shape[1]), np.float32)
    for part in in_parallel(parts):
        plain, weighted = sums[0, part], sums[1, part]
        plain.fill(0)
        weighted.fill(0)
        for row in range(part * len(rows) // parts, (part + 1) * len(rows) // parts):
            for at in range(rows.shape[1]):
                away = rows[row, at] - affine[0, at]
                inner = given[row, at] * _slope(away * affine[1, at] + affine[2, at], kind)
                plain[at] += inner
                weighted[at] += inner * away
    return sums


@kernel
def _gradient(
    rows: Floats, given: Floats, affine: Floats, pull: Floats, kind: int, result: Floats
) -> None:
    for row in in_parallel(len(rows)):
        for at in range(rows.shape[1]):
            away = rows[row, at] - affine[0, at]
            inner = given[row, at] * _slope(away * affine[1, at] + affine[2, at], kind)
            result[row, at] = (inner - pull[0, at] - away * pull[1, at]) * affine[1, at]


@kernel
def silu_in_place(values: Floats) -> None:
    for at in in_parallel(len(values)):
        values[at] *= _sigmoid(values[at])


@compiled
def _slope(value: _F, kind: int) -> _F:
    if kind == SILU:
        gate = _sigmoid(value)
        return gate + gate * value * (_F(1) - gate)
    if kind == HARDSWISH:
        between = value * _F(1 / 3) + _F(0.5)
        return _F(0) if value <= _F(-3) else _F(1) if value >= _F(3) else between
    shut = (kind != NONE) & (value <= _F(0)) | (kind == RELU6) & (value >= _F(6))
    return _F(0) if shut else _F(1)


@compiled
def _sigmoid(value: _F) -> _F:
    """With no call to ``exp``, which the compiler cannot put in vectors.

    A Padé approximant gives the exponential of a quarter of the value, as a fraction.
    """
    x = min(max(value, _F(-24)), _F(24)) * _F(0.25)
    square = x * x
    even = _F(1) + square * (_F(5 / 44) + square * (_F(1 / 792) + square * _F(1 / 665280)))
    odd = x * (_F(1 / 2) + square * (_F(1 / 66) + square * _F(1 / 15840)))
    above, below = (even + odd) ** 4, (even - odd) ** 4
    return above / (above + below)
