"""The folders in ``.featherbench/`` that keep exports, timings and heat maps between commands."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from featherbench.core.files import atomic_folder, json_sha256
from featherbench.core.layout import Layout
from featherbench.core.versions import source_marks
from featherbench.inference.runtimes import versions_of
from featherbench.profiling.machine import describe_machine

_UNUSED_SECONDS = 14 * 24 * 3600


def cache_folder(layout: Layout, kind: str, key: object) -> Path:
    """Return the folder for ``key`` under today's source. Entries unused for 14 days go."""
    folder = layout.scratch / kind / json_sha256([key, source_marks()["export"]])[:24]
    if folder.exists():
        folder.touch()
    for other in _entries(folder.parent):
        with suppress(FileNotFoundError):  # Another experiment may be pruning too.
            if time.time() - other.stat().st_mtime > _UNUSED_SECONDS:
                shutil.rmtree(other, ignore_errors=True)
    return folder


def cached(layout: Layout, kind: str, key: object, fill: Callable[[Path], object]) -> Path:
    """Return the folder for ``key``, after calling ``fill`` on it if it is new."""
    folder = cache_folder(layout, kind, key)
    if not folder.exists():
        with atomic_folder(folder) as partial:
            fill(partial)
    return folder


def trim(kept: Path, most_mib: float) -> None:
    """Drop the least recently used entries beside ``kept``, until the rest fit in ``most_mib``."""
    total_mib = 0.0
    with suppress(FileNotFoundError):
        for folder in sorted(_entries(kept.parent), key=lambda each: -each.stat().st_mtime):
            total_mib += sum(file.stat().st_size for file in folder.iterdir()) / 2**20
            if total_mib > most_mib and folder != kept:
                shutil.rmtree(folder, ignore_errors=True)


def tools_of(runtime: str) -> list[object]:
    """Describe the libraries and the machine that shape a runtime's files, answers and speed."""
    return [runtime, versions_of(runtime), describe_machine().text]


def _entries(home: Path) -> list[Path]:
    # Hidden folders are still being filled.
    return list(home.glob("[!.]*"))
