"""The photos to label, read and embedded in an order that their content has no part in."""

import hashlib
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featherbench.core import versions
from featherbench.core.errors import refusing
from featherbench.core.files import json_sha256
from featherbench.core.shape import InputShape, Levels
from featherbench.data.duplicates import SIDE, Rows, components, identical, links_of, signature
from featherbench.data.images import UnreadableImageError, decode, load_pixels
from featherbench.data.levels import find_levels
from featherbench.data.related import capture_time, find_related
from featherbench.data.store import Example
from featherbench.teacher.embeddings import FeatureCache

_BATCH = 8
# The first album has this many photos, or else those of so many seconds, if they fill a sheet.
_FIRST, _FIRST_SECONDS, _FEWEST = 600, 12, 80
# Finding the related photos takes seconds, so a later album waits until it is this much larger.
_GROWTH, _LEAST_SECONDS = 1.5, 3
_FOR_LEVELS = 16
_LOCK_SECONDS = 60


def lottery(seed: int, draw: str, path: str) -> float:
    """Give a photo a number from 0 to 1 by its file's name, which it keeps as others come."""
    digest = hashlib.sha256(f"{seed} {draw} {path.rpartition('/')[2]}".encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48


@dataclass(frozen=True)
class Album:
    """The photos that have been read so far. Related ones share a number in ``units``.

    ``order`` and ``tickets`` hold each photo's numbers in two lotteries.
    """

    paths: list[str]
    features: NDArray[np.float32]
    units: Rows
    order: NDArray[np.float64]
    tickets: NDArray[np.float64]
    is_whole: bool

    @cached_property
    def position(self) -> dict[str, int]:
        return {path: at for at, path in enumerate(self.paths)}

    def shuffled(self, at: ArrayLike | None = None) -> Rows:
        """Put these positions, or else all, in the order of the lottery."""
        own = np.arange(len(self.paths)) if at is None else np.asarray(at, np.intp)
        return own[np.argsort(self.order[own], kind="stable")]

    def joined(self, groups: Sequence[Sequence[str]]) -> "Album":
        """Return it with the paths of each group in one unit."""
        if not groups:
            return self
        known = ([self.position[p] for p in paths if p in self.position] for paths in groups)
        units = components(len(self.units), self.units[links_of(known)])[self.units]
        return replace(self, units=units)


@dataclass(frozen=True)
class _Seen:
    features: bytes
    signature: bytes
    time: int | None


class PhotoReader:
    """A reader of ``files``, which are named by their paths in the table.

    It takes those that are ``labelled`` and the others in turns, each in the order of a lottery.
    """

    def __init__(
        self, files: Mapping[str, Path], labelled: set[str], cache: FeatureCache, seed: int
    ) -> None:
        order = sorted(files, key=lambda path: (lottery(seed, "order", path), path))
        turns = zip_longest(*([p for p in order if (p in labelled) == kind] for kind in (0, 1)))
        self.files = {path: files[path] for pair in turns for path in pair if path}
        self.labelled, self.cache, self.seed, self.done = labelled, cache, seed, 0
        self.unreadable: dict[str, str] = {}

    @cached_property
    def levels(self) -> Levels | None:
        """The levels without which deep images would look black, going by a few of them."""
        spans = []
        for file in list(self.files.values())[:_FOR_LEVELS]:
            with suppress(UnreadableImageError):
                spans.append(decode(file, InputShape.of(SIDE, levels=(0, 1))).span)
        return find_levels([span for span in spans if span]) if all(spans) else None

    def albums(self, between: Callable[[int], None], early: bool = True) -> Iterator[Album]:
        """Yield ever larger albums, or unless ``early`` only the whole one.

        ``between`` is called with the size of each batch that is done.
        """
        paths: list[str] = []
        times: list[int | None] = []
        features = np.zeros((0, 0), np.float32)
        signatures = np.zeros((len(self.files), SIDE, SIDE, 3), np.uint8)
        size, since = 0, time.monotonic()

        def album(is_whole: bool) -> Album:
            count = len(paths)
            units = _units(paths, signatures[:count], times)
            draws = (np.array([lottery(self.seed, d, p) for p in paths]) for d in ("order", "side"))
            return Album(list(paths), features[:count], units, next(draws), next(draws), is_whole)

        for batch in self._batches():
            for path, seen in batch.items():
                own = np.frombuffer(seen.features, np.float32)
                if not paths:
                    features = np.zeros((len(self.files), len(own)), np.float32)
                features[len(paths)] = own
                signatures[len(paths)].flat = np.frombuffer(seen.signature, np.uint8)
                paths.append(path)
                times.append(seen.time)
            between(_BATCH)
            seconds = time.monotonic() - since
            enough = _GROWTH * size or (_FIRST if seconds < _FIRST_SECONDS else _FEWEST)
            if early and len(paths) >= enough and seconds > _LEAST_SECONDS:
                yield album(False)
                size, since = len(paths), time.monotonic()
        yield album(True)

    def _batches(self) -> Iterator[dict[str, _Seen]]:
        """Read each file, or recall it by its size and time, so that a restart decodes nothing."""
        shape = InputShape.of(self.cache.teacher.image_size, levels=self.levels)
        index = self.cache.folder / f"files-{json_sha256([shape.levels, versions.PREPARING])[:8]}"
        index.parent.mkdir(parents=True, exist_ok=True)
        paths = list(self.files)
        advice = "Free some disk space, or delete that file."
        with (
            refusing(f"the teacher's cache {index} cannot be used", advice),
            closing(sqlite3.connect(index, _LOCK_SECONDS)) as known,
        ):
            known.execute("CREATE TABLE IF NOT EXISTS files (file PRIMARY KEY, stamp, a, b, time)")
            for start in range(0, len(paths), _BATCH):
                found = self._read(paths[start : start + _BATCH], shape, known)
                self.done = min(len(paths), start + _BATCH)
                yield found

    def _read(
        self, paths: list[str], shape: InputShape, known: sqlite3.Connection
    ) -> dict[str, _Seen]:
        found, new = {}, {}
        for path in paths:
            file = self.files[path]
            try:
                stat = file.stat()
                key = bytes(file.absolute()), f"{stat.st_size} {stat.st_mtime} {stat.st_ctime}"
                query = "SELECT a, b, time FROM files WHERE file = ? AND stamp = ?"
                if recalled := known.execute(query, key).fetchone():
                    found[path] = _Seen(*recalled)
                else:
                    new[path] = key, load_pixels(file, shape)
            except UnreadableImageError as error:
                self.unreadable[path] = error.reason
            except OSError as error:
                self.unreadable[path] = error.strerror or str(error)
        if new:
            features = self.cache.of([pixels for _, pixels in new.values()])
            with known:
                for (path, (key, pixels)), own in zip(new.items(), features, strict=True):
                    seen = (
                        own.tobytes(),
                        signature(pixels).tobytes(),
                        capture_time(self.files[path]),
                    )
                    known.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", (*key, *seen))
                    found[path] = _Seen(*seen)
        return {path: found[path] for path in paths if path in found}


def _units(paths: list[str], signatures: NDArray[np.uint8], times: list[int | None]) -> Rows:
    """Number the sets of related photos. No label is used, so that labelling moves none."""
    if len(paths) < 2:
        return np.arange(len(paths))
    examples = [Example(path, "") for path in paths]
    sets = find_related(examples, signatures, times, identical(signatures)).sets
    return components(len(paths), links_of(sets))
