"""16 bytes for each photo that a model learnt from: enough to know a copy, and no picture."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from featherbench.data.copies import SIDE, signature
from featherbench.deploy.packing import pack, unpack

Pixels = NDArray[np.uint8]
Seen = Literal["train", "val"]

_BYTES = 16
_MOST_DIFFERENT_BITS = 10
# In grey levels. The waves of a plainer picture are rounding noise.
_LEAST_CONTRAST = 2


class Fingerprints(BaseModel, frozen=True):
    """``train`` is of the photos that set the weights, and ``val`` of those that chose them."""

    train: str
    val: str

    @classmethod
    def of(cls, train: Iterable[Pixels], val: Iterable[Pixels]) -> Self:
        def packed(images: Iterable[Pixels]) -> str:
            prints = np.array([_fingerprint(signature(each)) for each in images])
            return pack(np.unique(prints, axis=0), np.uint8)

        return cls(train=packed(train), val=packed(val))

    def find(self, images: Sequence[Pixels]) -> list[Seen | None]:
        """Which split, if any, held each image or a resized, recompressed or mirrored copy."""
        found: list[Seen | None] = []
        for thumbnail in map(signature, images):
            views = np.array([_fingerprint(thumbnail), _fingerprint(thumbnail[:, ::-1])])
            train, val = (_holds(text, views) for text in (self.train, self.val))
            found.append("train" if train else "val" if val else None)
        return found


def load_fingerprints(folder: Path) -> Fingerprints | None:
    """``None`` for a bundle from before they were kept."""
    from featherbench.deploy.bundle import load_bundle

    return load_bundle(folder).fingerprints


def _holds(text: str, views: NDArray[np.uint8]) -> bool:
    known, wanted = _words(text), views.view(np.uint64).T
    different = np.bitwise_count(known[:, None] ^ wanted[:, :, None]).sum(axis=0, dtype=np.uint8)
    return bool((different <= _MOST_DIFFERENT_BITS).any())


@cache
def _words(text: str) -> NDArray[np.uint64]:
    return np.ascontiguousarray(unpack(text, np.uint64, _BYTES // 8).T, np.uint64)


def _fingerprint(thumbnail: Pixels) -> NDArray[np.uint8]:
    """The signs of its longest cosine waves in grey, or a plain picture's exact hash."""
    grey = thumbnail.mean(axis=2)
    if grey.std() < _LEAST_CONTRAST:
        return np.frombuffer(hashlib.sha256(thumbnail.tobytes()).digest()[:_BYTES], np.uint8)
    return np.packbits(_waves() @ grey.ravel() > 1e-6)


@cache
def _waves() -> NDArray[np.float64]:
    steps = np.arange(SIDE)
    cosines = np.cos(np.pi * np.outer(steps, steps + 0.5) / SIDE)
    longest = np.argsort(np.add.outer(steps**2, steps**2), axis=None, kind="stable")
    return np.asarray(np.kron(cosines, cosines)[longest[1 : 1 + 8 * _BYTES]], np.float64)
