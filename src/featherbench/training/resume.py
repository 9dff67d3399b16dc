"""The saved state of an unfinished run, and the folder that holds it.

That folder, a slot, lies outside the stage's outputs, which DVC deletes before it runs the stage.
No random state is kept, since an epoch's randomness follows from the seed and its number.
"""

import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any, TypedDict

import torch
from filelock import BaseFileLock, FileLock, Timeout
from torch import Tensor

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import atomic_file
from featherbench.runs.records import Environment, Epoch
from featherbench.training.job import Job

STATE_FILE = "state.pt"


@contextmanager
def claim_slot(scratch: Path, job: Job, keep: bool = False) -> Iterator[Path]:
    """Hold a folder for a job's state, and remove it after a success, unless told to ``keep``.

    A folder that a dead process left for the same job is taken before a new one. The system
    releases a lock when its process dies, however that happens.
    """
    home, stem = _place(scratch, job)
    home.mkdir(parents=True, exist_ok=True)
    # Held while slots are made or removed, so that no lock file vanishes under another process.
    guard = FileLock(scratch / "unfinished.lock")
    with guard:
        fresh = (home / f"{stem}-{number}" for number in count())
        for slot in chain(_saved_slots(scratch, job), fresh):
            if lock := _try_lock(slot):
                break
    assert lock is not None
    try:
        for leftover in slot.glob(".*.partial"):
            leftover.unlink()
        yield slot
    finally:
        lock.release()
    if not keep:
        _discard_slots(scratch, job)


class Refit(TypedDict):
    steps: int
    seconds: float
    weights: dict[str, Tensor]


@dataclass(frozen=True)
class State:
    """The saved state of a run in progress.

    ``setting`` names the device and precision, which a run does not change midway. ``refit`` is
    set once it has been trained again, on the validation images too.
    """

    setting: str
    trainer: dict[str, Any]
    best: dict[str, Tensor]
    history: list[Epoch]
    environment: Environment | None
    refit: Refit | None = None


def save_state(folder: Path, state: State) -> None:
    content = vars(state) | {
        "history": [epoch.model_dump() for epoch in state.history],
        "environment": state.environment and state.environment.model_dump(),
    }
    try:
        with atomic_file(folder / STATE_FILE) as partial, partial.open("wb") as file:
            torch.save(content, file)
            file.flush()
            # A pre-empted machine loses whatever is only in the page cache.
            os.fsync(file.fileno())
    except (OSError, RuntimeError) as error:  # torch reports some failed writes as RuntimeError.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise FeatherbenchError(
            f"the run's state could not be saved in {folder}: {cause}. Free some disk space, "
            "then run `dvc repro` to go on from the last finished epoch."
        ) from None


def load_state(folder: Path, setting: str) -> State | None:
    """Return the saved state, if there is one that is whole and was made in this setting."""
    path = folder / STATE_FILE
    if not path.exists():
        return None
    try:
        # torch writes checksums and never reads them.
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise ValueError(f"wrong checksum for {member}")
        state = _read_state(path)
    except MemoryError:
        raise
    except Exception as error:  # Damaged bytes can raise nearly anything.
        note(f"warning: the saved state {path} is damaged ({error}); this run starts again.")
        return None
    if state.setting != setting:
        note(f"note: this run began on {state.setting}, so on {setting} it starts again.")
        return None
    return state


def saved_history(scratch: Path, job: Job, setting: str | None = None) -> list[Epoch]:
    """Return the epochs that a job would go on from, without reading its weights."""
    for slot in _saved_slots(scratch, job)[:1]:
        with suppress(Exception):  # A damaged state is reported by the run that meets it.
            state = _read_state(slot / STATE_FILE, mmap=True)
            return state.history if setting in (None, state.setting) else []
    return []


def _read_state(path: Path, mmap: bool = False) -> State:
    content = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    content["history"] = [Epoch(**epoch) for epoch in content["history"]]
    content["environment"] = content["environment"] and Environment(**content["environment"])
    return State(**content)


def _saved_slots(scratch: Path, job: Job) -> list[Path]:
    """Return the folders that hold a state of this job, the latest first."""
    home, stem = _place(scratch, job)
    files = home.glob(f"{stem}-*/{STATE_FILE}")
    return [file.parent for file in sorted(files, key=lambda file: -file.stat().st_mtime)]


def _place(scratch: Path, job: Job) -> tuple[Path, str]:
    """Return the folder of all slots, and how the names of this job's begin."""
    return scratch / "unfinished", job.validated.fingerprint[:24]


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
