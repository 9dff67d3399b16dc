"""Decoding a whole listing in parallel, and noting what is unreadable or repeated."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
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
from featherbench.data.duplicates import SIDE, copy_sets, signature
from featherbench.data.images import Decoded, UnreadableImageError, decode, resize, upright_rgb
from featherbench.data.listing import Content, Listing
from featherbench.data.store import DatasetInput, Example

_ONE_STRAY_IN = 10  # A few hot pixels or stray files must not hide the rest.
_KINDS = {1: "float", 255: "8-bit", 4095: "12-bit", 65535: "16-bit"}

_MOST_THREADS = 8
_BATCH = 8  # Handing a tiny image to a thread costs more than decoding it.


def levels_of(source: DatasetInput) -> Levels | None:
    return (source.black_level, source.white_level) if source.white_level else None


def _span_of(image: Image.Image, resized: NDArray[np.uint8]) -> Span:
    """Return the span of an 8-bit image, where only darkness counts.

    Its small copy settles the usual case.
    """
    span = Span(0, int(resized.max()), 255)
    return Span(0, int(np.asarray(image).max()), 255) if _is_narrow(span) else span


def range_warnings(spans: Sequence[Span], levels: Levels | None, name: str) -> Iterator[str]:
    """Yield a warning for images whose values are clipped, or fill little of their range."""
    if levels:
        beyond = sum(s.full != 255 and (s.low < levels[0] or s.high > levels[1]) for s in spans)
        if beyond:
            yield (
                f"{beyond:,} of the {len(spans):,} images have values outside {levels[0]:,g} to "
                f"{levels[1]:,g}, the dataset's black and white levels. Those values are clipped."
            )
        return
    by_depth = defaultdict(list)
    for span in spans:
        by_depth[span.full].append(span)
    for full, alike in by_depth.items():
        lows, highs = sorted(s.low for s in alike), sorted(s.high for s in alike)
        spared = len(alike) // _ONE_STRAY_IN
        span, which = Span(lows[0], highs[-1], full), "the"
        if not _is_narrow(span):
            span, which = Span(lows[spared], highs[-1 - spared], full), "most of the"
        # A few dark photos among deeper files are no fault of the dataset.
        if _is_narrow(span) and (full != 255 or len(by_depth) == 1):
            yield f"In {which} {len(alike):,} {_KINDS[full]} images, {_advice(span, name)}"


def _is_narrow(span: Span) -> bool:
    low, high, full = span
    return high - low <= full / 4 or (full != 255 and high <= full / 2)


def _advice(span: Span, name: str) -> str:
    low, high, full = span
    if low == high:
        return f"every value is {high:,g}, so they show nothing."
    if low > high / 2:
        found = f"every value lies between {low:,g} and {high:,g} of {full:,}, so they look flat"
        keys = f"black_level to {low:g} and white_level to {high:g}"
    else:
        found = f"no value is above {high:,g} of {full:,}, so they look dark"
        keys = f"white_level to {high if full == 1 else 2 ** int(high).bit_length() - 1:g}"
    return f"{found}. To scale them, set datasets.{name}.{keys} in params.yaml."


@dataclass(frozen=True)
class _Scanned:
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
    """

    seeks_copies: bool = False
    hashes: list[str] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    _ids_by_digest: dict[bytes, list[str]] = field(default_factory=lambda: defaultdict(list))
    _spans: list[Span] = field(default_factory=list)
    _signatures: bytearray = field(default_factory=bytearray)

    def near_duplicates(self, known: Iterable[list[str]] = ()) -> list[list[str]]:
        """Return the sets of ids that show one photo and are not all identical.

        They are joined with those ``known`` to show one.
        """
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
                if isinstance(result, UnreadableImageError):
                    self.unreadable[example.id] = result.reason
                    continue
                self.examples.append(example)
                self.sizes[result.full_size] += 1
                self._ids_by_digest[result.digest].append(example.id)
                self.hashes.append(result.name[:12])
                self._spans.append(result.span)
                self._signatures += result.signature
                yield result.pixels

    def _decode_one(self, content: Content, shape: InputShape) -> _Scanned | UnreadableImageError:
        try:
            image, full_size, span = self._decode(content, shape)
            name = digest = _digest(image, full_size)
            if span and isinstance(content, Path):
                name = bytes.fromhex(file_sha256(content))
            elif shape.levels:
                name = _digest(*self._decode(content, replace(shape, levels=None))[:2])
        except UnreadableImageError as error:
            return UnreadableImageError(error.path, error.reason)
        whole = shape.only_enlarges(*reversed(full_size))
        pixels = np.asarray(image) if whole else resize(image, shape)
        signed = signature(image).tobytes() if self.seeks_copies else b""
        span = span or _span_of(image, pixels)
        return _Scanned(pixels, full_size, digest, name.hex(), span, signed)

    def _decode(self, content: Content, shape: InputShape) -> Decoded:
        if isinstance(content, Path):
            return decode(content, shape)
        image = Image.fromarray(content).convert("RGB")
        return Decoded(
            upright_rgb(image, shape.levels) if shape.levels else image, image.size, None
        )


def _digest(image: Image.Image, full_size: tuple[int, int]) -> bytes:
    digest = hashlib.sha256(repr(full_size).encode())
    digest.update(image.tobytes())
    return digest.digest()
