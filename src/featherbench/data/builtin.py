"""The built-in datasets: CIFAR, Tiny ImageNet and a sample of Fashion-MNIST."""

import hashlib
import pickle
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from featherbench.core.errors import FeatherbenchError, some
from featherbench.data.images import find_images
from featherbench.data.listing import Listing, example_id
from featherbench.data.store import Example

RETRIES = 3
TIMEOUT_SECONDS = 30

SAMPLE_FILE = Path(__file__).with_name("fashion_sample") / "sample.npz"

_CLASSES = (
    *("t_shirt", "trouser", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle_boot"),
)

_ANNOTATIONS = "val/val_annotations.txt"


@dataclass(frozen=True)
class Download:
    url: str
    md5: str


DOWNLOADS = {
    "cifar10": Download(
        "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
        "c58f30108f718f92721af3b95e74349a",
    ),
    "cifar100": Download(
        "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
        "eb9058c3a382ffc7106e4002c42a8d85",
    ),
    "tiny_imagenet": Download(
        "http://cs231n.stanford.edu/tiny-imagenet-200.zip", "90528d7ca1a48142e341f4ef8d21d0de"
    ),
}


def archive_of(name: str, folder: Path) -> Path:
    return folder / DOWNLOADS[name].url.rpartition("/")[2]


def download(name: str, folder: Path) -> Path:
    """Return the archive in ``folder``, fetching it unless a copy there has the right checksum."""
    import pooch

    official, archive = DOWNLOADS[name], archive_of(name, folder)
    registry, urls = {archive.name: f"md5:{official.md5}"}, {archive.name: official.url}
    store = pooch.create(folder, "", registry=registry, urls=urls, retry_if_failed=RETRIES)
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=TIMEOUT_SECONDS)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder.with_suffix(".lock")):  # Queued experiments share the folder.
            return Path(store.fetch(archive.name, downloader=downloader))
    except (OSError, ValueError) as error:  # The second is how pooch refuses a checksum.
        cause = "what arrived has the wrong checksum" if type(error) is ValueError else error
        raise FeatherbenchError(
            f"Cannot download {archive.name}: {cause}.\nTo supply it by hand, get {official.url} "
            f"(MD5 {official.md5}) and save it as {archive}, or set datasets.{name}.path "
            "in params.yaml to the archive or its unpacked folder."
        ) from None


@dataclass(frozen=True)
class Cifar:
    """An edition of CIFAR.

    ``md5`` maps the name of each file, ``meta`` among them, to its official checksum.
    """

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
    """Return the edition that has most of its files in ``folder``, if either has."""
    for cifar in (CIFAR10, CIFAR100):
        if 2 * sum((folder / name).is_file() for name in cifar.md5) > len(cifar.md5):
            return cifar
    return None


def list_cifar(folder: Path, cifar: Cifar) -> Listing:
    """List CIFAR. An id is the split and the official position in it, as ``test/00042``."""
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


def list_fashion_sample() -> Listing:
    """List the sample. An id is the split and the image's position in the full Fashion-MNIST."""
    with np.load(SAMPLE_FILE) as sample:
        items = [
            (Example(f"{split}/{row:05}", _CLASSES[label], split), image)
            for split in ("train", "test")
            for row, label, image in zip(
                *(sample[f"{split}_{part}"] for part in ("rows", "labels", "images")), strict=True
            )
        ]
    return Listing("Fashion-MNIST sample", items)


def is_tiny_imagenet(folder: Path) -> bool:
    return (folder / _ANNOTATIONS).is_file() and (folder / "wnids.txt").is_file()


def list_tiny_imagenet(root: Path) -> Listing:
    """List Tiny ImageNet's images.

    The labelled ``val`` folder is the test set. The unlabelled ``test`` folder is unused.
    """
    classes = sorted((root / "wnids.txt").read_text("utf-8", errors="replace").split())
    if missing := [name for name in classes if not (root / "train" / name).is_dir()]:
        raise FeatherbenchError(
            f"{root.name}/train has no folder for {some(missing)}, which wnids.txt lists. "
            "Unpack the archive again."
        )
    items = [
        (Example(example_id(path, root), name, "train"), path)
        for name in classes
        for path in find_images(root / "train" / name)
    ]
    # Many tutorials move these into class folders, so they are found by name.
    found = {path.name: path for path in find_images(root / "val")}
    lines = (root / _ANNOTATIONS).read_text("utf-8", errors="replace").splitlines()
    for number, fields in enumerate(map(str.split, lines), 1):
        if len(fields) == 1:
            raise FeatherbenchError(
                f"{root.name}/{_ANNOTATIONS}, line {number}: no class. Unpack the archive again."
            )
        if fields:
            official = f"val/images/{fields[0]}"
            path = found.pop(fields[0], root / official)
            items.append((Example(official, fields[1], "test"), path))
    notes = [f"{_ANNOTATIONS} lacks {some(found)}, which are left out."] if found else []
    return Listing("Tiny ImageNet", items, classes, notes, derived_from_imagenet=True)
