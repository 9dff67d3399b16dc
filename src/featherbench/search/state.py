"""The time that a search has left, and how far it has got."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import harmonic_mean
from typing import Self, TypeVar

from pydantic import ConfigDict, Field

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, no_room
from featherbench.core.files import file_sha256, json_sha256
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.terminal import detail
from featherbench.core.versions import library_versions
from featherbench.data.store import DatasetInfo, load_split, open_store, read_hashes
from featherbench.models.sources import is_offline
from featherbench.models.user import module_sha256
from featherbench.profiling.machine import describe_machine
from featherbench.runs.search import Search, Tried
from featherbench.search.space import SearchEntry
from featherbench.training.job import data_sha256

R = TypeVar("R", bound=Record)
_KEYS = {"search", "score", "image_size", "image_fit", "recipe", "schedules", "runtimes"}


class OutOfTime(BaseException):
    """The signal that time has run out.

    It is not an ``Exception``, so that it never passes for the fault of the model that it stops.
    """


@dataclass(frozen=True)
class Clock:
    """A clock that counts down to a deadline. ``deadline`` is on ``time.monotonic``."""

    deadline: float

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    def check(self) -> None:
        if self.left <= 0:
            raise OutOfTime

    def say(self, line: str) -> None:
        minutes, seconds = divmod(max(0, round(self.left)), 60)
        detail(f"[{minutes}:{seconds:02} left] {line}")


def fault_of(error: FeatherbenchError) -> str:
    """Return why a candidate is out. A full disk is not its fault, and ends the search."""
    if no_room(error):
        raise error
    return str(error)


def place_of(layout: Layout, kind: str, key: object) -> Path:
    return layout.scratch / "search" / kind / json_sha256(key)[:24]


def remembered(
    kind: type[R], file: Path, make: Callable[[], R], holds: Callable[[R], bool] = bool
) -> R:
    with suppress(FeatherbenchError):
        if holds(earlier := kind.load(file)):
            return earlier
    (made := make()).save(file)
    return made


@dataclass(frozen=True)
class SearchData:
    """The dataset that is searched on. Trials see at most ``most_images``, if it is larger.

    ``val_worth`` is the number of validation images that the score in effect rests on. ``tested``
    holds the hashes of the test images, and ``seen`` of the others.
    """

    info: DatasetInfo
    train_images: int
    val_images: int
    test_images: int
    most_images: int | None
    sha256: str
    val_worth: float
    seen: frozenset[str]
    tested: frozenset[str]

    @classmethod
    def open(cls, layout: Layout, config: Config, name: str) -> Self:
        store, most = open_store(layout.dataset(name)), config.search.train_images
        split = load_split(layout.split(name), store, config.study.seeds[0])
        train, val, test = (len(split[part]) for part in ("train", "val", "test"))
        sampled = most if train > most else None
        counts = Counter(store.labels[split["val"]].tolist()).values()
        worth = val if config.score == "top1" else len(counts) * harmonic_mean(counts)
        hashes, sha256 = read_hashes(layout.dataset(name)), data_sha256(layout, name)
        tested = frozenset(hashes[row] for row in split["test"])
        seen = frozenset(hashes) - tested
        return cls(store.info, train, val, test, sampled, sha256, worth, seen, tested)

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def trial_images(self) -> int:
        return self.most_images or self.train_images


class SearchState(Record):
    """The saved progress of a search.

    ``result`` is what it ended with, under a time limit of ``finished_for`` seconds.

    ``on_disk`` holds the checkpoints that it knew to be there. In ``tried``, a candidate is ``out``
    only for a fault of its own, and not for having lost.
    """

    model_config = ConfigDict(frozen=False)

    seconds: float = 0
    screening_seconds: float = 0
    timing_seconds: float = 0
    downloaded_mib: float = 0
    on_disk: set[str] = Field(default_factory=set)
    tried: list[Tried] = Field(default_factory=list)
    finished_for: float = 0
    result: Search | None = None

    @property
    def contenders(self) -> list[Tried]:
        return [each for each in self.tried if not each.out]


def settings_of(layout: Layout, config: Config, entries: list[SearchEntry]) -> list[object]:
    """Return what decides a search besides its limits and its data."""
    own = [_identity(entry, layout) for entry in entries if entry.name in config.search.candidates]
    context = [config.study.seeds[0], describe_machine().text, library_versions(), is_offline()]
    return [config.model_dump(mode="json", include=_KEYS), own, context]


def open_state(file: Path, entries: list[SearchEntry]) -> SearchState:
    """Load a search's state, less what no longer holds."""
    state = remembered(SearchState, file, SearchState)
    on_disk = {entry.name for entry in entries if entry.on_disk}
    usable = {entry.name for entry in entries if entry.on_disk or entry.source is None}
    kept = [each for each in state.tried if each.out or each.listed_as in usable]
    # A checkpoint that has come or gone since then starts the time again.
    if kept != state.tried or not on_disk <= state.on_disk:
        state = SearchState(tried=kept, on_disk=on_disk)
    return state


def _identity(entry: SearchEntry, layout: Layout) -> object:
    weights = layout.user_path(entry.source or "")
    return [
        entry.variant.model_dump(mode="json"),
        module_sha256(entry.variant.model),
        file_sha256(weights) if weights.is_file() else entry.source,
    ]
