"""Telling a source's kind from its content, and listing it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import working_folder
from featherbench.core.layout import Layout
from featherbench.data.archives import is_archive, unpack
from featherbench.data.cifar import find_cifar, list_cifar
from featherbench.data.config import DataParams
from featherbench.data.downloads import DOWNLOADS, download
from featherbench.data.fashion import list_fashion_sample
from featherbench.data.first_rules import (
    SPLIT_NAMES,
    list_class_folders,
    list_table,
    loose_images,
    subfolders,
)
from featherbench.data.images import find_images, is_image
from featherbench.data.label_file import check_length
from featherbench.data.layouts import list_folder, list_lone_table
from featherbench.data.listing import AS_FOUND, Listing, Reading, example_id
from featherbench.data.originals import with_originals
from featherbench.data.tiny_imagenet import is_tiny_imagenet, list_tiny_imagenet


@contextmanager
def open_dataset(layout: Layout, name: str, path: str | None) -> Iterator[Listing]:
    """List a study's dataset: what lies at ``path``, or else the built-in one of that name."""
    if path is None and name not in DOWNLOADS:
        yield list_fashion_sample()
        return
    where = layout.user_path(path) if path else download(name, layout.scratch / "downloads")
    params = DataParams.load(layout.root)
    reading = Reading.of(name, params.dataset(name), params.data_rules)
    with open_source(where, layout.scratch, reading) as listing:
        yield listing


@contextmanager
def open_source(
    path: Path, scratch: Path | None = None, reading: Reading = AS_FOUND
) -> Iterator[Listing]:
    """List a folder, archive or table. An archive stays unpacked until the block ends."""
    with unpacked(path, scratch) as where:
        yield list_source(where, reading)


@contextmanager
def open_unlabelled(path: Path, scratch: Path | None = None) -> Iterator[list[tuple[str, Path]]]:
    """Each image at any depth of a folder or an archive, with its id."""
    with unpacked(path, scratch) as folder:
        if not folder.is_dir() or not (files := find_images(folder)):
            cause = "holds no images" if folder.exists() else "does not exist"
            raise FeatherbenchError(f"{path} {cause}. Give a folder of photos, or a zip or tar.")
        yield [(example_id(file, folder), file) for file in files]


@contextmanager
def unpacked(path: Path, scratch: Path | None) -> Iterator[Path]:
    if not is_archive(path):
        yield path
        return
    with working_folder((scratch or Path(tempfile.gettempdir())) / "unpacked", 0o700) as temporary:
        folder = temporary / path.name  # Messages then name the user's archive.
        folder.mkdir()
        unpack(path, folder)
        yield folder


def list_source(path: Path, reading: Reading = AS_FOUND) -> Listing:
    """List a folder or a table."""
    if path.is_dir():
        root = dataset_root(path)
        if cifar := find_cifar(root):
            return list_cifar(root, cifar)
        if is_tiny_imagenet(root):
            return list_tiny_imagenet(root)
        if reading.rules == 1:
            return list_class_folders(root)
        return with_originals(
            list_folder(path.resolve(), reading), parts=reading.labels == "subfolders"
        )
    if not path.is_file() or is_image(path) or path.suffix.lower() in (".rar", ".7z"):
        cause = "is not a dataset that can be read" if path.exists() else "does not exist"
        raise FeatherbenchError(
            f"{path} {cause}. Give a folder of images, a zip or tar of one, or a table of labels."
        )
    check_length(path)
    if reading.rules == 1:
        return list_table(path)
    return with_originals(list_lone_table(path.absolute(), reading))


def dataset_root(folder: Path) -> Path:
    """Step through wrapping folders, for the official datasets and under the first rules."""
    seen = [folder.resolve()]
    while len(inner := subfolders(seen[-1])) == 1 and not find_cifar(seen[-1]):
        (only,) = inner
        # Images with one folder beside them are a lone class, and not a dataset.
        wraps = find_cifar(only) or len(subfolders(only)) > bool(loose_images(only))
        if not wraps or only.name.lower() in SPLIT_NAMES or only.resolve() in seen:
            break
        seen.append(only.resolve())
    return seen[-1]
