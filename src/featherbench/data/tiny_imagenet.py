"""Tiny ImageNet in its official layout."""

from pathlib import Path

from featherbench.core.errors import FeatherbenchError, some
from featherbench.data.images import find_images
from featherbench.data.listing import Listing, example_id
from featherbench.data.store import Example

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
