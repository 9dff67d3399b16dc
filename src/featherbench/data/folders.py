"""Labels from the names of folders or of files, with or without split folders above them."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from featherbench.core.errors import some
from featherbench.data.clutter import bare_class_notes
from featherbench.data.listing import (
    UNLABELLED,
    Listing,
    example_id,
    is_structural,
    most,
    portable,
    spellings,
    split_in,
    splits_among,
    unlabelled_note,
)
from featherbench.data.names import stem_of
from featherbench.data.store import Example
from featherbench.data.tree import Tree

_BEFORE_A_NUMBER = re.compile(r"(\D*[^\W\d_])[\W_]*\d.*")
_BEFORE_THE_LAST_NUMBER = re.compile(r"(\D*[^\W\d_][\W_]*\d+)[\W_]+\d+\)?")
_TEACHABLE_MACHINE = re.compile(r"(.+)-!-\d+")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_NO_CLASS = re.compile(r"unknown|all|dsc[fn]?|pxl|frame|screenshot|scan|id", re.IGNORECASE)
# A hash or a random id: a long first word, in which a letter follows a digit.
_RANDOM = re.compile(r"(?=[^\W_]{8})[^\W_]*\d[^\W\d_]")
_DEVICE = re.compile(
    r"[\W_]*(?:(?:mv|c|fb_)?img(?:_e)?|vid|dji|gopr|dsc|pict|screen shot|signal|whatsapp image)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ClassParent:
    """A folder whose subfolders are classes, and the split that they are in."""

    name: str
    tree: Tree
    split: str = ""


def split_folders(root: Tree) -> dict[str, str]:
    """Return the folders that are splits. "train" beside "car" and "plane" is a class."""
    splits = splits_among(root.folders)
    inside = {name: tree.unwrapped().folders.keys() for name, tree in root.folders.items()}
    for name in sorted(inside.keys() - splits.keys()):
        split = split_in(name)[0]
        peers = [other for other in inside if split_in(other)[0] not in ("", split)]
        alike = any(len(inside[name] & inside[other]) > 1 for other in peers)
        if (split and alike) or (split == "train" and peers and len(inside[name]) > 1):
            splits[name] = split
    nested = any(inside[name] for name, split in splits.items() if split != UNLABELLED)
    return splits if nested or len(set(splits.values()) - {UNLABELLED}) > 1 else {}


def class_parents(root: Tree, splits: dict[str, str], *, every: bool = False) -> list[ClassParent]:
    """Return the split folders, or ``every`` folder, without the folders that wrap the classes."""
    found: list[ClassParent] = []
    classes: set[str] = set()
    for name in sorted(root.folders, key=lambda name: splits.get(name) != "train"):
        if splits.get(name) == UNLABELLED or not (every or name in splits):
            continue
        tree = root.folders[name]
        if name not in splits and (inner := _own_splits(tree)):
            found += [ClassParent(f"{portable(name)}/{e.name}", e.tree, e.split) for e in inner]
            continue
        while len(tree.folders) == 1 and not tree.folders.keys() & classes:
            (only,) = tree.folders.values()
            empty_name = is_structural(only.name) or _NO_CLASS.fullmatch(only.name)
            if not (empty_name or only.path.name == name or len(only.folders) > 1):
                break
            tree = only
        classes.update(tree.folders)
        found.append(ClassParent(portable(name), tree, splits.get(name, "")))
    return found


def _own_splits(tree: Tree) -> list[ClassParent]:
    """Return the split folders of a part that has its own, as each product of MVTec AD does."""
    tree = tree.unwrapped()
    return class_parents(tree, splits) if len(splits := split_folders(tree)) > 1 else []


def by_folders(root: Tree, found: list[ClassParent]) -> Listing:
    """Label each image by the class folder that holds it, at any depth."""
    labelled = {
        image: (folder.name, parent.split)
        for parent in found
        for folder in parent.tree.folders.values()
        for image in folder.images
    }
    inner = _splits_inside(root) if [parent.tree for parent in found] == [root] else {}
    labelled |= {image: (labelled[image][0], split) for image, split in inner.items()}
    empty = [tree.name for parent in found for tree in parent.tree.empty_folders()]
    classes = {label for label, _ in labelled.values()}
    notes = bare_class_notes([t for p in found for t in p.tree.bare if t.name not in classes])
    if odd := sorted(filter(is_structural, classes)):
        notes.append(
            f"{some(odd)}: taken as a class, though named like a split, a part or a file type."
        )
    used = [parent for parent in found if parent.tree.folders and parent.tree is not root]
    how = f"class folders{_within(used)}" if used else f'class folders in "{root.name}"'
    if inner:
        how += ", with split folders inside each"
    return _listing("class folders", how, root, labelled, empty, notes)


def by_split_and_class(root: Tree) -> Listing | None:
    """Label images by folders such as ``train_cat``, if every folder is named so."""
    named = {}
    for name, tree in root.folders.items():
        split, rest = split_in(name)
        word = next((w for w in _WORD.finditer(name) if split_in(w[0]) == (split, "")), None)
        label = word and (name[: word.start()] + name[word.end() :]).strip(" _-.")
        if (
            not (label and rest)
            or tree.folders
            or split in ("", UNLABELLED)
            or is_structural(label)
        ):
            return None
        named[tree] = portable(label), split
    trained = {label for label, split in named.values() if split == "train"}
    held_out = {label for label, split in named.values() if split != "train"}
    if len(held_out) < 2 or not held_out <= trained:
        return None
    labelled = {image: pair for tree, pair in named.items() for image in tree.own}
    how = f'folders that each name a split and a class, such as "{next(iter(named)).name}"'
    return _listing("class folders", how, root, labelled, [], [])


def _splits_inside(root: Tree) -> dict[Path, str]:
    """Return each image's split, if every class holds just split folders, as in ``cat/train``."""
    parts = [each for folder in root.folders.values() for each in folder.folders.items()]
    splits = splits_among({name for name, _ in parts})
    found = {splits.get(name, "") for name, _ in parts}
    if any(f.own for f in root.folders.values()) or not {"train"} < found <= {
        "train",
        "val",
        "test",
    }:
        return {}
    return {image: splits[name] for name, tree in parts for image in tree.images}


def split_dataset_in(root: Tree) -> Tree | None:
    """Find the one folder that holds splits of classes, where the others hold stray images."""
    whole = []
    for tree in map(Tree.unwrapped, root.folders.values()):
        splits = {
            each.split
            for each in class_parents(tree, split_folders(tree))
            if len(each.tree.folders) > 1
        }
        if {"train"} < splits:
            whole.append(tree)
    return whole[0] if len(whole) == 1 and 2 * len(whole[0].images) > len(root.images) else None


def has_marked_names(root: Tree) -> bool:
    """Say whether every file's name marks its class, as in a project of Teachable Machine."""
    return bool(root.own) and all(_TEACHABLE_MACHINE.fullmatch(p.stem) for p in root.images)


def by_names(root: Tree, splits: dict[str, str]) -> Listing:
    """Label each image by what its name says before a number, as in ``cat.12.jpg``."""
    split_of = dict.fromkeys(root.own, "") | {
        image: splits.get(name, "")
        for name, tree in root.folders.items()
        for image in tree.images
        if splits.get(name) != UNLABELLED
    }

    def named(pattern: re.Pattern[str], images: Iterable[Path]) -> dict[Path, str]:
        found = {image: pattern.fullmatch(portable(image.stem)) for image in images}
        return {image: match[1] for image, match in found.items() if match}

    labels = named(_TEACHABLE_MACHINE, split_of) or {
        image: label
        for image, label in named(_BEFORE_A_NUMBER, split_of).items()
        if not is_structural(label) and not _NO_CLASS.fullmatch(label)
    }
    if len(set(labels.values())) == 1:  # As in "grade2_017.jpg", the number is part of the class.
        labels = named(_BEFORE_THE_LAST_NUMBER, labels) or labels
    labelled = {image: (label, split_of[image]) for image, label in labels.items()}
    if len({split for _, split in labelled.values()}) == 1:
        labelled = {image: (label, "") for image, (label, _) in labelled.items()}
    how = f'images in "{root.name}" with labels in their file names'
    return _listing("file names", how, root, labelled, [], [])


def names_are_classes(listing: Listing) -> bool:
    """Say whether ``by_names`` found classes, and not scraps of hashes or what cameras write."""
    examples = [example for example, _ in listing.items]
    classes = {example.label for example in examples}
    return (
        len(examples) >= 2 * len(classes)
        and not most(bool(_RANDOM.match(stem_of(example.id))) for example in examples)
        and sum(not _DEVICE.fullmatch(name) for name in classes) > 1
    )


def _listing(
    kind: str,
    how: str,
    root: Tree,
    labelled: dict[Path, tuple[str, str]],
    empty: list[str],
    notes: list[str],
) -> Listing:
    ids = {image: example_id(image, root.path) for image in sorted(root.images, key=_parts)}
    items = [(Example(name, *labelled[p]), p) for p, name in ids.items() if p in labelled]
    notes = unlabelled_note([name for p, name in ids.items() if p not in labelled]) + notes
    for each in spellings((example.label for example, _ in items), letters_differ=True):
        if len(set(map(str.casefold, each))) > 1:  # Letter case alone has a note of its own.
            notes.append(f"The classes {some(each)} are spelled almost alike, and are kept apart.")
    return Listing(kind, items, empty, notes, how=how)


def _parts(path: Path) -> tuple[str, ...]:
    return path.parts


def _within(found: Iterable[ClassParent]) -> str:
    named = [f'"{e.name}" ({e.split})' if e.split else f'"{e.name}"' for e in found]
    return " in " + ", ".join(named[:6]) + (" and more" if named[6:] else "")


def shared_subfolders(root: Tree) -> list[str]:
    """Return the names that most top folders have inside, if they may be the classes.

    Inside split folders one name is enough, since only "good" is common to all products.
    """
    counts: Counter[str] = Counter()
    in_splits = False
    for tree in root.folders.values():
        parents = [parent.tree for parent in _own_splits(tree)]
        in_splits |= any(parent.folders for parent in parents)
        counts.update({name for each in parents or [tree.unwrapped()] for name in each.folders})
    shared = [name for name, n in counts.items() if n > 1 and 2 * n > len(root.folders)]
    shared = [name for name in shared if not is_structural(name)]
    return sorted(map(portable, shared)) if shared[1:] or in_splits else []
