"""How far one search has got, so that it can be stopped, or given more time."""

from pathlib import Path

from pydantic import ConfigDict, Field

from featherbench.core.code import library_versions
from featherbench.core.files import file_sha256
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.models.user import module_sha256
from featherbench.profiling.machine import describe_machine
from featherbench.runs.search import Search, Tried
from featherbench.search.config import SearchParams
from featherbench.search.downloads import is_offline
from featherbench.search.field import Entry
from featherbench.search.memo import place_of, remembered

_KEYS = {"search", "score", "image_size", "image_fit", "recipe", "schedules", "runtimes"}


class Ledger(Record):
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


def open_ledger(
    layout: Layout, params: SearchParams, field: list[Entry], task: object
) -> tuple[Ledger, Path]:
    """Other settings, or another ``task``, make another search, with a time of its own."""
    own = [_identity(entry, layout) for entry in field if entry.name in params.search.candidates]
    context = [params.study.seeds[0], describe_machine().text, library_versions(), is_offline()]
    settings = params.model_dump(mode="json", include=_KEYS)
    file = place_of(layout, "ledgers", [settings, own, context, task])
    ledger, on_disk = remembered(Ledger, file, Ledger), {e.name for e in field if e.on_disk}
    usable = {entry.name for entry in field if entry.on_disk or entry.source is None}
    kept = [each for each in ledger.tried if each.out or each.listed_as in usable]
    # A checkpoint that has come or gone since then starts the time again.
    if kept != ledger.tried or not on_disk <= ledger.on_disk:
        ledger = Ledger(tried=kept, on_disk=on_disk)
    return ledger, file


def _identity(entry: Entry, layout: Layout) -> object:
    weights = layout.user_path(entry.source or "")
    return [
        entry.variant.model_dump(mode="json"),
        module_sha256(entry.variant.model),
        file_sha256(weights) if weights.is_file() else entry.source,
    ]
