"""A source's folders and files, listed once."""

from dataclasses import dataclass, field
from pathlib import Path

from featherbench.data.images import is_image, visible_children
from featherbench.data.listing import is_container, portable


@dataclass(eq=False)
class Tree:
    """A folder's own images, and its subfolders that hold some.

    ``other`` has its files that are no images, and ``bare`` its subfolders that hold no image.
    """

    path: Path
    own: list[Path] = field(default_factory=list)
    folders: dict[str, "Tree"] = field(default_factory=dict)
    other: list[Path] = field(default_factory=list)
    bare: list["Tree"] = field(default_factory=list)

    @classmethod
    def of(cls, folder: Path) -> "Tree":
        tree = cls(folder)
        for child in visible_children(folder):
            if not child.is_dir():
                (tree.own if is_image(child) else tree.other).append(child)
            elif (inner := cls.of(child)).own or inner.folders:
                tree.folders[child.name] = inner
            else:
                tree.bare.append(inner)
        return tree

    @property
    def name(self) -> str:
        return portable(self.path.name)

    @property
    def images(self) -> list[Path]:
        """At any depth."""
        return [image for tree in self.walk() for image in tree.own]

    @property
    def other_files(self) -> list[Path]:
        """At any depth."""
        inner = (*self.folders.values(), *self.bare)
        return [*self.other, *(file for tree in inner for file in tree.other_files)]

    def walk(self) -> list["Tree"]:
        return [self, *(tree for folder in self.folders.values() for tree in folder.walk())]

    def empty_folders(self) -> list["Tree"]:
        """Return subfolders with nothing at all in them, which may be classes that lack images."""
        return [tree for tree in self.bare if not (tree.other or tree.bare)]

    def unwrapped(self) -> "Tree":
        """Step through folders that only wrap the dataset, as an archive's top folder does."""
        if len(self.folders) != 1:
            return self
        (only,) = self.folders.values()
        # Images with one folder beside them are a lone class, as is a folder beside empty ones.
        wraps = len(only.folders) > bool(only.own) and not self.empty_folders()
        return only.unwrapped() if wraps or (is_container(only.name) and not self.own) else self
