"""Decoding a whole listing in parallel, and noting what is unreadable or repeated."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featherbench.core.files import file_sha256
from featherbench.core.shape import InputShape, Levels
from featherbench.core.system import map_batches, usable_cores
from featherbench.core.terminal import progress
from featherbench.data.bit_depth import Span
from featherbench.data.duplicates import SIDE, signature
from featherbench.data.images import (
    Decoded,
    UnreadableImageError,
    decode_with_plain,
    resize,
    upright_rgb,
)
from featherbench.data.levels import find_levels, is_narrow, range_warnings
from featherbench.data.listing import Content, Listing
from featherbench.data.related import capture_time, find_related
from featherbench.data.store import DatasetInput, Example

_MOST_THREADS = 8
_BATCH = 8  # Handing a tiny image to a thread costs more than decoding it.


def levels_of(source: DatasetInput) -> Levels | None:
    return (source.black_level, source.white_level) if source.white_level else None


def _span_of(image: Image.Image, resized: NDArray[np.uint8]) -> Span:
    """Return the span of an 8-bit image, where only darkness counts.

    Its small copy settles the usual case.
    """
    span = Span(0, int(resized.max()), 255)
    return Span(0, int(np.asarray(image).max()), 255) if is_narrow(span) else span


@dataclass(frozen=True)
class _Scanned:
    pixels: NDArray[np.uint8]
    full_size: tuple[int, int]
    digest: bytes
    name: str
    span: Span
    signature: bytes
    time: int | None


@dataclass(frozen=True)
class _Unread:
    """``span`` is of a file that is sound, but for values outside its format's range."""

    reason: str
    span: Span | None


@dataclass
class Scan:
    """What ``read`` has found so far. ``sizes`` counts each (width, height).

    ``hashes`` name each example by its pixels, whatever its file is called and whatever the levels
    or colour profile. ``times`` holds the capture times by id.
    """

    seeks_copies: bool = False
    hashes: list[str] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    times: dict[str, int] = field(default_factory=dict)
    _ids_by_digest: dict[bytes, list[str]] = field(default_factory=lambda: defaultdict(list))
    _spans: list[Span] = field(default_factory=list)
    _signatures: bytearray = field(default_factory=bytearray)

    def related(self, known: Iterable[list[str]] = ()) -> tuple[list[list[str]], list[str]]:
        """Return the sets of related ids that are not all identical, and ``Related.cut``.

        They are joined with those ``known`` to show one photo.
        """
        if not self._signatures:
            return [], []
        signatures = np.frombuffer(self._signatures, np.uint8).reshape(-1, SIDE, SIDE, 3)
        ids = [example.id for example in self.examples]
        row_of = {name: row for row, name in enumerate(ids)}
        told = [[row_of[n] for n in names if n in row_of] for names in (*known, *self.duplicates)]
        sets, cut = find_related(self.examples, signatures, [*map(self.times.get, ids)], told)
        unlike = (rows for rows in sets if len({self.hashes[row] for row in rows}) > 1)
        return [[ids[row] for row in rows] for rows in unlike], cut

    @property
    def levels(self) -> Levels | None:
        """The levels at which to read the images again, if they need any."""
        return find_levels(self._spans)

    @property
    def duplicates(self) -> list[list[str]]:
        """Sets of ids whose decoded pixels are the same."""
        return [ids for ids in self._ids_by_digest.values() if len(ids) > 1]

    def warnings(self, name: str = "NAME", levels: Levels | None = None) -> list[str]:
        """Return the warnings about the dataset ``name``, which are never written to its store."""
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
                if isinstance(result, _Unread):
                    self.unreadable[example.id] = result.reason
                    self._spans += [result.span] if result.span else []
                    continue
                self.examples.append(example)
                self.sizes[result.full_size] += 1
                self._ids_by_digest[result.digest].append(example.id)
                self.hashes.append(result.name[:12])
                self._spans.append(result.span)
                self._signatures += result.signature
                if result.time is not None:
                    self.times[example.id] = result.time
                yield result.pixels

    def _decode_one(self, content: Content, shape: InputShape) -> _Scanned | _Unread:
        try:
            (image, full_size, span), plain = self._decode(content, shape)
            name = digest = _digest(image, full_size)
            if span and isinstance(content, Path):
                name = bytes.fromhex(file_sha256(content))
            elif shape.levels:
                name = _digest(self._decode(content, replace(shape, levels=None))[1], full_size)
            elif plain is not image:
                name = _digest(plain, full_size)
        except UnreadableImageError as error:
            span = None
            with suppress(UnreadableImageError):  # With any levels, no value is out of range.
                span = self._decode(content, replace(shape, levels=(0, 1)))[0].span
            return _Unread(error.reason, span)
        whole = shape.only_enlarges(*reversed(full_size))
        pixels = np.asarray(image) if whole else resize(image, shape)
        signed = signature(image).tobytes() if self.seeks_copies else b""
        span = span or _span_of(image, pixels)
        time = capture_time(content) if self.seeks_copies else None
        return _Scanned(pixels, full_size, digest, name.hex(), span, signed, time)

    def _decode(self, content: Content, shape: InputShape) -> tuple[Decoded, Image.Image]:
        """Decode an image, and also give it as it is before any conversion to sRGB."""
        if isinstance(content, Path):
            return decode_with_plain(content, shape)
        image = Image.fromarray(content).convert("RGB")
        image = upright_rgb(image, shape.levels) if shape.levels else image
        return Decoded(image, image.size, None), image


def _digest(image: Image.Image, full_size: tuple[int, int]) -> bytes:
    digest = hashlib.sha256(repr(full_size).encode())
    digest.update(image.tobytes())
    return digest.digest()
