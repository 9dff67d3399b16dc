"""How a study without ``data_rules: 2`` reads its source. Its store depends on every word here."""

from pathlib import Path

from featherbench.core.errors import FeatherbenchError, some
from featherbench.data.images import find_images, is_image, visible_children
from featherbench.data.listing import Listing, as_typed, example_id, portable
from featherbench.data.store import Example
from featherbench.tables.read import read_table

SPLIT_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_COLUMNS = ("path", "label", "split", "group")
_NEWER = "Set `data_rules: 2` in params.yaml, which reads more kinds of source and says more."


def subfolders(folder: Path) -> list[Path]:
    return [child for child in visible_children(folder) if child.is_dir()]


def loose_images(folder: Path) -> list[Path]:
    return [path for path in visible_children(folder) if not path.is_dir() and is_image(path)]


def list_class_folders(root: Path) -> Listing:
    folders = subfolders(root)
    parents = {f: SPLIT_NAMES[f.name.lower()] for f in folders if f.name.lower() in SPLIT_NAMES}
    nested = [folder for folder in parents if subfolders(folder)]
    if not nested and len(set(parents.values())) < 2:
        parents, others = {root: ""}, []
    else:
        others = [path for f in folders if f not in parents for path in find_images(f)]
    classes = [(f, portable(f.name), parents[top]) for top in parents for f in subfolders(top)]
    items = [
        (Example(example_id(path, root), label, split), path)
        for folder, label, split in classes
        for path in find_images(folder)
    ]
    if not items or (others and len(nested) < 2):
        raise FeatherbenchError(f'"{root.name}" is not a folder of class folders. {_NEWER}')
    left = [p for top in dict.fromkeys([root, *parents]) for p in loose_images(top)] + others
    ids = some(example_id(path, root) for path in left)
    notes = [f"Images outside the class folders have no label, and are left out: {ids}."]
    return Listing("class folders", items, [each[1] for each in classes], notes if left else [])


def list_table(path: Path) -> Listing:
    table, items = read_table(path, _COLUMNS[:2]), {}
    columns = [table.column(name) if table.has(name) else [""] * len(table) for name in _COLUMNS]
    for line, file, label, split, group in zip(table.lines, *columns, strict=True):
        image = as_typed(path.parent, file)
        name, known = example_id(image, path.parent), SPLIT_NAMES.get(split.lower(), "")
        if not file or not label or (split and not known) or name in items:
            raise FeatherbenchError(
                f"{path}, line {line}: each row needs a path of its own and a label, and a split "
                f"is train, val or test. Correct the row. Or: {_NEWER}"
            )
        items[name] = Example(name, portable(label), known, portable(group)), image
    return Listing("table", [items[n] for n in sorted(items)], notes=table.misnamed(_COLUMNS))
