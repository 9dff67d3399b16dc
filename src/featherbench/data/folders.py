"""Labels from the names of folders or of files, with or without split folders above them."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from featherbench.core.errors import some
from featherbench.data.images import find_images, visible_children
from featherbench.data.listing import (
    UNLABELLED,
    Listing,
    example_id,
    is_container,
    is_structural,
    portable,
    spellings,
    split_in,
    splits_among,
    unlabelled_note,
    words,
)
from featherbench.data.store import Example

_MASK = r"masks?|segmentations?|seg|gt|ground[ _-]?truths?|trimaps?"
_MASK_FOLDER = re.compile(
    rf"(?!(?:non?|not|with|without) )(?:.* )?(?:{_MASK})(?: .*)?|labels?|annotations?"
)
_MASK_ENDING = re.compile(rf"[ _.-](?:{_MASK})(?:[_-]?\d+)?$", re.IGNORECASE)

_BEFORE_A_NUMBER = re.compile(r"(\D*[^\W\d_])[\W_]*\d.*")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_NO_CLASS = re.compile(r"unknown|all|dsc[fn]?|pxl|frame|screenshot|scan|id", re.IGNORECASE)


@dataclass(eq=False)
class Tree:
    """A folder's own images, and its subfolders that hold some."""

    path: Path
    own: list[Path] = field(default_factory=list)
    folders: dict[str, "Tree"] = field(default_factory=dict)

    @classmethod
    def of(cls, folder: Path) -> "Tree":
        top, depth = cls(folder), len(folder.parts)
        for image in find_images(folder):
            tree = top
            for name in image.parts[depth:-1]:
                if name not in tree.folders:
                    tree.folders[name] = cls(tree.path / name)
                tree = tree.folders[name]
            tree.own.append(image)
        return top

    @property
    def name(self) -> str:
        return portable(self.path.name)

    @property
    def images(self) -> list[Path]:
        """At any depth."""
        return [image for tree in self.walk() for image in tree.own]

    def walk(self) -> list["Tree"]:
        return [self, *(tree for folder in self.folders.values() for tree in folder.walk())]

    def empty_folders(self) -> list[Path]:
        """Return subfolders with nothing at all in them, which may be classes that lack images."""
        others = (p for p in visible_children(self.path) if p.name not in self.folders)
        return [path for path in others if path.is_dir() and not visible_children(path)]

    def unwrapped(self) -> "Tree":
        """Step through folders that only wrap the dataset, as an archive's top folder does."""
        if len(self.folders) != 1:
            return self
        (only,) = self.folders.values()
        # Images with one folder beside them are a lone class, as is a folder beside empty ones.
        wraps = len(only.folders) > bool(only.own) and not self.empty_folders()
        return only.unwrapped() if wraps or (is_container(only.name) and not self.own) else self


def drop_masks(top: Tree, *, keep_top: bool = False) -> list[str]:
    """Remove the masks that lie beside their images, and say so. ``keep_top`` spares classes."""
    masks: list[Path] = []
    for tree in top.walk():
        stems = {image.stem for image in tree.own}
        found = {p for p in tree.own if (stem := _original(p)) != p.stem and stem in stems}
        tree.own = [image for image in tree.own if image not in found]
        masks += found
        named = [name for name in tree.folders if _MASK_FOLDER.fullmatch(" ".join(words(name)))]
        others = [folder for name, folder in tree.folders.items() if name not in named]
        # "mask" beside "bare" is a class, even where both number their photos alike.
        beside = all(is_container(other.name) or other.name == tree.name for other in others)
        if named and beside and not (keep_top and tree is top):
            stems.update(image.stem for other in others for image in other.images)
            for name in named:
                images = tree.folders[name].images
                if _most(p.stem in stems or _original(p) in stems for p in images):
                    masks += images
                    del tree.folders[name]
    ids = sorted({example_id(mask, top.path) for mask in masks})
    if not ids:
        return []
    return [f"{len(ids):,} masks lie beside their images, and are left out: {some(ids, 3)}."]


def _original(mask: Path) -> str:
    return _MASK_ENDING.sub("", mask.stem)


def _most(findings: Iterable[bool]) -> bool:
    found = list(findings)
    return 2 * sum(found) > len(found)


def drop_inner_copies(top: Tree) -> list[str]:
    """Remove each folder that repeats the folders beside it, file for file, and say so."""
    notes = []
    for name, folder in list(top.folders.items()):
        inner = folder.unwrapped()
        repeated = inner.folders.keys() & top.folders.keys() - {name}
        if len(repeated) > 1 and _most(
            _same_size(image, top.path / image.relative_to(inner.path)) for image in inner.images
        ):
            del top.folders[name]
            notes.append(
                f'The inner folder "{folder.name}" is a copy of the dataset, and its '
                f"{len(folder.images):,} images are left out."
            )
    return notes


def _same_size(a: Path, b: Path) -> bool:
    with suppress(OSError):
        return a.stat().st_size == b.stat().st_size
    return False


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
        while len(tree.folders) == 1 and not tree.folders.keys() & classes:
            (only,) = tree.folders.values()
            empty_name = is_structural(only.name) or _NO_CLASS.fullmatch(only.name)
            if not (empty_name or only.path.name == name or len(only.folders) > 1):
                break
            tree = only
        classes.update(tree.folders)
        found.append(ClassParent(portable(name), tree, splits.get(name, "")))
    return found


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
    empty = [portable(path.name) for parent in found for path in parent.tree.empty_folders()]
    notes = _class_notes([folder for parent in found for folder in parent.tree.folders.values()])
    used = [parent for parent in found if parent.tree.folders and parent.tree is not root]
    how = f"class folders{_within(used)}" if used else f'class folders in "{root.name}"'
    if inner:
        how += ", with split folders inside each"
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


def _has_classes(tree: Tree, known: Tree) -> bool:
    return len(tree.unwrapped().folders.keys() & known.folders.keys()) > 1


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


def _within(found: Iterable[ClassParent]) -> str:
    named = [f'"{e.name}" ({e.split})' if e.split else f'"{e.name}"' for e in found]
    return " in " + ", ".join(named[:6]) + (" and more" if named[6:] else "")


def _class_notes(classes: list[Tree]) -> list[str]:
    """Return notes on classes that may be something else."""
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
    """Return the names that most top folders have inside, if there are two.

    They may be the classes.
    """
    counts = Counter(name for t in root.folders.values() for name in t.unwrapped().folders)
    shared = [name for name, n in counts.items() if n > 1 and 2 * n > len(root.folders)]
    shared = [name for name in shared if not is_structural(name)]
    return sorted(map(portable, shared)) if shared[1:] else []
