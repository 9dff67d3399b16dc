"""Telling where a source keeps its labels. Where two readings are sensible, the user chooses."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, some, suggest
from featherbench.data.columns import NAMES, NoLabelsError, choose_columns, path_column
from featherbench.data.folders import (
    ClassParent,
    Tree,
    by_folders,
    by_names,
    by_split_and_class,
    class_parents,
    drop_inner_copies,
    drop_masks,
    shared_subfolders,
    split_dataset_in,
    split_folders,
)
from featherbench.data.images import find_images, visible_children
from featherbench.data.label_tables import (
    CUB_SPLIT,
    SUFFIXES,
    Sheet,
    check_length,
    list_tables,
    read_label_file,
    split_file_above,
    with_split_lists,
)
from featherbench.data.listing import (
    UNLABELLED,
    Finder,
    Listing,
    Reading,
    example_id,
    is_structural,
    plain,
    split_in,
    splits_among,
    unlabelled_note,
)

WAYS = ("folders", "subfolders", "names")
_TABLE_FOLDERS = ("annotations", "labels", "lists", "meta", "metadata", "splits")
_MOST_TABLES = 40  # A folder with more holds a file for each image.


def list_lone_table(path: Path, reading: Reading) -> Listing:
    """List a table that the user gave. Its images lie in its folder or below, or where it says."""
    if reading.labels:
        raise FeatherbenchError(
            f"{path} is a table, and `labels` says how to read a folder. Leave it out."
        )
    notes: list[str] = []
    aside = path.parent.name.lower() in _TABLE_FOLDERS and not find_images(path.parent)
    start = path.parent.parent if aside else path.parent

    def images() -> list[Path]:
        notes.extend(drop_masks(tree := Tree.of(start)))
        return tree.images

    finder = Finder(start, images)
    listing = list_tables([_sheet(path, finder, reading, given=True)], finder, reading, alone=True)
    if not any(example.split for example, _ in listing.items):
        files = [p for p in visible_children(path.parent) if p.suffix == path.suffix]
        lists = splits_among(file.stem for file in files)
        tops = {example.id.partition("/")[0] for example, _ in listing.items}
        names = [*lists] if path.stem in lists else [*splits_among(tops)]
        if len(names) > 1:
            notes.append(
                f"Splits are not taken from the names {some(names)}, since one table was given. "
                "To keep them, give the table's folder."
            )
    return replace(listing, notes=[*listing.notes, *notes])


def list_folder(folder: Path, reading: Reading) -> Listing:
    """List a folder, with its labels from wherever ``reading`` says or its content suggests."""
    top = Tree.of(folder)
    notes = drop_inner_copies(top.unwrapped())
    masks = drop_masks(top.unwrapped(), keep_top=reading.labels == "folders")
    notes += masks
    root = top.unwrapped()
    if reading.labels == "folders" and len(root.folders) < 2:
        root = top
    if not reading.labels and "train" not in split_folders(root).values():
        root = split_dataset_in(root) or root
    listing = (
        _chosen(top, root, reading) if reading.labels else _detected(top, root, reading, masks)
    )
    if listing.kind != "table":
        inside = set(root.images)
        notes += unlabelled_note([example_id(p, top.path) for p in top.images if p not in inside])
    if not listing.items:
        raise FeatherbenchError(
            f'No image in "{top.name}" has a label when it is read as {listing.how}. '
            "`featherbench inspect` on it, with no flag, says how else it can be read."
        )
    return replace(listing, notes=[*notes, *listing.notes, *split_file_above(folder)])


def _chosen(top: Tree, root: Tree, reading: Reading) -> Listing:
    """Read the source as ``labels`` says."""
    if reading.labels == "names":
        return by_names(root, splits_among(root.folders))
    files = _table_files(top, root)
    if reading.labels in WAYS:
        found = [ClassParent(root.name, root)]
        if reading.labels == "subfolders":
            found = class_parents(root, split_folders(root), every=True)
        finder = _finder(top, root, files)
        listing = by_folders(root, found)
        if reading.labels == "subfolders":
            listing = by_split_and_class(root) or listing
        return _with_lists(listing, _sheets(files, finder, reading)[0], finder) or listing
    # An archive's own top folder need not be typed.
    starts = [tree.path for tree in top.walk() if root.path.is_relative_to(tree.path)]
    starts += [tree.path for tree in root.folders.values() if len(root.folders) == 1]
    patterns = str(reading.labels).replace("\\", "/").split(",")
    chosen = []
    for name in patterns:
        if not (file := next((s / name for s in starts if (s / name).is_file()), None)):
            known = [*WAYS, *(example_id(file, top.path) for file in files)]
            raise FeatherbenchError(
                f'labels: "{top.name}" holds no table "{name}".{suggest(name, known)} Give the '
                f"path of a table inside it, or one of {some(WAYS)}."
            )
        chosen.append(file)
    finder = _finder(top, root, chosen)
    sheets = [_sheet(file, finder, reading, given=True) for file in chosen]
    return list_tables(sheets, finder, reading, alone=False)


def _detected(top: Tree, root: Tree, reading: Reading, masks: list[str]) -> Listing:
    """Read the source as its content suggests."""
    splits, files = split_folders(root), _table_files(top, root)
    found = class_parents(root, splits) if splits else [ClassParent(root.name, root)]
    listing = (both := by_split_and_class(root)) or by_folders(root, found)
    finder = _finder(top, root, files)
    sheets, unread = _sheets(files, finder, reading)
    classes = sorted({example.label for example, _ in listing.items})
    others = [name for name in root.folders if name not in splits]
    nested = [
        name for name, split in splits.items() if split != UNLABELLED and root.folders[name].folders
    ]
    mixed = bool(splits and others and len(nested) < 2 and not both)
    way = "subfolders" if splits else "folders"
    if len(classes) > 1 and not (mixed or reading.columns or _unlikely(classes, root)):
        if not splits and (shared := shared_subfolders(root)):
            tables = (example_id(sheet.table.path, finder.root) for sheet in sheets)
            meanings = _other_ways(root, splits) | {name: f"in {name}" for name in tables}
            raise FeatherbenchError(
                f'Most folders in "{top.name}" hold {some(shared, 3)}, which could be the classes. '
                f"Say where the labels are:{reading.choices(meanings)}"
            )
        return _beside_tables(listing, way, sheets, finder, reading)
    if labelled := _labelled(sheets, reading):
        if len({sheet.split(finder) for sheet in labelled} - {""}) > 1:
            spare = [sheet.table.path.name for sheet in labelled if not sheet.split(finder)]
            unread += [f"{name} is not read, since it is named like no split." for name in spare]
            labelled = [sheet for sheet in labelled if sheet.split(finder)]
        _refuse_overlap(labelled, finder, reading)
        listing = list_tables(labelled, finder, reading, alone=False)
        return replace(listing, notes=[*listing.notes, *unread])
    if reading.columns and sheets:
        choose_columns(sheets[0].table, sheets[0].path, reading)
    meanings = _other_ways(root, splits)
    if len(classes) == 1 and not mixed and "names" not in meanings and not sheets + unread:
        return listing  # The checks say that one class is too few.
    if mixed:
        cause = f"holds {some(splits)} beside {some(others)}, which could be splits or classes"
    elif len(classes) > 1:
        cause = f"has folders named like splits, parts or file types: {some(classes)}"
    else:
        count = len(root.images)
        cause = f"holds {count:,} images but no class folders" if count else "holds no images"
    unread += [f"{sheet.table.path.name} has no column of labels." for sheet in sheets]
    advice = (
        "Put each class in a folder of its own, such as photos/cat and photos/dog, or add a table "
        "with the columns path and label."
    )
    if meanings:
        advice = f"Say where the labels are:{reading.choices(meanings)}\nOr else: {advice}"
    if masks:
        advice = (
            f"{masks[0]} If those are a class, use {reading.option('labels', 'folders')}.\n{advice}"
        )
    raise FeatherbenchError("\n".join([*unread, f'"{top.name}" {cause}. {advice}']))


def _unlikely(classes: list[str], root: Tree) -> bool:
    """Say whether no class is named like one, or a folder of classes lies beside a test folder."""
    rest = [name for name in classes if not is_structural(name)]
    if len(rest) == 1 and rest[0] in root.folders and len(root.folders[rest[0]].folders) > 1:
        return bool(set(splits_among(classes).values()) - {"train"})
    return not rest


def _other_ways(root: Tree, splits: dict[str, str]) -> dict[str, str]:
    """List each value of ``labels`` that gives two classes or more, and what they would be."""
    meanings = {}
    for way, listing in {
        "names": by_names(root, splits_among(root.folders)),
        "subfolders": by_folders(root, class_parents(root, splits, every=True)),
        "folders": by_folders(root, [ClassParent(root.name, root)]),
    }.items():
        counts = Counter(example.label for example, _ in listing.items)
        if len(counts) > 1 and (way != "names" or counts.total() >= 2 * len(counts)):
            place = "file names" if way == "names" else way
            meanings[way] = f"in the {place}, which gives the classes {some(sorted(counts))}"
    return meanings


def _beside_tables(
    listing: Listing, way: str, sheets: list[Sheet], finder: Finder, reading: Reading
) -> Listing:
    """Check class folders against the tables beside them.

    The folders stand, unless a table clearly gives other classes.
    """
    labels = {image: example.label for example, image in listing.items}
    for sheet in sheets:
        try:
            if choose_columns(sheet.table, sheet.path, reading).guessed:
                continue
            theirs = list_tables([sheet], finder, reading, alone=True).items
        except FeatherbenchError:
            continue
        pairs = {(labels[image], e.label) for e, image in theirs if image in labels}
        if any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True)):
            name = example_id(sheet.table.path, finder.root)
            ours, other = (some(sorted(set(side))) for side in zip(*pairs, strict=True))
            meanings = {way: f"the folders, with {ours}", name: f"the table, with {other}"}
            odd = [(e, labels[p]) for e, p in theirs if p in labels and labels[p] != e.label]
            example, folder = max(odd, key=lambda each: plain(each[0].label) != plain(each[1]))
            raise FeatherbenchError(
                f"{name} and the class folders label {len(odd):,} of the images differently: "
                f'"{example.id}" is "{folder}" by its folder, and "{example.label}" in the table. '
                f"Choose one:{reading.choices(meanings)}"
            )
    if found := _with_lists(listing, sheets, finder):
        return found
    if not (names := [example_id(sheet.table.path, finder.root) for sheet in sheets]):
        return listing
    unread = (
        f"{some(names)}: not read, since the folders give the labels. {names[0]} has the columns "
        f"{some(sheets[0].table.header, 20)}. To take labels, splits and groups from it, use "
        f"{reading.option('labels', names[0])}."
    )
    return replace(listing, notes=[*listing.notes, unread])


def _with_lists(listing: Listing, sheets: list[Sheet], finder: Finder) -> Listing | None:
    has_splits = any(example.split for example, _ in listing.items)
    return None if has_splits else with_split_lists(listing, sheets, finder)


def _table_files(top: Tree, root: Tree) -> list[Path]:
    """List files that may be tables: on the way down to the dataset, and one folder aside."""
    way = [tree.path for tree in top.walk() if root.path.is_relative_to(tree.path)]
    aside = [p for folder in way for p in visible_children(folder) if os.path.isdir(p)]  # noqa: PTH112
    aside += [parent.tree.path for parent in class_parents(root, splits_among(root.folders))]
    files = []
    for folder in {folder.resolve(): folder for folder in reversed(way + aside)}.values():
        with suppress(OSError):
            found = [p for p in visible_children(folder) if p.suffix.lower() in SUFFIXES]
            files += (
                found
                if len(found) <= _MOST_TABLES
                else [p for p in found if p.suffix.lower() not in (".txt", ".json")]
            )
    skipped = ("submission", "readme", "license", "~$", CUB_SPLIT)
    inside = [file for file in files if file.parent.resolve().is_relative_to(top.path)]
    return sorted(
        f for f in inside if f.is_file() and not any(s in f.name.lower() for s in skipped)
    )


def _finder(top: Tree, root: Tree, files: list[Path]) -> Finder:
    """Make the finder for the tables' images.

    Ids start from the lowest folder that holds both the images and the tables.
    """
    start = Path(os.path.commonpath([root.path, *(file.parent for file in files)]))
    return Finder(start, lambda: top.images)


def _sheet(file: Path, finder: Finder, reading: Reading, *, given: bool = False) -> Sheet:
    notes: list[str] = []
    check_length(file)
    table = read_label_file(file, list(reading.columns.values()), notes.append)
    if path := path_column(table, finder, reading):
        return Sheet(table, path, notes)
    named = [name for name in NAMES["path"] if table.has(name)]
    for name in named[:1] if given else ():  # Each missing file is then listed by name.
        cells = table.column(name)
        if name == "path" or any(finder.find(file.parent, cells, [""] * len(cells))):
            return Sheet(table, table.header[table.position(name)], notes)
    raise NoLabelsError(
        f"No column of {file.name} names images in its folder or below. Its columns are "
        f"{some(table.header, 20)}. Name the right one with {reading.option('path', 'COLUMN')}, or "
        f"give a folder that holds both the images and the table, with --labels."
    )


def _sheets(files: list[Path], finder: Finder, reading: Reading) -> tuple[list[Sheet], list[str]]:
    """Return the tables that name images, and why any other likely table was not read."""
    sheets, unread = [], []
    stems = {image.with_suffix("") for image in finder.images} if files else set()
    for file in files:
        try:
            if file.with_suffix("") not in stems:  # A caption or the like, for one image.
                sheets.append(_sheet(file, finder, reading))
        except (FeatherbenchError, OSError) as error:
            if file.suffix.lower() not in (".txt", ".json") or split_in(file.stem)[0]:
                why = (
                    "Too few of its rows name an image here."
                    if isinstance(error, NoLabelsError)
                    else str(error)
                )
                name = example_id(file, finder.root)
                why = why.replace(str(file), name).replace(f"{name} is ", "It is ", 1)
                unread.append(f"{name} is not read. {why}")
    return sheets, unread


def _labelled(sheets: list[Sheet], reading: Reading) -> list[Sheet]:
    """Return the tables that have labels.

    A competition's ``test.csv`` has the same columns, less the label.
    """
    found, errors = [], []
    for sheet in sheets:
        try:
            found.append((choose_columns(sheet.table, sheet.path, reading).guessed, sheet))
        except NoLabelsError:
            continue
        except FeatherbenchError as problem:
            errors.append((sheet, problem))
    sure = [sheet for guessed, sheet in found if not guessed]
    headers = [set(sheet.table.header) for sheet in sheets]
    for sheet, error in errors:
        if not sure or set(sheet.table.header) in [set(each.table.header) for each in sure]:
            raise error
    return sure or [s for _, s in found if not any(set(s.table.header) < h for h in headers)]


def _refuse_overlap(sheets: list[Sheet], finder: Finder, reading: Reading) -> None:
    """Refuse tables that label the same images.

    Tables are read together only if each has images of its own, as those of splits do.
    """
    listed = {
        example_id(sheet.table.path, finder.root): {
            example.id for example, _ in list_tables([sheet], finder, reading, alone=True).items
        }
        for sheet in (sheets if sheets[1:] else ())
    }
    if any(a & b for a, b in combinations(listed.values(), 2)):
        meanings = {name: f"{name}, with {len(ids):,} images" for name, ids in listed.items()}
        raise FeatherbenchError(
            "Several tables label the same images. Choose one, or several with commas between "
            f"them:{reading.choices(meanings)}"
        )
