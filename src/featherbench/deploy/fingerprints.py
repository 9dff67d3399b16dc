"""Knowing the photos that a bundle's model learnt from."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from featherbench.data.copies import signature
from featherbench.data.fingerprints import BYTES, fingerprint, fingerprints_of
from featherbench.deploy.packing import pack, unpack

Pixels = NDArray[np.uint8]
Seen = Literal["train", "val"]

_MOST_DIFFERENT_BITS = 10


class Fingerprints(BaseModel, frozen=True):
    """``train`` is of the photos that set the weights, and ``val`` of those that chose them."""

    train: str
    val: str

    @classmethod
    def of(
        cls, train: Iterable[Pixels], val: Iterable[Pixels], unlabelled: Path | None = None
    ) -> Self:
        """``unlabelled`` is a student's file of the further photos' fingerprints."""

        def packed(*parts: NDArray[np.uint8]) -> str:
            return pack(np.unique(np.concatenate(parts), axis=0), np.uint8)

        further = [np.load(unlabelled)] if unlabelled else []
        return cls(train=packed(fingerprints_of(train), *further), val=packed(fingerprints_of(val)))

    def find(self, images: Sequence[Pixels]) -> list[Seen | None]:
        """Which split, if any, held each image or a resized, recompressed or mirrored copy."""
        found: list[Seen | None] = []
        for thumbnail in map(signature, images):
            views = np.array([fingerprint(thumbnail), fingerprint(thumbnail[:, ::-1])])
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
    return np.ascontiguousarray(unpack(text, np.uint64, BYTES // 8).T, np.uint64)
