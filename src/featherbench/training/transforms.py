"""Stored images to a model's input, a batch at a time, on the model's device.

Every image has its own draw, yet no shape or branch depends on the draws, so the work can be
captured in a CUDA graph. The results follow Pillow's, to within its rounding.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featherbench.core.config import Augment
from featherbench.core.shape import InputShape
from featherbench.models.records import Normalization

# The columns of a row. FACTORS are for brightness, contrast, saturation and hue, and TURNS says
# when each of those four is applied, from 0 to 3.
TOP, LEFT, HEIGHT, WIDTH, FLIP = range(5)
FACTORS = slice(5, 9)
TURNS = slice(9, 13)
VERTICAL_FLIP, QUARTER_TURN = 13, 14

_CROP_ATTEMPTS = 10


def draw(
    rng: np.random.Generator, count: int, height: int, width: int, augment: Augment
) -> NDArray[np.float32]:
    """Draw a crop, flips, a turn and a colour jitter for each of ``count`` images of this size."""
    crop_height, crop_width, fitted = _crop_sizes(rng, count, height, width, augment)
    top = np.where(fitted, rng.integers(height - crop_height + 1), (height - crop_height) // 2)
    left = np.where(fitted, rng.integers(width - crop_width + 1), (width - crop_width) // 2)
    flip = rng.random(count) < augment.flip
    reach = np.array([augment.brightness, augment.contrast, augment.saturation, augment.hue])
    factors = np.array([1, 1, 1, 0]) + reach * rng.uniform(-1, 1, (count, 4))
    turns = rng.permuted(np.tile(np.arange(4), (count, 1)), axis=1)
    upended = rng.random((count, 2)) < [augment.vertical_flip, augment.quarter_turn]
    columns = [top, left, crop_height, crop_width, flip, factors, turns, upended]
    return np.column_stack(columns).astype(np.float32)


def _crop_sizes(
    rng: np.random.Generator, count: int, height: int, width: int, augment: Augment
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.bool_]]:
    """Choose each crop's size: the first attempt that fits in the image.

    Failing that, it is the largest crop of allowed shape.
    """
    shape = (count, _CROP_ATTEMPTS)
    narrowest, widest = augment.crop_ratio
    area = height * width * rng.uniform(*augment.crop_scale, shape)
    ratio = np.exp(rng.uniform(np.log(narrowest), np.log(widest), shape))
    heights, widths = np.rint(np.sqrt(area / ratio)), np.rint(np.sqrt(area * ratio))
    fits = (heights > 0) & (heights <= height) & (widths > 0) & (widths <= width)
    first, fitted = (np.arange(count), fits.argmax(axis=1)), fits.sum(axis=1) > 0
    largest_height = np.clip(round(width / narrowest), 1, height)
    largest_width = np.clip(round(height * widest), 1, width)
    return (
        np.where(fitted, heights[first], largest_height).astype(np.int64),
        np.where(fitted, widths[first], largest_width).astype(np.int64),
        fitted,
    )


class Transform:
    """A transform from uint8 ``[images, height, width, 3]`` to a normalized batch.

    The batch has the input's shape.
    """

    def __init__(
        self,
        shape: InputShape,
        normalization: Normalization,
        augment: Augment,
        device: torch.device,
    ) -> None:
        self.height, self.width, self.augment = shape.height, shape.width, augment
        mean, std = torch.tensor([normalization.mean, normalization.std], device=device)
        # Spelled out along a whole row, since broadcasting over three channels is slow.
        self.gain = (1 / (255 * std)).repeat(shape.width)
        self.offset = (-mean / std).repeat(shape.width)
        self.luma = torch.tensor([0.299, 0.587, 0.114], device=device)

    def train(self, images: Tensor, draws: Tensor) -> Tensor:
        """Crop, resize, flip, turn and jitter each image as its row of ``draws`` says."""
        _, height, width, _ = images.shape
        rows = _bicubic(draws[:, TOP], draws[:, HEIGHT], height, self.height)
        columns = _bicubic(draws[:, LEFT], draws[:, WIDTH], width, self.width)
        columns = torch.where(draws[:, FLIP, None, None] > 0, columns.flip(1), columns)
        rows = torch.where(draws[:, VERTICAL_FLIP, None, None] > 0, rows.flip(1), rows)
        planes = _planes(images)
        if self.augment.jitters:
            # Stored images are never larger than the input, and often far smaller, so colours
            # change before the resize. Contrast still pivots on the mean of the crop alone.
            share = rows.mean(1)[:, :, None] * columns.mean(1)[:, None, :]
            planes = self._jitter(planes.flatten(2), draws, share.flatten(1)).view_as(planes)
        batch = self._normalize(_resample(planes, rows, columns, _clip))
        if self.augment.quarter_turn:
            turned = draws[:, QUARTER_TURN, None, None, None] > 0
            return torch.where(turned, batch.rot90(1, (2, 3)), batch)
        return batch

    def evaluate(self, images: Tensor) -> Tensor:
        """Resize whole images directly, rounding as Pillow does so that `predict` agrees."""
        _, height, width, _ = images.shape
        if (height, width) == (self.height, self.width):
            return self._normalize(images.flatten(2).float())
        start = self.gain.new_zeros(1)
        rows = _bicubic(start, start + height, height, self.height)
        columns = _bicubic(start, start + width, width, self.width)
        return self._normalize(_resample(_planes(images), rows, columns, _clip_and_round))

    def _jitter(self, pixels: Tensor, draws: Tensor, share: Tensor) -> Tensor:
        """Jitter ``[images, 3, pixels]``, each image in its own order.

        Up to three blends come before an image's hue shift and the rest after it. A blend is an
        affine map of colours, and is the identity for the images that have none at that place.
        """
        factors, turns, luma = draws[:, FACTORS], draws[:, TURNS], self.luma
        if self.augment.hue:
            places, order = turns[:, :3] - turns[:, 3:], range(-3, 4)
        else:
            places, order = turns[:, :3] + (turns[:, :3] < turns[:, 3:]), range(1, 4)
        identity = torch.eye(3, device=pixels.device)
        for place in order:
            if place == 0:
                pixels = _shift_hue(pixels, factors[:, 3])
                continue
            now = torch.where(places == place, factors[:, :3], 1)
            brightness, contrast, saturation = now[:, :, None, None].unbind(1)
            mean_grey = (pixels @ share[:, :, None]).mT @ luma[:, None]
            matrix = brightness * contrast * (saturation * identity + (1 - saturation) * luma)
            # Pillow truncates a blend, which darkens it by half a level on average.
            offset = (1 - contrast) * mean_grey - 0.5 * (now != 1).any(1)[:, None, None]
            pixels = torch.baddbmm(offset, matrix, pixels).clamp_(0, 255)
        return pixels

    def _normalize(self, pixels: Tensor) -> Tensor:
        pixels = torch.addcmul(self.offset, pixels, self.gain, out=pixels)
        return pixels.unflatten(2, (self.width, 3)).permute(0, 3, 1, 2)


def _planes(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2).contiguous().float()


def _bicubic(start: Tensor, length: Tensor, source: int, size: int) -> Tensor:
    """Build ``[images, size, source]`` matrices that resize a pixel span with Pillow's kernel.

    torch's own bicubic sampling uses a = -0.75, where Pillow has a = -0.5.
    """
    start, length = start[:, None, None], length[:, None, None]
    step = length / size
    pixels = torch.arange(source, device=start.device) + 0.5 - start
    centres = (torch.arange(size, device=start.device)[:, None] + 0.5) * step
    distance = (pixels - centres).abs_().div_(step.clamp(min=1)).clamp_(max=2)
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    weights = torch.where(distance < 1, near, far) * ((pixels > 0) & (pixels < length))
    return weights.div_(weights.sum(2, keepdim=True))


def _clip(pixels: Tensor) -> Tensor:
    return pixels.clamp_(0, 255)


def _clip_and_round(pixels: Tensor) -> Tensor:
    return _clip(pixels).add_(0.5).floor_()


def _resample(
    planes: Tensor, rows: Tensor, columns: Tensor, settle: Callable[[Tensor], Tensor]
) -> Tensor:
    """Resize to ``[images, height, width * 3]``, which is already the channels-last order."""
    count, _, height, width = planes.shape
    wide = settle(planes.view(count, 3 * height, width) @ columns.mT)
    interleaved = wide.view(count, 3, height, -1).permute(0, 2, 3, 1).flatten(2)
    return settle(rows @ interleaved)


def _shift_hue(pixels: Tensor, shift: Tensor) -> Tensor:
    red, green, blue = pixels.unbind(1)
    high = torch.maximum(torch.maximum(red, green), blue)
    chroma = high - torch.minimum(torch.minimum(red, green), blue)
    sextants = torch.where(
        high == red,
        green - blue,
        torch.where(
            high == green, (blue - red).add_(chroma, alpha=2), (red - green).add_(chroma, alpha=4)
        ),
    ).div_(chroma.clamp(min=1e-6))
    # Pillow keeps hue in 8 bits, so it shifts by whole 255ths of the circle.
    sextants += (shift[:, None] * 255).trunc() * (6 / 255)
    away = sextants[:, None] - torch.arange(0, 6, 2, device=pixels.device)[:, None]
    away -= (away / 6).round_().mul_(6)
    return torch.addcmul(high[:, None], chroma[:, None], away.abs_().sub_(1).clamp_(0, 1), value=-1)
