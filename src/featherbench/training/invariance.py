"""Settling the augmentations that are left to ``auto``, on training and validation photos.

A change is ruled out if it erases a class: two classes that can be told apart no longer can, once
photos are changed so. Turning photos over or on their side harms those that have a right way up,
so it is ruled out as soon as it makes the classes any harder to tell apart. Where a flip erases a
class, the class is a direction, and a quarter turn would give its name to another direction.

The tests use plain features of outline and colour, and no network. So they need no download, and
all the models of a study get one recipe.
"""

import json
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy.special import bdtr
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from featherbench.core.config import Augment
from featherbench.core.shape import InputShape
from featherbench.data.store import Store
from featherbench.models.linear_probe import Indices, folds_of, probe_sample, units_of
from featherbench.models.records import Normalization
from featherbench.training.transforms import Transform, draw

# Each key's values, the strongest first. The last changes nothing.
_CHOICES: dict[str, list[Any]] = {
    "crop_scale": [(0.4, 1.0), (0.75, 1.0), (1.0, 1.0)],
    "crop_ratio": [(0.8, 1.25), (1.0, 1.0)],
    "flip": [0.5, 0.0],
    "vertical_flip": [0.5, 0.0],
    "quarter_turn": [0.5, 0.0],
    "brightness": [0.15, 0.0],
    "contrast": [0.15, 0.0],
    "saturation": [0.15, 0.0],
    "hue": [0.05, 0.0],
}
_UNCHANGED = {key: values[-1] for key, values in _CHOICES.items()}
_CROPS = ("crop_scale", "crop_ratio")
_TURNS = ("vertical_flip", "quarter_turn")
_FLIPS, _MOVES = ("flip", "vertical_flip"), ("flip", *_TURNS)
_ERASES = "more would confuse"
_COLOURS = ("brightness", "contrast", "saturation", "hue")

_SIDE, _ANGLES, _HUES, _LEVELS = 48, 8, 36, 12
_RIDGE = 0.1
# Two classes are told apart if at most this share of their photos fall on the wrong side.
_APART = 0.15
# They are erased if that share grows so many times, and by this much, and by more than chance.
_TIMES, _RISK = 2.5, 0.01
# These features, unlike a network's, suffer from any shift. So a crop must do more harm to count.
_GROWTH, _GROWTH_BY_A_CROP = 0.08, 0.18


class Settled(NamedTuple):
    """An augmentation with no key left to ``auto``, and a sentence on what was chosen and why."""

    augment: Augment
    text: str


def settle(augment: Augment, store: Store, rows: Indices, is_square: bool) -> Settled:
    """Give each unsettled key the strongest value that these rows of the store allow."""
    photos, values, reasons = _Photos(store, rows[probe_sample(store.labels[rows], 0)[0]]), {}, {}
    for key in (key for key in _CHOICES if key in augment.unsettled):
        *changes, values[key] = _CHOICES[key]
        if key == "quarter_turn" and not is_square:
            changes, reasons[key] = [], "the input is not square"
        elif key == "quarter_turn" and any(_ERASES in reasons.get(flip, "") for flip in _FLIPS):
            changes, reasons[key] = [], "a class is a direction"
        chosen = augment.model_dump() | values
        for value in changes:
            if not (harm := photos.harm_of(key, value) or photos.joint_harm_of(key, value, chosen)):
                values[key] = value
                break
            reasons[key] = harm
    told = (
        f"{key} {json.dumps(value)}" + (f" ({reasons[key]})" if key in reasons else "")
        for key, value in values.items()
    )
    text = f"The training and validation photos settle the augmentation: {', '.join(told)}."
    return Settled(Augment.model_validate(augment.model_dump() | values), text)


class _Photos:
    def __init__(self, store: Store, rows: Indices) -> None:
        small = (Image.fromarray(store.images[row]).resize((_SIDE, _SIDE)) for row in rows)
        self.images = torch.from_numpy(np.stack(list(map(np.asarray, small))))
        self.classes, self.labels = store.info.classes, store.labels[rows]
        self.folds = folds_of(units_of([store.groups[row] for row in rows]))

    def harm_of(self, key: str, value: Any) -> str | None:
        """Say what harm this value of a key would do, if any."""
        # A crop of another shape fits only where it is smaller than the photo.
        change = {key: value} | ({"crop_scale": (0.8, 0.8)} if key == "crop_ratio" else {})
        plain, growth = self._by_outline, _GROWTH
        if key in _COLOURS:
            plain, views = self._by_colour, [_colours(self._changed(change, n)) for n in (0, 1)]
        elif key in _CROPS:
            views, growth = [_outlines(self._changed(change, n)) for n in (0, 1)], _GROWTH_BY_A_CROP
        else:
            views = [self._outlines, _outlines(self._changed({key: 1.0}))]
        changed = self._mistakes(views)
        if erasure := self._erasure(plain, changed, growth):
            return erasure
        is_harder = key in _TURNS and changed.mean() > plain.mean()
        return "a quick test scored lower with it" if is_harder else None

    def joint_harm_of(self, key: str, value: Any, chosen: dict[str, Any]) -> str | None:
        """Say what harm a flip or turn would do with the others: two flips make a 6 a 9."""
        others = {k: chosen[k] for k in _MOVES if k != key and chosen[k] not in (0, "auto")}
        if key not in _MOVES or not others:
            return None
        views = [_outlines(self._changed(others | {key: value}, seed)) for seed in range(3)]
        return self._erasure(self._by_outline, self._mistakes(views), _GROWTH_BY_A_CROP)

    def _erasure(
        self, plain: NDArray[np.float32], changed: NDArray[np.float32], growth: float
    ) -> str | None:
        """Compare two sets of ``_mistakes``, and name the two classes that are erased most."""
        own = np.eye(len(self.classes))[self.labels].T

        def by_pair(values: NDArray[Any]) -> NDArray[np.float64]:
            summed: NDArray[np.float64] = own @ values
            return summed + summed.T

        shares = 1 / (2 * own.sum(axis=1)[self.labels, None])
        before, after = by_pair(plain * shares), by_pair(changed * shares)
        worse, better = by_pair(changed > plain), by_pair(changed < plain)
        chance = bdtr(better, (worse + better).astype(int), 0.5)
        erased = (before <= _APART) & (after >= np.maximum(_TIMES * before, before + growth))
        erased &= chance <= _RISK / len(self.classes)
        first, second = np.unravel_index(np.argmax(erased * (after - before)), erased.shape)
        pair = f'"{self.classes[first]}" with "{self.classes[second]}"'
        return f"{_ERASES} {pair}" if erased.any() else None

    @cached_property
    def _outlines(self) -> Tensor:
        return _outlines(self._changed({}))

    @cached_property
    def _by_outline(self) -> NDArray[np.float32]:
        return self._mistakes([self._outlines])

    @cached_property
    def _by_colour(self) -> NDArray[np.float32]:
        return self._mistakes([_colours(self._changed({}))])

    def _changed(self, change: dict[str, Any], seed: int = 0) -> Tensor:
        """Return the photos as training would show them, with values from 0 to 1."""
        augment = Augment(**_UNCHANGED | change)
        draws = draw(np.random.default_rng(seed), len(self.images), _SIDE, _SIDE, augment)
        as_they_are = Normalization(mean=(0, 0, 0), std=(1, 1, 1))
        transform = Transform(InputShape.of(_SIDE), as_they_are, augment, torch.device("cpu"))
        return transform.train(self.images, torch.from_numpy(draws)).contiguous()

    def _mistakes(self, views: list[Tensor]) -> NDArray[np.float32]:
        """Return ``[photos, classes]``: in what share of its views a class beats a photo's own."""
        labels = torch.from_numpy(self.labels)
        targets = torch.eye(len(self.classes))[labels]
        scores = self._out_of_fold(views, [targets - targets.mean(0)] * len(views))
        own = scores[:, torch.arange(len(labels)), labels, None]
        return (scores > own).float().mean(0).numpy()

    def _out_of_fold(self, views: list[Tensor], targets: list[Tensor]) -> Tensor:
        """Predict each view's targets by kernel ridge regression on the other folds' photos."""
        features, wanted = torch.cat(views), torch.cat(targets)
        squares = torch.cdist(features, features).square()
        kernel = torch.exp(-squares / squares.mean().clamp(min=1e-9))
        inverse = torch.cholesky_inverse(
            torch.linalg.cholesky(kernel + _RIDGE * torch.eye(len(kernel)))
        )
        weights, found, folds = inverse @ wanted, wanted.clone(), np.tile(self.folds, len(views))
        # What leaving a fold out changes follows from the fit on all of them.
        for fold in np.unique(folds):
            own = torch.from_numpy(np.flatnonzero(folds == fold))
            found[own] -= torch.linalg.solve(inverse[own][:, own], weights[own])
        return found.unflatten(0, (len(views), -1))


def _outlines(images: Tensor) -> Tensor:
    """Describe edges by their direction, in grids of three sizes, and the layout of colours."""
    down, across = torch.gradient(images.mean(1), dim=(1, 2))
    angles = torch.atan2(down, across) / (2 * torch.pi) % 1
    edges = _binned(angles, _ANGLES, circular=True) * torch.hypot(down, across)[:, None]
    parts = [adaptive_avg_pool2d(edges, cells).sqrt() for cells in (1, 3, 6)]
    return _joined([*parts, adaptive_avg_pool2d(images, 8)])


def _colours(images: Tensor) -> Tensor:
    """Count hues, brightnesses and saturations, in the whole photo and in its middle."""
    images = images[..., ::2, ::2]
    red, green, blue = images.unbind(1)
    high, chroma = images.amax(1), images.amax(1) - images.amin(1)
    hues = torch.atan2(3**0.5 * (green - blue), 2 * red - green - blue) / (2 * torch.pi) % 1
    counts = [
        _binned(hues, _HUES, circular=True) * chroma[:, None],
        _binned(images.mean(1), _LEVELS),
        _binned(chroma / high.clamp(min=0.1), _LEVELS),
    ]
    middle = slice(images.shape[-1] // 4, -images.shape[-1] // 4)
    regions = (part for each in counts for part in (each, each[..., middle, middle]))
    return _joined([each.mean((2, 3)).sqrt() for each in regions])


def _binned(values: Tensor, bins: int, circular: bool = False) -> Tensor:
    """Share each value, from 0 to 1, between its two nearest bins, which become channels."""
    places = values.clamp(0, 1)[:, None] * (bins if circular else bins - 1)
    lower, shares = places.long(), places.frac()
    found = values.new_zeros(len(values), bins, *values.shape[1:])
    found.scatter_(1, lower % bins, 1 - shares)
    return found.scatter_add_(1, (lower + 1) % bins, shares)


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat([normalize(part.flatten(1)) for part in parts], 1)
