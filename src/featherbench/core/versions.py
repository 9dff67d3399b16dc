"""What tells DVC that the code has changed: behaviour versions, and hashes of the source.

Raise a behaviour version only when the same inputs now give another output, since that redoes the
work of every study. ``tests/test_versions.py`` holds each version to recorded outputs.
"""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

from featherbench.core.files import json_sha256

PREPARING = 3
SPLITTING = 2
TRAINING = 1

PACKAGE = Path(__file__).parents[1]

# What the stages after training import, from the bottom up. They are quick, so follow the source.
_BENEATH = ("core", "tables", "data", "models", "runs")
_AFTER_TRAINING = ("stats", "profiling", "inference", "export", "analysis", "report")


def behaviour_versions() -> dict[str, int]:
    """Return what ``data/inputs/code/`` holds for the stages up to training."""
    return {"preparing": PREPARING, "splitting": SPLITTING, "training": TRAINING}


def layers_under(layer: str) -> tuple[str, ...]:
    """List a layer after training, with every layer that it may import."""
    return _BENEATH + _AFTER_TRAINING[: _AFTER_TRAINING.index(layer) + 1]


def source_marks() -> dict[str, str]:
    """Hash the source that each layer after training runs, for ``data/inputs/code/``."""
    return {
        layer: json_sha256([layer_sha256(under) for under in layers_under(layer)])
        for layer in _AFTER_TRAINING
    }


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
    """Return the versions that can change a trained model. Nothing is imported to find them."""
    names = ("featherbench", "torch", "torchvision", "timm", "numpy")
    return {name: version(name) for name in names}


def release(number: str) -> str:
    """Strip a version of its build: ``2.14.1+cpu`` is ``2.14.1``."""
    return number.partition("+")[0]
