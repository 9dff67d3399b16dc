"""16 bytes for a photo: enough to know a copy of it, and no picture."""

import hashlib
from collections.abc import Iterable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from featherbench.data.copies import SIDE, signature

BYTES = 16
# In grey levels. The waves of a plainer picture are rounding noise.
_LEAST_CONTRAST = 2


def fingerprints_of(images: Iterable[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    """A row for each image."""
    return np.fromiter((fingerprint(signature(each)) for each in images), (np.uint8, BYTES))


def fingerprint(thumbnail: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The signs of its longest cosine waves in grey, or a plain picture's exact hash."""
    grey = thumbnail.mean(axis=2)
    if grey.std() < _LEAST_CONTRAST:
        return np.frombuffer(hashlib.sha256(thumbnail.tobytes()).digest()[:BYTES], np.uint8)
    return np.packbits(_waves() @ grey.ravel() > 1e-6)


@cache
def _waves() -> NDArray[np.float64]:
    steps = np.arange(SIDE)
    cosines = np.cos(np.pi * np.outer(steps, steps + 0.5) / SIDE)
    longest = np.argsort(np.add.outer(steps**2, steps**2), axis=None, kind="stable")
    return np.asarray(np.kron(cosines, cosines)[longest[1 : 1 + 8 * BYTES]], np.float64)
