"""The built-in datasets: CIFAR, Tiny ImageNet and a sample of Fashion-MNIST."""

import hashlib
import pickle
import time
from collections import Counter
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from featherbench.core.errors import FeatherbenchError, note, some
from featherbench.core.terminal import progress
from featherbench.data.images import find_images
from featherbench.data.listing import Listing, example_id
from featherbench.data.store import Example

PAUSES_SECONDS = (1, 2, 4, 8)
TIMEOUT_SECONDS = 30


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
    official, archive = DOWNLOADS[name], archive_of(name, folder)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):  # Queued experiments share the folder.
        if archive.is_file() and _md5(archive) == official.md5:
            return archive
        cause = _fetch(official, archive)
    if cause is None:
        return archive
    raise FeatherbenchError(
        f"Cannot download {archive.name}: {cause}.\nTo supply it by hand, get {official.url} "
        f"(MD5 {official.md5}) and save it as {archive}, or set datasets.{name}.path "
        "in params.yaml to the archive or its unpacked folder."
    )


def _fetch(official: Download, archive: Path) -> str | None:
    """Return why it failed, if it did. What has arrived is kept for the next call."""
    from requests import RequestException

    partial = archive.with_name(f"{archive.name}.partial")
    failures, furthest, started_again = 0, _size(partial), False
    while True:
        resumed = _size(partial) > 0
        try:
            _append(official.url, partial)
        except RequestException as error:
            # Only the tries that get no further count, so a poor line finishes in the end.
            failures = 0 if _size(partial) > furthest else failures + 1
            furthest = max(furthest, _size(partial))
            status = 500 if error.response is None else error.response.status_code
            if failures > len(PAUSES_SECONDS) or (status < 500 and status not in (408, 429)):
                return f"{error}" + ". Another try goes on from there" * (_size(partial) > 0)
            note(f"The download of {archive.name} stopped at {_size(partial):,} bytes. Retrying.")
            time.sleep(PAUSES_SECONDS[failures - 1] if failures else 0)
            continue
        if _md5(partial) == official.md5:
            partial.replace(archive)
            return None
        partial.unlink()
        if started_again or not resumed:
            return "what arrived has the wrong checksum, and was deleted"
        started_again, furthest = True, 0  # The kept part may have been the bad one.


def _append(url: str, partial: Path) -> None:
    import requests

    have = _size(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if have and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # Nothing was missing.
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            have = 0  # This server sends only whole files.
        length = response.headers.get("Content-Length", "")
        total = have + int(length) if length.isdecimal() else None
        with (
            progress(f"Downloading {partial.stem}", total) as advance,
            partial.open("ab" if have else "wb") as file,
        ):
            advance(have)
            for chunk in response.iter_content(2**14):
                advance(file.write(chunk))
        if total and _size(partial) < total:  # urllib3 1 takes a closed connection for the end.
            raise requests.ConnectionError("the connection closed early")


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _md5(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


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


SAMPLE_FILE = Path(__file__).with_name("fashion_sample") / "sample.npz"

_CLASSES = (
    *("t_shirt", "trouser", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle_boot"),
)


def list_fashion_sample() -> Listing:
    """An id is the split and the image's position in the full Fashion-MNIST."""
    with np.load(SAMPLE_FILE) as sample:
        items = [
            (Example(f"{split}/{row:05}", _CLASSES[label], split), image)
            for split in ("train", "test")
            for row, label, image in zip(
                *(sample[f"{split}_{part}"] for part in ("rows", "labels", "images")), strict=True
            )
        ]
    return Listing("Fashion-MNIST sample", items)


_ANNOTATIONS = "val/val_annotations.txt"


def is_tiny_imagenet(folder: Path) -> bool:
    return (folder / _ANNOTATIONS).is_file() and (folder / "wnids.txt").is_file()


def list_tiny_imagenet(root: Path) -> Listing:
    """The labelled ``val`` folder is the test set. The unlabelled ``test`` folder is unused."""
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
