"""The time that a search has left, and how far it has got."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ConfigDict, Field

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import file_sha256, json_sha256
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.versions import library_versions
from featherbench.models.user import module_sha256
from featherbench.profiling.machine import describe_machine
from featherbench.runs.search import Search, Tried
from featherbench.search.downloads import is_offline
from featherbench.search.space import SearchEntry


class OutOfTime(BaseException):
    """Not an ``Exception``, so that it never passes for the fault of the model that it stops."""


@dataclass(frozen=True)
class Clock:
    """``deadline`` is on ``time.monotonic``."""

    deadline: float

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    def check(self, *_: object) -> None:
        """It takes any arguments, so as to serve as a hook."""
        if self.left <= 0:
            raise OutOfTime

    def say(self, line: str) -> None:
        minutes, seconds = divmod(max(0, round(self.left)), 60)
        note(f"[{minutes}:{seconds:02} left] {line}")


R = TypeVar("R", bound=Record)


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


_KEYS = {"search", "score", "image_size", "image_fit", "recipe", "schedules", "runtimes"}


class SearchState(Record):
    """``result`` is what it ended with, under a time limit of ``finished_for`` seconds.

    ``on_disk`` holds the checkpoints that it knew to be there. In ``tried``, a candidate is ``out``
    only for a fault of its own, and not for having lost.
    """

    model_config = ConfigDict(frozen=False)

    seconds: float = 0
    screening_seconds: float = 0
    downloaded_mib: float = 0
    on_disk: set[str] = Field(default_factory=set)
    tried: list[Tried] = Field(default_factory=list)
    finished_for: float = 0
    result: Search | None = None

    @property
    def contenders(self) -> list[Tried]:
        return [each for each in self.tried if not each.out]


def open_state(
    layout: Layout, params: Config, field: list[SearchEntry], task: object
) -> tuple[SearchState, Path]:
    """Other settings, or another ``task``, make another search, with a time of its own."""
    own = [_identity(entry, layout) for entry in field if entry.name in params.search.candidates]
    context = [params.study.seeds[0], describe_machine().text, library_versions(), is_offline()]
    settings = params.model_dump(mode="json", include=_KEYS)
    file = place_of(layout, "ledgers", [settings, own, context, task])
    ledger, on_disk = (
        remembered(SearchState, file, SearchState),
        {e.name for e in field if e.on_disk},
    )
    usable = {entry.name for entry in field if entry.on_disk or entry.source is None}
    kept = [each for each in ledger.tried if each.out or each.listed_as in usable]
    # A checkpoint that has come or gone since then starts the time again.
    if kept != ledger.tried or not on_disk <= ledger.on_disk:
        ledger = SearchState(tried=kept, on_disk=on_disk)
    return ledger, file


def _identity(entry: SearchEntry, layout: Layout) -> object:
    weights = layout.user_path(entry.source or "")
    return [
        entry.variant.model_dump(mode="json"),
        module_sha256(entry.variant.model),
        file_sha256(weights) if weights.is_file() else entry.source,
    ]
