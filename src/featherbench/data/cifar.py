"""CIFAR-10 and CIFAR-100 in their official Python format."""

import hashlib
import pickle
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featherbench.core.errors import FeatherbenchError
from featherbench.data.listing import Listing
from featherbench.data.store import Example


@dataclass(frozen=True)
class Cifar:
    """``md5`` maps the name of each file, ``meta`` among them, to its official checksum."""

    title: str
    meta: str
    names_key: str
    labels_key: str
    md5: dict[str, str]


CIFAR10 = Cifar(
    "CIFAR-10",
    "batches.meta",
    "label_names",
    "labels",
    {
        "batches.meta": "5ff9c542aee3614f3951f8cda6e48888",
        "data_batch_1": "c99cafc152244af753f735de768cd75f",
        "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
        "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
        "data_batch_4": "634d18415352ddfa80567beed471001a",
        "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
        "test_batch": "40351d587109b95175f43aff81a1287e",
    },
)
CIFAR100 = Cifar(
    "CIFAR-100",
    "meta",
    "fine_label_names",
    "fine_labels",
    {
        "meta": "7973b15100ade9c7d40fb424638fde48",
        "train": "16019d7e3df5f24257cddd939b257f8d",
        "test": "f0ef6b0ae62326f3e7ffdfab6717acfc",
    },
)


def find_cifar(folder: Path) -> Cifar | None:
    """The edition that has most of its files in ``folder``, if either has."""
    for cifar in (CIFAR10, CIFAR100):
        if 2 * sum((folder / name).is_file() for name in cifar.md5) > len(cifar.md5):
            return cifar
    return None


def list_cifar(folder: Path, cifar: Cifar) -> Listing:
    """An id is the split and the image's official position in it, such as ``test/00042``."""
    classes = _load(folder, cifar, cifar.meta)[cifar.names_key]
    items = []
    counts: Counter[str] = Counter()
    for name in [name for name in cifar.md5 if name != cifar.meta]:
        split = "test" if name.startswith("test") else "train"
        batch = _load(folder, cifar, name)
        images = batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        for image, label in zip(images, batch[cifar.labels_key], strict=True):
            items.append((Example(f"{split}/{counts[split]:05}", classes[label], split), image))
            counts[split] += 1
    return Listing(cifar.title, items, classes)


def _load(folder: Path, cifar: Cifar, name: str) -> Any:
    path = folder / name
    content = path.read_bytes() if path.is_file() else b""
    # A pickle can run any code, so the very bytes that were checked are the ones loaded.
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != cifar.md5[name]:
        cause = f"does not have the official checksum (MD5 {cifar.md5[name]})"
        raise FeatherbenchError(
            f"{cifar.title}'s file {folder.name}/{name} {cause if content else 'is missing'}, so "
            "nothing was loaded. Get the official archive again and give it as the dataset's "
            "path, or save your own images in class folders."
        )
    return pickle.loads(content, encoding="latin1")
