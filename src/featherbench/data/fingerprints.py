"""Knowing the photos that a model has seen, from a record that holds no picture and no name.

A copy is known by the signs of its longest cosine waves. What ``related`` reads from files, such as
names, times and groups, is kept as short hashes.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from featherbench.data.duplicates import LEAST_CONTRAST, SIDE, Rows, links_of, signature
from featherbench.data.names import is_distinctive, original_of, pieces, shortenings, stem_of
from featherbench.data.related import BURST_SECONDS, Times, bursts
from featherbench.data.store import Example

Pixels = NDArray[np.uint8]
Hashes = NDArray[np.uint64]

BYTES = 16  # Of a picture's code.
# A mark is the hash of a photo's exact pixels, group, burst, original's name and place in a series.
MARKS = 5
_NAME = 3

# A copy differs in few bits: the more alike the known photos are, the fewer.
_LEAST_BITS, _MOST_BITS = 2, 10
_SAMPLE = 200
# A code that this many distinct photos come near to is a scene, and names no photo.
_CROWD, _CROWD_BITS = 4, 12
# With a related name, the longest waves need only be the nearest, and this much nearer than usual.
_LONG_WAVES, _NEARER, _MORE_ALIKE = np.uint64(2**48 - 1), 0.6, 10
_FRAMES = 2


@dataclass(frozen=True)
class Known:
    """Photos that a model has seen. Those that are related share a number in ``units``.

    ``marks`` has 0 for what is not known of a photo.
    """

    codes: NDArray[np.uint8]
    units: Rows
    marks: Hashes

    def find(
        self, examples: Sequence[Example], prints: Sequence["Print"], times: Times, units: Rows
    ) -> list[int | None]:
        """Return the row here that each photo copies or is related to, if any.

        ``units`` gives one number to the photos that are related to each other.
        """
        rows: dict[int, list[int]] = defaultdict(list)
        for row, marks in enumerate(self.marks.tolist()):
            for mark in filter(None, marks):
                rows[mark].append(row)

        found: list[int | None] = []
        claims = defaultdict(set)
        for at, (example, own, time) in enumerate(zip(examples, prints, times, strict=True)):
            sure = (row for mark in _sure_marks(example, own, time) for row in rows.get(mark, ()))
            found.append(min(sure, default=None))
            if found[-1] is None:
                named = [row for mark in _kin_marks(example) for row in rows.get(mark, ())]
                if (match := self._look_alike(own.views, named)) is not None:
                    claims[match].add(at)
        for match, claimants in claims.items():
            for at in claimants if len(set(units[list(claimants)])) < _CROWD else ():
                found[at] = match
        return found

    @property
    def labels(self) -> set[int]:
        """A mark for each labelled photo, of its label and name. It is the same at any size."""
        return set(self.marks[:, _NAME].tolist()) - {0}

    @cached_property
    def _words(self) -> Hashes:
        return np.ascontiguousarray(self.codes.view("<u8").T)

    @cached_property
    def _copy_bits(self) -> float:
        rows = np.random.default_rng(0).permutation(len(self.codes))[:_SAMPLE]
        crowds = [self._crowd_at(self._bits(self._words.T[[row]]), row) for row in rows]
        room = np.percentile(crowds, _MORE_ALIKE) - _CROWD_BITS
        return float(np.clip(room / 3, _LEAST_BITS, _MOST_BITS))

    @property
    def is_vague(self) -> bool:
        """Whether many of the photos are too alike to be known by their codes."""
        return self._copy_bits == _LEAST_BITS

    def _bits(self, views: Hashes) -> NDArray[np.uint8]:
        different = np.bitwise_count(views[:, :1] ^ self._words[0])
        different += np.bitwise_count(views[:, 1:] ^ self._words[1])
        return different.min(axis=0)

    def _crowd_at(self, bits: NDArray[np.uint8], row: int) -> int:
        """Return the distance within which there is a crowd, with this row's unit as its first."""
        others = bits[self.units != self.units[row]]
        return (
            int(np.partition(others, _CROWD - 2)[_CROWD - 2])
            if len(others) >= _CROWD - 1
            else 8 * BYTES
        )

    def _look_alike(self, views: Hashes, named: list[int]) -> int | None:
        bits = self._bits(views)
        nearest = int(bits.argmin())
        least, crowd = int(bits[nearest]), self._crowd_at(bits, nearest)
        if crowd <= 2 * min(least, _MOST_BITS) + _CROWD_BITS:
            return None
        if least <= self._copy_bits:
            return nearest
        if not named or self.is_vague:
            return None
        long = np.bitwise_count((views[0, 0] ^ self._words[0]) & _LONG_WAVES)
        best = min(named, key=long.__getitem__)
        strangers = long[self.units != self.units[best]]
        limit = _NEARER * np.percentile(strangers, _MORE_ALIKE) if len(strangers) else 0
        return best if long[best] < limit and long[best] <= strangers.min() else None


@dataclass(frozen=True)
class Print:
    """A photo as a model's input: its thumbnail, and the hash of its exact pixels."""

    signature: Pixels
    exact: int

    @classmethod
    def of(cls, pixels: Pixels) -> "Print":
        return cls(signature(pixels), _hash(pixels.tobytes()))

    @property
    def views(self) -> Hashes:
        """The codes of its eight turns and mirror images, with its own first."""
        sides = (self.signature, self.signature[:, ::-1])
        return np.array([_code(np.rot90(s, n)) for s in sides for n in range(4)]).view("<u8")


def fingerprints_of(images: Iterable[Pixels]) -> NDArray[np.uint8]:
    """Fingerprint each image as one row: ``BYTES`` of its code, and then its exact hash."""
    rows = (
        _code(own.signature).tobytes() + own.exact.to_bytes(8, "little")
        for own in map(Print.of, images)
    )
    return np.frombuffer(b"".join(rows), np.uint8).reshape(-1, BYTES + 8)


def marks_of(
    fingerprints: NDArray[np.uint8],
    examples: Sequence[Example],
    times: Times,
    units: Rows | None = None,
) -> Hashes:
    """Return the marks of each fingerprint. The first ones are those of ``examples``.

    Shots in a row count as a burst only if ``units``, where given, has them for related.
    """
    marks = np.zeros((len(fingerprints), MARKS), "<u8")
    marks.view(np.uint8)[:, : fingerprints.shape[1] - BYTES] = fingerprints[:, BYTES:]
    shots = links_of(bursts(times))
    in_burst = set((shots if units is None else shots[np.equal(*units[shots].T)]).ravel().tolist())
    for row, example in enumerate(examples):
        original = original_of(stem_of(example.id))
        marks[row, 1:] = (
            _group_mark(example),
            _mark("time", times[row]) if row in in_burst else 0,
            _mark("name", example.label, original),
            _mark("frame", example.label, *pieces(original)),
        )
    return marks


def _sure_marks(example: Example, own: Print, time: int | None) -> Iterator[int]:
    """Yield the marks that settle it, whatever the photo looks like."""
    yield from (own.exact, _group_mark(example))
    if time is not None:
        yield from (_mark("time", time + gap) for gap in range(-BURST_SECONDS, BURST_SECONDS + 1))
    stem = stem_of(example.id)
    if (original := original_of(stem)) != stem and is_distinctive(original):
        yield _mark("name", example.label, original)


def _kin_marks(example: Example) -> Iterator[int]:
    """Yield the marks of what may be this photo's original, or a frame next to it."""
    stem = stem_of(example.id)
    original = original_of(stem)
    yield from (_mark("name", example.label, name) for name in (original, *shortenings(stem)))
    parts = pieces(original)
    for gap in range(-_FRAMES, _FRAMES + 1) if parts[1:] and parts[0] else ():
        yield _mark(
            "frame", example.label, *parts[:-2], str(int(parts[-2]) + gap).zfill(24), parts[-1]
        )


def _group_mark(example: Example) -> int:
    """Mark a table's group. Those that we name after a photo mean nothing in another set."""
    ours = example.group.rpartition("/")[2] == original_of(stem_of(example.id))
    return _mark("group", example.group) if example.group and not ours else 0


def _mark(*parts: object) -> int:
    return _hash(repr(parts).encode())


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:6], "little")


def _code(thumbnail: Pixels) -> NDArray[np.uint8]:
    """Return the signs of a picture's longest waves in grey. A plain one gets its exact hash."""
    grey = thumbnail.mean(axis=2)
    if grey.std() < LEAST_CONTRAST:
        return np.frombuffer(hashlib.sha256(thumbnail.tobytes()).digest()[:BYTES], np.uint8)
    return np.packbits(_waves() @ grey.ravel() > 1e-6)


@cache
def _waves() -> NDArray[np.float64]:
    steps = np.arange(SIDE)
    cosines = np.cos(np.pi * np.outer(steps, steps + 0.5) / SIDE)
    longest = np.argsort(np.add.outer(steps**2, steps**2), axis=None, kind="stable")
    return np.asarray(np.kron(cosines, cosines)[longest[1 : 1 + 8 * BYTES]], np.float64)
