"""Telling a source's kind from its content, and listing it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, some
from featherbench.core.layout import Layout
from featherbench.data.archives import unpacked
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
from featherbench.data.listing import AS_FOUND, IMAGE_ENDING, Listing, Reading, example_id

# Roboflow, which repeats its ending when an export is uploaded again, and Augmentor.
_EXPORTED = re.compile(
    r"(.+?)(?:_(?i:jpe?g|png|bmp|webp|tiff?))?[._-]rf[._-][0-9a-zA-Z]{20,}.*"
    rf"|.*_original_(.+){IMAGE_ENDING}_[0-9a-f-]{{36}}"
)
_ALTERED = re.compile(
    r"^(?:aug(?:mented)?[ _-]|copy of )"
    r"|(?:[ _.-]+(?:aug(?:mented)?|copy|[hv]?flip(?:ped|lr|tb)?|mirror(?:ed)?|rot(?:ated?)?|\d+deg"
    r"|final_masked)(?:[ _-]?\(?\d+\)?)?)+$",
    re.IGNORECASE,
)
# A hash, a time or a long number, which unrelated folders do not share as they do "0.jpg".
_DISTINCTIVE = re.compile(r"[1-9][0-9a-f]{7}|[0-9a-f]{8}-[0-9a-f]{4}-", re.IGNORECASE)
_VERSION = re.compile(r"(?:gr[ae]y(?:[ _-]?scale)?|segmented)/", re.IGNORECASE)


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


def list_source(path: Path, reading: Reading = AS_FOUND) -> Listing:
    """List a folder or a table."""
    if path.is_dir():
        root = dataset_root(path)
        if cifar := find_cifar(root):
            return list_cifar(root, cifar)
        if is_tiny_imagenet(root):
            return list_tiny_imagenet(root)
        return _with_originals(
            list_folder(path.resolve(), reading), parts=reading.labels == "subfolders"
        )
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
    stems = [PurePosixPath(example.id).stem for example in examples]
    sets, shown = defaultdict(list), set()
    for at, (example, stem) in enumerate(zip(examples, stems, strict=True)):
        found = _EXPORTED.fullmatch(stem)
        original = (found[1] or found[2]) if found else _ALTERED.sub("", stem)
        # Photos of different classes are often numbered alike.
        sets[example.label, original].append(at)
        if original != stem or (
            parts and (_DISTINCTIVE.search(stem) or _VERSION.match(example.id))
        ):
            shown.add((example.label, original))
    sizes = Counter(example.label for example in examples)
    # "cat_aug_1" to "cat_aug_500" are a whole class, and name no original.
    keys = sorted(key for key in shown if 1 < len(sets[key]) <= sizes[key[0]] / 2)
    if not keys:
        return listing
    uses = Counter(name for _, name in keys) + Counter({example.group for example in examples})
    copies, crossing = [], []
    for label, name in keys:
        rows = sets[label, name]
        copies.append([examples[at].id for at in rows])
        if len({examples[at].split for at in rows} - {""}) > 1:
            crossing.append(copies[-1])
        elif not any(examples[at].group for at in rows):
            for at in rows:
                group = name if uses[name] == 1 else f"{label}/{name}"
                examples[at] = replace(examples[at], group=group)
    notes = [*listing.notes]
    if kept := len(copies) - len(crossing):
        notes.append(
            f"File names show {kept:,} originals with several copies each. The copies of one "
            "original stay in one split."
        )
    if crossing:
        notes.append(
            f"File names show {len(crossing):,} originals whose copies span the source's splits, "
            f"such as {some(crossing[0], 3)}. They are left there, and make scores look too good."
        )
    items = [(example, item[1]) for example, item in zip(examples, listing.items, strict=True)]
    return replace(listing, items=items, notes=notes, copies=copies)
