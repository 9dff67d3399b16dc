"""Writing a page as static files: never over anything but an earlier copy, as it was written."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, some
from featherbench.core.files import FOLDER_METADATA, atomic_folder, file_sha256, write_json

RECORD_FILE = "featherbench-demo.json"


def write_site(files: Mapping[str, bytes], out: Path) -> None:
    check_replaceable(out)
    # Resolved, so that a link to a folder stays a link to it.
    with atomic_folder(out.resolve()) as partial:
        for name, content in files.items():
            (partial / name).write_bytes(content)
        hashes = {name: file_sha256(partial / name) for name in sorted(files)}
        write_json(partial / RECORD_FILE, {"sha256": hashes})


def check_replaceable(out: Path) -> None:
    if not out.exists():
        return
    if not out.is_dir():
        raise FeatherbenchError(f"{out} is a file, and a demo is a folder. Give another --out.")
    written = _written(out)
    ours = FOLDER_METADATA | ({RECORD_FILE} if written else set())
    theirs = [
        path.name
        for path in sorted(out.iterdir())
        if not (path.is_file() and (path.name in ours or _is_as_written(path, written)))
    ]
    if theirs:
        raise FeatherbenchError(
            f"Writing the demo to {out} would delete {some(theirs)}, which featherbench did not "
            "write, or which changed since. Move that away, or give --out a new or empty folder."
        )


def _written(out: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return dict(json.loads((out / RECORD_FILE).read_bytes())["sha256"])
    return {}


def _is_as_written(path: Path, written: Mapping[str, str]) -> bool:
    return path.name in written and file_sha256(path) == written[path.name]
