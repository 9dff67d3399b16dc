"""The identity of the installed code: a hash for each layer, and the libraries' versions."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


@cache
def layer_sha256(layer: str) -> str:
    """Hash a layer's code and the files that it ships, alike on every system."""
    folder = PACKAGE / layer
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        if path.is_file() and "__pycache__" not in name and not path.name.startswith("."):
            digest.update(name.encode() + b"\0" + path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


@cache
def library_versions() -> dict[str, str]:
    """The versions that can change a trained model. Nothing is imported to find them."""
    names = ("featherbench", "torch", "torchvision", "timm", "numpy")
    return {name: version(name) for name in names}
