"""Class folders, with or without split folders above them."""

from pathlib import Path

from featherbench.core.errors import FeatherbenchError, some
from featherbench.data.images import find_images, is_image, visible_children
from featherbench.data.listing import SPLIT_NAMES, Listing, example_id, portable
from featherbench.data.store import Example


def subfolders(folder: Path) -> list[Path]:
    return [child for child in visible_children(folder) if child.is_dir()]


def list_class_folders(root: Path) -> Listing:
    """Label each image by the class folder that holds it, at any depth."""
    parents = _split_folders(root) or {root: ""}
    items, classes = [], []
    unlabelled = [
        path for parent in dict.fromkeys([root, *parents]) for path in loose_images(parent)
    ]
    if root not in parents:
        unlabelled += [p for f in subfolders(root) if f not in parents for p in find_images(f)]
    for parent, split in parents.items():
        for folder in subfolders(parent):
            classes.append(portable(folder.name))
            items += [
                (Example(example_id(path, root), classes[-1], split), path)
                for path in find_images(folder)
            ]
    if not items:
        found = f"{len(unlabelled):,} images but no class folders" if unlabelled else "no images"
        raise FeatherbenchError(
            f'"{root.name}" holds {found}. Put each class in a folder of its own, such as '
            "photos/cat and photos/dog, or give a table with the columns path and label."
        )
    notes = []
    if unlabelled:
        notes.append(
            "Images outside the class folders have no label, and are left out: "
            f"{some(example_id(path, root) for path in unlabelled)}."
        )
    return Listing("class folders", items, classes, notes)


def loose_images(folder: Path) -> list[Path]:
    return [path for path in visible_children(folder) if not path.is_dir() and is_image(path)]


def _split_folders(root: Path) -> dict[Path, str]:
    """The folders that are splits. "train" beside "car" and "plane" is a class, not a split."""
    folders = subfolders(root)
    named = {f: SPLIT_NAMES[f.name.lower()] for f in folders if f.name.lower() in SPLIT_NAMES}
    nested = [folder for folder in named if subfolders(folder)]
    if not nested and len(set(named.values())) < 2:
        return {}
    others = [folder.name for folder in folders if folder not in named and find_images(folder)]
    if others and len(nested) < 2:
        raise FeatherbenchError(
            f'"{root.name}" holds {some(folder.name for folder in named)} beside {some(others)}, '
            "so its folders could be splits or classes. Name each split train, val or test, and "
            "move other folders out. If they are all classes, rename those named like splits."
        )
    return named
