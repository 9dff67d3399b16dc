"""Where a bundle or a kit may be written: never over anything but an earlier one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Literal

from featherbench.core.errors import FeatherbenchError, note, some
from featherbench.core.files import FOLDER_METADATA, atomic_folder, file_sha256
from featherbench.core.resources import RUNTIME_LABELS
from featherbench.export.standalone import SCRIPT_FILE
from featherbench.inference.bundle import CARD_FILE, Bundle
from featherbench.inference.predict import BUNDLE_FILE, KIT_FILE
from featherbench.inference.records import Kit
from featherbench.inference.runtimes import session_of

Kind = Literal["bundle", "kit"]

_LEFT_BY_TOOLS = FOLDER_METADATA | {"__pycache__"}


@contextmanager
def replacing(out: Path, kind: Kind) -> Iterator[Path]:
    """Yield a folder to fill, which takes the place of ``out`` if the block ends well."""
    # Resolved, so that a link to a bundle stays a link to it.
    with atomic_folder(out.resolve()) as partial:
        yield partial
        earlier = check_replaceable(out, kind)
        if earlier and kind == "bundle" and _may_be_edited(out):
            note(f"The earlier bundle may hold your edits, so it is kept in {set_aside(out)}.")
    if earlier:
        note(f"Replaced the {kind} of {earlier}.")


def set_aside(folder: Path) -> Path:
    """Move a folder to the first free ``NAME.N`` beside it, and return that."""
    real = folder.resolve() if folder.is_symlink() else folder.absolute()
    names = (real.with_name(f"{real.name}.{number}") for number in count(1))
    return real.rename(next(path for path in names if not os.path.lexists(path)))


def _may_be_edited(folder: Path) -> bool:
    """Say whether a file is not as it was written. An older bundle cannot tell."""
    written = Bundle.load(folder / BUNDLE_FILE).files
    paths = {name: folder / name for name in (*written, CARD_FILE, SCRIPT_FILE)}
    return any(p.is_file() and file_sha256(p) != written.get(name) for name, p in paths.items())


def check_replaceable(folder: Path, kind: Kind) -> str | None:
    """Refuse a folder unless it is new, empty, or of this kind alone. Say what it is then."""
    if not folder.exists():
        return None
    if not folder.is_dir():
        raise FeatherbenchError(
            f"{folder} is a file, and a {kind} is a folder. Give another --out."
        )
    if not (names := {child.name for child in folder.iterdir()} - _LEFT_BY_TOOLS):
        return None
    try:
        what, own = _bundle_in(folder) if kind == "bundle" else _kit_in(folder)
    except (FeatherbenchError, OSError):
        raise FeatherbenchError(
            f"{folder} is not a {kind} that can be read, so it is not replaced: it holds "
            f"{some(sorted(names))}. Give --out a new or empty folder."
        ) from None
    files = (
        path.relative_to(folder)
        for path in folder.rglob("*")
        if path.is_symlink() or not path.is_dir()
    )
    held = {path.as_posix() for path in files if _LEFT_BY_TOOLS.isdisjoint(path.parts)}
    if foreign := sorted(held - own):
        raise FeatherbenchError(
            f"Replacing the {kind} {folder} would delete {some(foreign)}, which featherbench did "
            "not write. Move that away, or give another --out."
        )
    return what


def _bundle_in(folder: Path) -> tuple[str, set[str]]:
    bundle = Bundle.load(folder / BUNDLE_FILE)
    run = bundle.provenance
    own = {BUNDLE_FILE, CARD_FILE, *session_of(bundle.runtime).FILES, *bundle.files}
    what = (
        f"{run.model} in {RUNTIME_LABELS[bundle.runtime]} (dataset {run.dataset}, schedule "
        f"{run.schedule}, seed {run.seed}, test top-1 {bundle.check.test.top1:.2f})"
    )
    # A bundle from before there were scripts has no protocol, so a run.py in it is the user's.
    return what, own | {SCRIPT_FILE} if bundle.protocol else own


def _kit_in(folder: Path) -> tuple[str, set[str]]:
    entries = Kit.load(folder / KIT_FILE).entries
    files = {f"{e.folder}/{name}" for e in entries for name in session_of(e.runtime).FILES}
    return some(dict.fromkeys(e.model for e in entries)), {KIT_FILE, CARD_FILE, SCRIPT_FILE, *files}
