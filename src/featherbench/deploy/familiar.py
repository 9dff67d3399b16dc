"""How far an image's features lie from the training photos'. ``run.py`` embeds this."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from featherbench.deploy.packing import unpack

AXES = 64
STORED_AS = "<f2"

_Vectors = NDArray[np.float32]
_TINY = 1e-12


class Cloud(NamedTuple):
    """Features scaled to length 1 spread about ``centre``, and further along a few ``axes``.

    The axes are scaled so that a squared Mahalanobis distance is, but for a factor, the squared
    offset less its squared projections. ``weight`` is how much its logarithm counts.
    """

    centre: _Vectors
    axes: _Vectors
    weight: float = 1

    def log_distance(self, features: _Vectors) -> float:
        """Of one image, in few calls: for a small network, each is a share of the latency."""
        squared = float(features.dot(features)) + _TINY
        offset = features - math.sqrt(squared) * self.centre
        along = self.axes.dot(offset)
        return math.log(max(float(offset.dot(offset) - along.dot(along)) / squared, _TINY))


@dataclass(frozen=True)
class Familiar:
    """A cloud for each of a network's feature outputs, and the distance at which to flag."""

    clouds: list[Cloud]
    limit: float

    @classmethod
    def of(cls, usual: Iterable[Mapping[str, Any]], limit: float) -> Self:
        """From a bundle's record, where a cloud's rows are its centre and then its axes."""
        clouds = []
        for each in usual:
            rows = unpack(each["rows"], STORED_AS, each["width"]).astype(np.float32)
            clouds.append(Cloud(rows[0], rows[1:], each["weight"]))
        return cls(clouds, limit)

    @classmethod
    def costing_as(cls, widths: Iterable[int]) -> Self:
        """For timing alone: it does the arithmetic of a fitted one."""
        shapes = ((1 + min(AXES, width), width) for width in widths)
        rows = (np.full(shape, 1 / shape[1], np.float32) for shape in shapes)
        return cls([Cloud(each[0], each[1:]) for each in rows], 0)

    @property
    def widths(self) -> list[int]:
        return [len(cloud.centre) for cloud in self.clouds]

    def distance(self, features: Sequence[_Vectors], image: int) -> float:
        total = 0.0
        for cloud, output in zip(self.clouds, features, strict=True):
            total += cloud.weight * cloud.log_distance(output[image])
        return total

    def flags(self, features: Sequence[_Vectors]) -> list[bool]:
        """Features that are not finite are unfamiliar too."""
        return [not self.distance(features, at) <= self.limit for at in range(len(features[0]))]
