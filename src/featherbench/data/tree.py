"""A folder's images by their paths, without masks, inner copies and folders that only wrap."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from featherbench.core.errors import some
from featherbench.data.images import find_images, visible_children
from featherbench.data.listing import example_id, portable
from featherbench.data.names import is_container, words

_MASK = r"masks?|segmentations?|seg|gt|ground[ _-]?truths?|trimaps?"
_MASK_FOLDER = re.compile(
    rf"(?!(?:non?|not|with|without) )(?:.* )?(?:{_MASK})(?: .*)?|labels?|annotations?"
)
_MASK_ENDING = re.compile(rf"[ _.-](?:{_MASK})(?:[_-]?\d+)?$", re.IGNORECASE)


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
        """Subfolders with nothing at all in them, which may be classes that lack images."""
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
    return [
        f"{len(ids):,} masks lie beside their images, and are left out: {some(ids, 3)}."
    ] * bool(ids)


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
