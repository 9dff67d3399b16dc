"""Folders for unfinished runs, each held by one live process at most.

They lie outside a stage's outputs, which DVC deletes before it runs the stage.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from featherbench.training.job import Job

STATE_FILE = "state.pt"


@contextmanager
def claim_slot(scratch: Path, job: Job) -> Iterator[Path]:
    """Hold a folder for a job's state, and remove it if the block ends without an error.

    A folder that a dead process left for the same job is taken before a new one. The system
    releases a lock when its process dies, however that happens.
    """
    home, stem = _place(scratch, job)
    home.mkdir(parents=True, exist_ok=True)
    # Held while slots are made or removed, so that no lock file vanishes under another process.
    guard = FileLock(scratch / "unfinished.lock")
    with guard:
        fresh = (home / f"{stem}-{number}" for number in count())
        for slot in chain(saved_slots(scratch, job), fresh):
            if lock := _try_lock(slot):
                break
    assert lock is not None
    try:
        for leftover in slot.glob(".*.partial"):
            leftover.unlink()
        yield slot
    finally:
        lock.release()
    _discard_slots(scratch, job)


def saved_slots(scratch: Path, job: Job) -> list[Path]:
    """The folders that hold a state of this job, the latest first."""
    home, stem = _place(scratch, job)
    files = home.glob(f"{stem}-*/{STATE_FILE}")
    return [file.parent for file in sorted(files, key=lambda file: -file.stat().st_mtime)]


def _place(scratch: Path, job: Job) -> tuple[Path, str]:
    """The folder of all slots, and how the names of this job's begin."""
    return scratch / "unfinished", job.fingerprint[:24]


def _discard_slots(scratch: Path, job: Job) -> None:
    """Remove a finished job's state, but for any that a live process holds."""
    home, stem = _place(scratch, job)
    if slots := list(home.glob(f"{stem}-*")):
        with FileLock(scratch / "unfinished.lock"):
            for slot in slots:
                if lock := _try_lock(slot):
                    lock.release()
                    shutil.rmtree(slot)


def _try_lock(slot: Path) -> BaseFileLock | None:
    slot.mkdir(exist_ok=True)
    lock = FileLock(slot / "lock")
    with suppress(Timeout):
        lock.acquire(blocking=False)
        return lock
    return None
