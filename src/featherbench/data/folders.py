"""Labels from the names of folders or of files, with or without split folders above them."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from featherbench.core.errors import some
from featherbench.data.listing import Listing, example_id, portable, unlabelled_note
from featherbench.data.names import UNLABELLED, is_structural, spellings, split_in, splits_among
from featherbench.data.store import Example
from featherbench.data.tree import Tree

_BEFORE_A_NUMBER = re.compile(r"(\D*[^\W\d_])[\W_]*\d.*")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_NO_CLASS = re.compile(r"unknown|all|dsc[fn]?|pxl|frame|screenshot|scan|id", re.IGNORECASE)


@dataclass(frozen=True)
class Shelf:
    """A folder whose subfolders are classes, and the split that they are in."""

    name: str
    tree: Tree
    split: str = ""


def split_folders(root: Tree) -> dict[str, str]:
    """The folders that are splits. "train" beside "car" and "plane" is a class."""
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


def shelves(root: Tree, splits: dict[str, str], *, every: bool = False) -> list[Shelf]:
    """The split folders, or ``every`` folder, each without the folders that wrap its classes."""
    found: list[Shelf] = []
    classes: set[str] = set()
    for name in sorted(root.folders, key=lambda name: splits.get(name) != "train"):
        if splits.get(name) == UNLABELLED or not (every or name in splits):
            continue
        tree = root.folders[name]
        while len(tree.folders) == 1 and not tree.folders.keys() & classes:
            (only,) = tree.folders.values()
            empty_name = is_structural(only.name) or _NO_CLASS.fullmatch(only.name)
            if not (empty_name or only.path.name == name or len(only.folders) > 1):
                break
            tree = only
        classes.update(tree.folders)
        found.append(Shelf(portable(name), tree, splits.get(name, "")))
    return found


def by_folders(root: Tree, found: list[Shelf]) -> Listing:
    """Label each image by the class folder that holds it, at any depth."""
    labelled = {
        image: (folder.name, shelf.split)
        for shelf in found
        for folder in shelf.tree.folders.values()
        for image in folder.images
    }
    inner = _splits_inside(root) if [shelf.tree for shelf in found] == [root] else {}
    labelled |= {image: (labelled[image][0], split) for image, split in inner.items()}
    empty = [portable(path.name) for shelf in found for path in shelf.tree.empty_folders()]
    notes = _doubts([folder for shelf in found for folder in shelf.tree.folders.values()])
    used = [shelf for shelf in found if shelf.tree.folders and shelf.tree is not root]
    how = f"class folders{_within(used)}" if used else f'class folders in "{root.name}"'
    how += ", with split folders inside each" * bool(inner)
    aside = []
    for name, tree in root.folders.items():
        if used and tree.images[0] not in labelled and _has_classes(tree, used[0].tree):
            aside.append(name)
            notes.append(
                f'"{portable(name)}" holds class folders, but is named like no split, so its '
                f"{len(tree.images):,} images are left out. To use them, rename it train2, val2 "
                "or test2."
            )
    rest = replace(root, folders={n: t for n, t in root.folders.items() if n not in aside})
    return _listing("class folders", how, rest, labelled, empty, notes)


def by_split_and_class(root: Tree) -> Listing | None:
    """Folders such as ``train_cat`` and ``test_cat``, if every folder is named so."""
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


def _has_classes(tree: Tree, known: Tree) -> bool:
    return len(tree.unwrapped().folders.keys() & known.folders.keys()) > 1


def _splits_inside(root: Tree) -> dict[Path, str]:
    """Each image's split, if every class holds just split folders, as in ``cat/train``."""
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
    """The one folder that holds splits of classes, where the others hold stray images."""
    whole = []
    for tree in map(Tree.unwrapped, root.folders.values()):
        splits = {
            each.split for each in shelves(tree, split_folders(tree)) if len(each.tree.folders) > 1
        }
        whole += [tree] * ({"train"} < splits)
    return whole[0] if len(whole) == 1 and 2 * len(whole[0].images) > len(root.images) else None


def by_names(root: Tree, splits: dict[str, str]) -> Listing:
    """Label each image by what its name says before a number, as in ``cat.12.jpg``."""
    labelled = {}
    for split, images in [
        ("", root.own),
        *((splits.get(n, ""), t.images) for n, t in root.folders.items()),
    ]:
        for image in images if split != UNLABELLED else ():
            label = (found := _BEFORE_A_NUMBER.fullmatch(portable(image.stem))) and found[1]
            if label and not is_structural(label) and not _NO_CLASS.fullmatch(label):
                labelled[image] = label, split
    if len({split for _, split in labelled.values()}) == 1:
        labelled = {image: (label, "") for image, (label, _) in labelled.items()}
    how = f'images in "{root.name}" with labels in their file names'
    return _listing("file names", how, root, labelled, [], [])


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


def _within(found: Iterable[Shelf]) -> str:
    named = [f'"{each.name}"' + f" ({each.split})" * bool(each.split) for each in found]
    return " in " + ", ".join(named[:6]) + " and more" * bool(named[6:])


def _doubts(classes: list[Tree]) -> list[str]:
    """Notes on classes that may be something else."""
    notes, names = [], {folder.name for folder in classes}
    if odd := sorted(filter(is_structural, names)):
        notes.append(
            f"{some(odd)}: taken as a class, though named like a split, a part or a file type. "
            "If it is no class, move it out."
        )
    for folder in classes:
        if len(inner := sorted(names & folder.unwrapped().folders.keys() - {folder.name})) > 1:
            notes.append(
                f'"{folder.name}" is taken as a class, though it holds {some(inner)}. If it is '
                "a copy of the dataset, move it out."
            )
    return notes


def shared_subfolders(root: Tree) -> list[str]:
    """The names that most top folders have inside, if there are two: they may be the classes."""
    counts = Counter(name for t in root.folders.values() for name in t.unwrapped().folders)
    shared = [name for name, n in counts.items() if n > 1 and 2 * n > len(root.folders)]
    shared = [name for name in shared if not is_structural(name)]
    return sorted(map(portable, shared)) if shared[1:] else []
