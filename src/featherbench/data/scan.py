"""Decoding a whole listing in parallel, and noting what is unreadable or repeated."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featherbench.core.files import file_sha256
from featherbench.core.shape import InputShape, Levels
from featherbench.core.terminal import progress
from featherbench.core.threads import map_batches, usable_cores
from featherbench.data.copies import SIDE, copy_sets, signature
from featherbench.data.depth import Span
from featherbench.data.images import Decoded, UnreadableImageError, decode, resize, upright_rgb
from featherbench.data.listing import Content, Listing
from featherbench.data.ranges import range_warnings, span_of
from featherbench.data.store import Example

_MOST_THREADS = 8
_BATCH = 8  # Handing a tiny image to a thread costs more than decoding it.


@dataclass(frozen=True)
class _Decoded:
    pixels: NDArray[np.uint8]
    full_size: tuple[int, int]
    digest: bytes
    name: str
    span: Span
    signature: bytes


@dataclass
class Scan:
    """What ``read`` has found so far. ``sizes`` counts each (width, height).

    ``hashes`` name each example by its pixels, whatever its file is called and whatever the levels.
    With ``first_formats``, ``skipped`` is ``unreadable`` as the first release found and worded it.
    """

    seeks_copies: bool = False
    first_formats: bool = False
    hashes: list[str] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    _ids_by_digest: dict[bytes, list[str]] = field(default_factory=lambda: defaultdict(list))
    _spans: list[Span] = field(default_factory=list)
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

    def warnings(self, name: str = "NAME", levels: Levels | None = None) -> list[str]:
        """What is told of the dataset ``name``, and is never written to its store."""
        return list(range_warnings(self._spans, levels, name))

    def read(self, listing: Listing, shape: InputShape) -> Generator[NDArray[np.uint8], None, None]:
        """Yield each readable image in order: at ``shape``, or whole if that only enlarges it."""
        with progress("Reading images", len(listing.items)) as advance:
            results = map_batches(
                lambda items: [self._decode_one(content, shape) for _, content in items],
                listing.items,
                _BATCH,
                min(usable_cores(), _MOST_THREADS),
            )
            for (example, _), result in zip(listing.items, results, strict=True):
                advance(1)
                if isinstance(result, UnreadableImageError):
                    self.unreadable[example.id] = result.reason
                    first = self.first_formats
                    self.skipped[example.id] = result.first_reason if first else result.reason
                    continue
                self.examples.append(example)
                self.sizes[result.full_size] += 1
                self._ids_by_digest[result.digest].append(example.id)
                self.hashes.append(result.name[:12])
                self._spans.append(result.span)
                self._signatures += result.signature
                yield result.pixels

    def _decode_one(self, content: Content, shape: InputShape) -> _Decoded | UnreadableImageError:
        try:
            image, full_size, span = self._decode(content, shape)
            name = digest = _digest(image, full_size)
            if span and isinstance(content, Path):
                name = bytes.fromhex(file_sha256(content))
            elif shape.levels:
                name = _digest(*self._decode(content, replace(shape, levels=None))[:2])
        except UnreadableImageError as error:
            return UnreadableImageError(error.path, error.reason, error.first_reason)
        whole = shape.only_enlarges(*reversed(full_size))
        pixels = np.asarray(image) if whole else resize(image, shape)
        signed = signature(image).tobytes() if self.seeks_copies else b""
        span = span or span_of(image, pixels)
        return _Decoded(pixels, full_size, digest, name.hex(), span, signed)

    def _decode(self, content: Content, shape: InputShape) -> Decoded:
        if isinstance(content, Path):
            return decode(content, shape, self.first_formats)
        image = Image.fromarray(content).convert("RGB")
        return Decoded(
            upright_rgb(image, shape.levels) if shape.levels else image, image.size, None
        )


def _digest(image: Image.Image, full_size: tuple[int, int]) -> bytes:
    digest = hashlib.sha256(repr(full_size).encode())
    digest.update(image.tobytes())
    return digest.digest()
