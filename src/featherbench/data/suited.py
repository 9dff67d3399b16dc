"""The settings that a new study takes from its photos before any is prepared.

They are for data on which the usual ones would erase a class. Each needs evidence so strong that
the training and validation photos hold it, whichever are later drawn for the test.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations, product
from math import log
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np

from featherbench.core.shape import InputShape
from featherbench.data.checks import class_counts
from featherbench.data.images import UnreadableImageError, decode
from featherbench.data.listing import Content, Listing, sample

# A constant answer scores this much, or the largest class is this many times the smallest.
_COMMON_SHARE, _RARE_TIMES = 0.8, 20
# Where half of the classes have fewer images, fine-tuning only learns those by heart.
_FEWEST_TO_FINE_TUNE = 60
_MEASURED, _FEWEST_OF_A_CLASS = 400, 12
# Of all pairs of photos from two classes, this share must differ in proportions the same way.
_ORDERED, _RISK = 0.9, 0.001
_FRAME_SHAPES = 3
_THUMBNAIL = InputShape(8, 8)


class Suited(NamedTuple):
    """Values for ``params.yaml``, by dotted key, and the reason for them."""

    values: dict[str, str | bool]
    reason: str

    @property
    def text(self) -> str:
        told = ", ".join(f"{key}: {str(value).lower()}" for key, value in self.values.items())
        return f"{self.reason}, so a new study gets {told}."


def suited_settings(listing: Listing) -> list[Suited]:
    items = [(example, content) for example, content in listing.items if example.split != "test"]
    counts, found = class_counts(example for example, _ in items), []
    if len(counts) < 2:
        return []
    rare, *_, common = sorted(counts, key=counts.__getitem__)
    if counts[common] >= min(_COMMON_SHARE * len(items), _RARE_TIMES * counts[rare]):
        reason = f'"{rare}" is rare, with {counts[rare]:,} of {len(items):,} images'
        values: dict[str, str | bool] = {"score": "balanced_accuracy", "recipe.oversample": True}
        if median_low(counts.values()) < _FEWEST_TO_FINE_TUNE:
            values["recipe.probe_only"] = True
        found.append(Suited(values, reason))
    by_class = defaultdict(list)
    for example, content in items:
        by_class[example.label].append(content)
    each = max(2 * _FEWEST_OF_A_CLASS, _MEASURED // len(counts))
    shapes = {label: _log_ratios(sample(own, each)) for label, own in by_class.items()}
    if pair := _told_apart(shapes):
        reason = f'The images of "{pair[0]}" and "{pair[1]}" differ in their proportions'
        found.append(Suited({"image_fit": "pad"}, reason))
    return found


def _log_ratios(contents: Sequence[Content]) -> list[float]:
    ratios = []
    for content in contents:
        with suppress(UnreadableImageError):  # Preparing reports those.
            if isinstance(content, Path):
                width, height = decode(content, _THUMBNAIL).full_size
            else:
                height, width = content.shape[:2]
            ratios.append(log(width / height))
    return ratios


def _told_apart(ratios: dict[str, list[float]]) -> tuple[str, str] | None:
    """Find two classes of crops that differ in shape, or in elongation whichever way they lie.

    Whole frames come in a few shapes. Those tell the camera, which a model must not learn.
    """

    def are_crops(own: list[float]) -> bool:
        shapes = Counter(round(200 * abs(ratio)) for ratio in own).most_common(_FRAME_SHAPES)
        return len(own) >= _FEWEST_OF_A_CLASS and 2 * sum(n for _, n in shapes) < len(own)

    pairs = list(combinations(sorted(label for label in ratios if are_crops(ratios[label])), 2))
    for (first, second), signed in product(pairs, (True, False)):
        from scipy.stats import mannwhitneyu

        a, b = (ratios[label] if signed else np.abs(ratios[label]) for label in (first, second))
        found = mannwhitneyu(a, b, method="asymptotic")
        ordered = found.statistic / (len(a) * len(b))
        if max(ordered, 1 - ordered) >= _ORDERED and found.pvalue * len(pairs) <= _RISK:
            return first, second
    return None
