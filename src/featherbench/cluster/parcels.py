"""Files that travel to a node through Ray's object store, and are then kept on its disk."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock

from featherbench.core.files import atomic_folder, json_sha256

# Pieces let a dataset be larger than a node's memory.
_PIECE_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Parcel:
    """``pieces`` are references, for which Ray moves nothing until a node asks."""

    sha256: str
    pieces: dict[str, list[Any]]


def pack(files: Mapping[str, Path]) -> Parcel:
    """Copy files, given by their names in the parcel, as they are now."""
    pieces: dict[str, list[Any]] = {name: [] for name in files}
    hashes = {}
    for name, path in files.items():
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while piece := file.read(_PIECE_BYTES):
                digest.update(piece)
                pieces[name].append(ray.put(piece))
        hashes[name] = digest.hexdigest()
    return Parcel(json_sha256(hashes), pieces)


def parcels_folder(home: Path) -> Path:
    return home / "parcels"


def unpack(parcel: Parcel, home: Path) -> Path:
    """The folder that holds a parcel on this node. Only the first run to need it fetches it."""
    folder = parcels_folder(home) / parcel.sha256
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            with atomic_folder(folder) as partial:
                for name, pieces in parcel.pieces.items():
                    (partial / name).parent.mkdir(parents=True, exist_ok=True)
                    with (partial / name).open("wb") as file:
                        file.writelines(ray.get(piece) for piece in pieces)
    return folder
