"""Writes that either finish or leave nothing, and hashes of content."""

import csv
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

from featherbench.core.errors import FeatherbenchError

# What a file manager leaves in a folder, which is nothing of the user's.
FOLDER_METADATA = frozenset({".DS_Store", "Thumbs.db", "desktop.ini"})


def _hidden_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write; it becomes ``path`` only if the block ends without an error."""
    partial = _hidden_beside(path)
    try:
        yield partial
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill; it replaces ``path`` only if the block ends without an error."""
    path = path.absolute()
    with working_folder(path) as partial, working_folder(path) as aside:
        old = aside / path.name
        try:
            yield partial
            if path.exists():
                path.rename(old)
            partial.rename(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)


@contextmanager
def working_folder(beside: Path, mode: int = 0o777) -> Iterator[Path]:
    """Yield a hidden folder that goes when the block ends, or after a kill with the next one.

    A lock tells that it is in use, since the system frees that however a process ends.
    """
    from filelock import FileLock

    folder = _hidden_beside(beside)
    remove_leftovers(folder.parent)
    with ExitStack() as stack:
        stack.callback(_lock_of(folder).unlink, missing_ok=True)
        with suppress(OSError, NotImplementedError):  # Without locks, nothing here is swept.
            stack.enter_context(FileLock(_lock_of(folder)))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        folder.mkdir(mode)
        yield folder


@contextmanager
def exclusively(lock_file: Path, refusal: str) -> Iterator[None]:
    """Hold a lock for the block, or raise ``refusal`` at once if another process has it."""
    from filelock import FileLock, Timeout

    lock_file.parent.mkdir(exist_ok=True)
    try:
        held = FileLock(lock_file).acquire(blocking=False)
    except Timeout:
        raise FeatherbenchError(refusal) from None
    with held:
        yield


def remove_leftovers(parent: Path) -> None:
    """Remove the working folders whose processes have ended."""
    from filelock import FileLock

    for folder in filter(Path.is_dir, parent.glob(f".*.{'[0-9a-f]' * 8}.partial")):
        with suppress(OSError, NotImplementedError):  # A lock that is held raises TimeoutError.
            with FileLock(_lock_of(folder), timeout=0):
                shutil.rmtree(folder, ignore_errors=True)
            _lock_of(folder).unlink(missing_ok=True)


def _lock_of(folder: Path) -> Path:
    return folder.with_suffix(".lock.partial")


def csv_lines(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """Yield rows of CSV that end in LF. Told to end them so, ``csv`` leaves a lone CR unquoted."""
    writer = csv.writer(SimpleNamespace(write=lambda line: line[:-2] + "\n"))
    return map(writer.writerow, rows)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 atomically, with LF on every system so that DVC's hashes agree."""
    with atomic_file(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def json_text(content: object) -> str:
    """Write strict JSON: a NaN is an error here, since a missing value must be ``None``."""
    return json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, content: object) -> None:
    write_text(path, json_text(content))


def read_or_empty(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def file_sha256(*paths: Path) -> str:
    """Return the hash of a file, or of several joined end to end."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def json_sha256(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
