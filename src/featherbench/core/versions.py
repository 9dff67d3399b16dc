"""What tells DVC that the code has changed: behaviour versions, and hashes of the source.

Raise one only when the same inputs now give another output: that redoes the work of every study.
A change that merely improves results is a new key in ``params.yaml``, off by default.
``tests/test_versions.py`` holds each version to recorded outputs.
"""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

from featherbench.core.files import json_sha256

PACKAGE = Path(__file__).parents[1]

# What the stages after training import, from the bottom up. They are quick, so follow the source.
_BENEATH = ("core", "tables", "data", "models", "runs")
_AFTER_TRAINING = ("stats", "profiling", "inference", "export", "analysis", "report")


def layers_under(layer: str) -> tuple[str, ...]:
    """A layer after training, with every layer that it may import."""
    return _BENEATH + _AFTER_TRAINING[: _AFTER_TRAINING.index(layer) + 1]


def source_marks() -> dict[str, str]:
    """What ``data/inputs/code/`` holds for the stages after training."""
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
    """The versions that can change a trained model. Nothing is imported to find them."""
    names = ("featherbench", "torch", "torchvision", "timm", "numpy")
    return {name: version(name) for name in names}


def release(number: str) -> str:
    """A version without its build: ``2.14.1+cpu`` is ``2.14.1``."""
    return number.partition("+")[0]


PREPARING = 2
SPLITTING = 1
TRAINING = 1

# Studies' lock files hold these bytes, under the names of the layers that they were once hashes of.
_VERSION_1 = {
    "core": "d06d6582c39eb6ec44e6d7ccd4b9e2549c3e8be6ec58f368f323f1476f22d211",
    "tables": "1976a7b8344da522140faeb45580502f48caf4710885436d3179d64ceafb9cff",
    "data": "0eeabc520ec2072ac606fc78f29d330f95883d1b9250a7c53353908141684a34",
    "models": "7f3ecdc94674c073863640e89cfe82188407baa555681d93c4355233d2606e05",
    "training": "2c6a68598f51ef081c6ce7aa97c2506274f8953b730c8719996339eb2abf219a",
}


def behaviour_marks() -> dict[str, str]:
    """What ``data/inputs/code/`` holds for the stages up to training.

    ``PREPARING`` is in each dataset's own input, so that only a store whose pixels change retrains.
    """
    raised = {"data": SPLITTING, "training": TRAINING}
    return _VERSION_1 | {name: json_sha256(number) for name, number in raised.items() if number > 1}
