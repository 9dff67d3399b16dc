"""Telling a source's kind from its content, and listing it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.data.archives import is_archive, unpacked
from featherbench.data.builtin import (
    DOWNLOADS,
    download,
    find_cifar,
    is_tiny_imagenet,
    list_cifar,
    list_fashion_sample,
    list_tiny_imagenet,
)
from featherbench.data.images import find_images, is_image, visible_children
from featherbench.data.label_files import check_length
from featherbench.data.layouts import list_folder, list_lone_table
from featherbench.data.listing import AS_FOUND, Listing, Reading, example_id, label_command
from featherbench.data.names import edits


@contextmanager
def open_dataset(layout: Layout, name: str, path: str | None) -> Iterator[Listing]:
    """List a study's dataset: what lies at ``path``, or else the built-in one of that name."""
    if path is None and name not in DOWNLOADS:
        yield list_fashion_sample()
        return
    where = layout.user_path(path) if path else download(name, layout.scratch / "downloads")
    reading = Reading.of(name, Config.load(layout.root).dataset(name))
    with open_source(where, layout.scratch, reading) as listing:
        yield listing


@contextmanager
def open_source(
    path: Path, scratch: Path | None = None, reading: Reading = AS_FOUND
) -> Iterator[Listing]:
    """List a folder, archive or table. An archive is unpacked in ``scratch``, once."""
    yield list_source(unpacked(path, scratch), reading)


@contextmanager
def open_unlabelled(path: Path, scratch: Path | None = None) -> Iterator[list[tuple[str, Path]]]:
    """Yield each image at any depth of a folder or an archive, with its id."""
    folder = unpacked(path, scratch)
    if not folder.is_dir() or not (files := find_images(folder)):
        cause = "holds no images" if folder.exists() else "does not exist"
        raise FeatherbenchError(f"{path} {cause}. Give a folder of photos, or a zip or tar.")
    yield [(example_id(file, folder), file) for file in files]


def labelled_in_unlabelled(layout: Layout, name: str) -> tuple[set[str], list[Path]]:
    """Return the ids of a dataset's own files in its unlabelled folder, and the other files there.

    Both are empty where the folder cannot hold any.
    """
    dataset = Config.load(layout.root).dataset(name)
    if not (dataset.path and dataset.unlabelled):
        return set(), []
    source, folder = (layout.user_path(p).resolve() for p in (dataset.path, dataset.unlabelled))
    is_table = source.is_file() and not is_archive(source)
    overlaps = source.is_relative_to(folder) or folder.is_relative_to(source)
    if not (folder.is_dir() and layout.has_source(dataset.path) and (is_table or overlaps)):
        return set(), []
    with open_dataset(layout, name, dataset.path) as listing:
        own = {file.resolve() for _, file in listing.items if isinstance(file, Path)}
    files = {file: file.resolve() in own for file in find_images(folder)}
    labelled = {example_id(file, folder) for file, is_own in files.items() if is_own}
    return labelled, [file for file, is_own in files.items() if not is_own]


def list_source(path: Path, reading: Reading = AS_FOUND) -> Listing:
    """List a folder or a table."""
    if path.is_dir():
        root = dataset_root(path)
        if cifar := find_cifar(root):
            return list_cifar(root, cifar)
        if is_tiny_imagenet(root):
            return list_tiny_imagenet(root)
        listing = replace(list_folder(path.resolve(), reading), to_label=label_command(path))
        return _with_originals(listing, parts=reading.labels == "subfolders")
    if not path.is_file() or is_image(path) or path.suffix.lower() in (".rar", ".7z"):
        cause = "is not a dataset that can be read" if path.exists() else "does not exist"
        raise FeatherbenchError(
            f"{path} {cause}. Give a folder of images, a zip or tar of one, or a table of labels."
        )
    check_length(path)
    return _with_originals(list_lone_table(path.absolute(), reading))


def dataset_root(folder: Path) -> Path:
    """Step through the folders that wrap an official dataset, as its archive's top one does."""
    seen = [folder.resolve()]
    while not (find_cifar(seen[-1]) or is_tiny_imagenet(seen[-1])):
        inner = [child.resolve() for child in visible_children(seen[-1]) if child.is_dir()]
        if len(inner) != 1 or inner[0] in seen:
            break
        seen += inner
    return seen[-1]


def _with_originals(listing: Listing, *, parts: bool = False) -> Listing:
    """Give the copies of an original one group, unless the source puts them in several splits.

    Top folders that are ``parts`` may hold the same photos again, as ``grayscale`` does.
    """
    examples = [example for example, _ in listing.items]
    sets = edits(examples, parts)
    uses = Counter(name for _, name, _ in sets) + Counter({example.group for example in examples})
    for (label, name, split), rows in sets.items():
        own = [examples[at] for at in rows]
        if len({e.split for e in own} - {""}) < 2 and not any(e.group for e in own):
            group = name if uses[name] == 1 else "/".join(filter(None, (split, label, name)))
            for at in rows:
                examples[at] = replace(examples[at], group=group)
    copies = [[examples[at].id for at in rows] for rows in sets.values()]
    items = [(example, item[1]) for example, item in zip(examples, listing.items, strict=True)]
    return replace(listing, items=items, copies=copies)
