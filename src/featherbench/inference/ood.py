"""Out-of-distribution detection, by the Mahalanobis distance of features."""

import base64
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featherbench.core.errors import FeatherbenchError

AXES = 64
STORED_AS = "<f2"
TINY = 1e-30
# Float32 cannot tell smaller squared distances apart.
NEAREST = 1e-6

_Vectors = NDArray[np.float32]


def pack(values: NDArray[np.generic], dtype: DTypeLike) -> str:
    """Encode an array as Base64 of zlib, whose checksum also shows damage."""
    return base64.b64encode(zlib.compress(values.astype(dtype).tobytes())).decode()


def unpack(text: str, dtype: DTypeLike, columns: int) -> NDArray[np.generic]:
    try:
        return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).reshape(-1, columns)
    except (ValueError, zlib.error) as error:
        raise FeatherbenchError(
            f"bundle.json is damaged: an array in it cannot be read ({error}). Copy it again."
        ) from None


class Gaussian(NamedTuple):
    """A Gaussian over features scaled to length 1.

    They spread about a centre, and further along a few ``axes``.

    The axes are scaled so that a squared Mahalanobis distance is, but for a factor, the squared
    offset less its squared projections. ``pull`` and ``base`` are the centre's terms once that is
    multiplied out, which leaves only products: other arithmetic would slow a small network.
    """

    axes: _Vectors
    pull: _Vectors
    base: float
    weight: float

    @classmethod
    def of(cls, rows: NDArray[Any], weight: float = 1) -> Self:
        """Make one from rows that hold the centre, and then the axes."""
        centre, axes = rows[0].astype(float), rows[1:].astype(float)
        pull = centre - axes.T @ (axes @ centre)
        base = 1 + float(centre @ pull)
        return cls(axes.astype(np.float32), (2 * pull).astype(np.float32), base, weight)

    def log_distance(self, features: _Vectors) -> float:
        axes, pull, base, _ = self
        squared, along = features.dot(features) + TINY, axes.dot(features)
        near = along.dot(along) / squared + pull.dot(features) / squared**0.5
        return math.log(max(base - near, NEAREST))


@dataclass(frozen=True)
class MahalanobisDetector:
    """A Gaussian for each of a network's feature outputs, and the distance at which to flag."""

    gaussians: list[Gaussian]
    limit: float

    @classmethod
    def of(cls, usual: Iterable[Mapping[str, Any]], limit: float) -> Self:
        """Read the detector in a bundle's record."""
        gaussians = [
            Gaussian.of(unpack(e["rows"], STORED_AS, e["width"]), e["weight"]) for e in usual
        ]
        return cls(gaussians, limit)

    @classmethod
    def costing_as(cls, widths: Iterable[int]) -> Self:
        """Make a detector for timing alone, which does the arithmetic of a fitted one."""
        return cls([Gaussian.of(np.full((min(AXES + 1, n), n), 1 / n)) for n in widths], 0)

    @property
    def widths(self) -> list[int]:
        return [len(gaussian.pull) for gaussian in self.gaussians]

    def distances(self, features: Sequence[_Vectors]) -> list[float]:
        found = []
        for image in range(len(features[0])):
            total = 0.0
            for at, gaussian in enumerate(self.gaussians):
                total += gaussian.weight * gaussian.log_distance(features[at][image])
            found.append(total)
        return found

    def flags(self, features: Sequence[_Vectors]) -> list[bool]:
        """Say for each image whether it is past the limit, or has features that are not finite."""
        return [not distance <= self.limit for distance in self.distances(features)]
