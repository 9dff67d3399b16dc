"""Decoding a whole listing in parallel, and noting what is unreadable or repeated."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featherbench.core.shape import InputShape
from featherbench.core.terminal import progress
from featherbench.core.threads import map_batches, usable_cores
from featherbench.data.copies import SIDE, copy_sets, signature
from featherbench.data.images import UnreadableImageError, decode, resize
from featherbench.data.listing import Content, Listing
from featherbench.data.store import Example

_MOST_THREADS = 8
_BATCH = 8  # Handing a tiny image to a thread costs more than decoding it.


@dataclass(frozen=True)
class _Decoded:
    pixels: NDArray[np.uint8]
    full_size: tuple[int, int]
    digest: bytes
    signature: bytes


@dataclass
class Scan:
    """What ``read`` has found so far. ``sizes`` counts each (width, height).

    ``hashes`` name each example by its pixels, whatever its file is called.
    """

    seeks_copies: bool = False
    hashes: list[str] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    _ids_by_digest: dict[bytes, list[str]] = field(default_factory=lambda: defaultdict(list))
    _signatures: bytearray = field(default_factory=bytearray)

    def near_duplicates(self, known: Iterable[list[str]] = ()) -> list[list[str]]:
        """Sets of ids that show one photo, joined with those ``known`` to, and not all the same."""
        if not self._signatures:
            return []
        signatures = np.frombuffer(self._signatures, np.uint8).reshape(-1, SIDE, SIDE, 3)
        ids = [example.id for example in self.examples]
        row_of = {name: row for row, name in enumerate(ids)}
        told = [[row_of[name] for name in names if name in row_of] for names in known]
        sets = copy_sets(signatures, [example.label for example in self.examples], told)
        return [[ids[r] for r in rows] for rows in sets if len({self.hashes[r] for r in rows}) > 1]

    @property
    def duplicates(self) -> list[list[str]]:
        """Sets of ids whose decoded pixels are the same."""
        return [ids for ids in self._ids_by_digest.values() if len(ids) > 1]

    def read(self, listing: Listing, shape: InputShape) -> Generator[NDArray[np.uint8], None, None]:
        """Yield each readable image in order: at ``shape``, or whole if that only enlarges it."""
        with progress("Reading images", len(listing.items)) as advance:
            results = map_batches(
                lambda items: [
                    _decode_one(content, shape, self.seeks_copies) for _, content in items
                ],
                listing.items,
                _BATCH,
                min(usable_cores(), _MOST_THREADS),
            )
            for (example, _), result in zip(listing.items, results, strict=True):
                advance(1)
                if isinstance(result, str):
                    self.unreadable[example.id] = result
                    continue
                self.examples.append(example)
                self.sizes[result.full_size] += 1
                self._ids_by_digest[result.digest].append(example.id)
                self.hashes.append(result.digest.hex()[:12])
                self._signatures += result.signature
                yield result.pixels


def _decode_one(content: Content, shape: InputShape, signed: bool) -> _Decoded | str:
    """Decode an image, or give the reason why it cannot be read."""
    if isinstance(content, Path):
        try:
            image, full_size = decode(content, shape)
        except UnreadableImageError as error:
            return error.reason
    else:
        image = Image.fromarray(content).convert("RGB")
        full_size = image.size
    digest = hashlib.sha256(repr(full_size).encode())
    digest.update(image.tobytes())
    whole = shape.only_enlarges(*reversed(full_size))
    pixels = np.asarray(image) if whole else resize(image, shape)
    return _Decoded(
        pixels, full_size, digest.digest(), signature(image).tobytes() if signed else b""
    )
