"""Telling where a source keeps its labels. Where two readings are sensible, the user chooses."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, some, suggest
from featherbench.data.clutter import (
    doubtful_classes,
    drop_inner_bins,
    drop_inner_copies,
    drop_thumbnails,
    no_classes,
    unread_notes,
)
from featherbench.data.columns import UnlabelledError, choose_columns
from featherbench.data.detection import ADVICE, Boxes, find_boxes
from featherbench.data.folders import (
    ClassParent,
    by_folders,
    by_names,
    by_split_and_class,
    class_parents,
    has_marked_names,
    names_are_classes,
    shared_subfolders,
    split_dataset_in,
    split_folders,
)
from featherbench.data.images import find_images, visible_children
from featherbench.data.label_tables import Sheet, labelled_rows, list_tables
from featherbench.data.listing import (
    NO_COLUMN,
    TIDY,
    UNLABELLED,
    VERBATIM,
    Finder,
    Listing,
    Reading,
    example_id,
    is_structural,
    label_command,
    plain,
    split_in,
    splits_among,
    unlabelled_note,
)
from featherbench.data.masks import Masks, drop_masks
from featherbench.data.side_tables import split_file_above, with_side_tables, without_splits
from featherbench.data.table_search import (
    finder_for,
    read_sheet,
    read_sheets,
    refuse_overlap,
    table_files,
    with_labels,
)
from featherbench.data.tree import Tree
from featherbench.tables.read import is_missing

WAYS = ("folders", "subfolders", "pooled", "names")
_TABLE_FOLDERS = ("annotations", "labels", "lists", "meta", "metadata", "splits")


def list_lone_table(path: Path, reading: Reading) -> Listing:
    """List a table that the user gave. Its images lie in its folder or below, or where it says."""
    if reading.where not in ("", path.name):
        raise FeatherbenchError(
            f"{path} is a table, and `labels: {reading.where}` says how to read a folder. "
            "Leave it out."
        )
    notes: list[str] = []
    aside = path.parent.name.lower() in _TABLE_FOLDERS and not find_images(path.parent)
    start = path.parent.parent if aside else path.parent

    def images() -> list[Path]:
        notes.extend(drop_masks(tree := Tree.of(start), reading).notes)
        return tree.images

    finder = Finder(start, images)
    sheets = [read_sheet(path, finder, reading, given=True)]
    table, to_label = sheets[0].table, _label_command(sheets[0], start)
    if "label" not in reading.columns and table.has("label") and not any(table.column("label")):
        raise FeatherbenchError(f"{path.name} has no label yet. Label photos with {to_label}.")
    if not reading.where and (held_out := _held_out_tables(sheets[0], finder, reading)):
        sheets += held_out
        notes.append(
            f"Splits are also read from {some(sheet.table.path.name for sheet in held_out)}. To "
            f"read {path.name} alone, use {reading.option('labels', path.name)}."
        )
    listing = list_tables(sheets, finder, reading)
    return replace(listing, notes=[*listing.notes, *notes], to_label=to_label)


def _label_command(sheet: Sheet, start: Path) -> str:
    """Return the command that adds to a table, from the folder that holds the photos it lists."""
    table, folder = sheet.table.path, start
    above = {cell.rpartition("/")[0] for cell in sheet.table.column(sheet.path)}
    with suppress(ValueError, OSError):  # Cells may be anything, such as paths on two drives.
        common = Path(os.path.commonpath([(table.parent / name).resolve() for name in above]))
        folder = common if common.is_dir() else start
    return label_command(folder, table) if table.suffix == ".csv" else label_command(folder)


def _held_out_tables(given: Sheet, finder: Finder, reading: Reading) -> list[Sheet]:
    """Find the ``val.csv`` and ``test.csv`` that go with a ``train.csv``, and have labels."""
    path = given.table.path
    split, rest = split_in(path.stem)
    if split != "train" or choose_columns(given.table, given.path, reading).split:
        return []
    files = [
        file
        for file in visible_children(path.parent)
        if file.suffix == path.suffix and split_in(file.stem) in (("val", rest), ("test", rest))
    ]
    sheets = [
        s for s in read_sheets(files, finder, reading)[0] if s.table.header == given.table.header
    ]
    if not sheets:
        return []
    ours, *theirs = (
        {
            image
            for image, *_ in labelled_rows(
                s, choose_columns(s.table, s.path, reading), finder, reading
            )
        }
        for s in (given, *sheets)
    )
    return [s for s, images in zip(sheets, theirs, strict=True) if images and not images & ours]


@dataclass
class _Source:
    """A folder without its clutter. ``root`` is where the dataset starts, at or below ``top``."""

    top: Tree
    root: Tree
    masks: Masks
    reading: Reading

    @cached_property
    def splits(self) -> dict[str, str]:
        return split_folders(self.root)

    @cached_property
    def files(self) -> list[Path]:
        return table_files(self.top, self.root)

    @cached_property
    def finder(self) -> Finder:
        return finder_for(self.top, self.root, self.files)

    @cached_property
    def tables(self) -> tuple[list[Sheet], list[str]]:
        return read_sheets(self.files, self.finder, self.reading)

    @cached_property
    def boxes(self) -> Boxes | None:
        return find_boxes(self.top)

    def name_of(self, sheet: Sheet) -> str:
        return example_id(sheet.table.path, self.finder.root)

    def ask(self, finding: str, meanings: dict[str, str]) -> FeatherbenchError:
        return FeatherbenchError(f"{finding} Choose one:{self.reading.choices(meanings)}")


def list_folder(folder: Path, reading: Reading) -> Listing:
    """List a folder, with its labels from wherever ``reading`` says or its content suggests."""
    top, keep_top = Tree.of(folder), reading.where == "folders"
    notes = drop_inner_copies(top.unwrapped()) + drop_inner_bins(top.unwrapped())
    notes += drop_thumbnails(top.unwrapped(), keep_top=keep_top)
    masks = drop_masks(top.unwrapped(), reading)
    notes += masks.notes + unread_notes(top)
    root = top.unwrapped()
    if keep_top and len(root.folders) < 2:
        root = top
    if not reading.where and "train" not in split_folders(root).values():
        root = split_dataset_in(root) or root
    source, images = _Source(top, root, masks, reading), top.images
    inside = set(root.images)
    listing = _chosen(source) if reading.where else _detected(source)
    if listing.kind != "table":
        notes += unlabelled_note([example_id(p, top.path) for p in images if p not in inside])
    if not listing.items and source.boxes:
        raise _no_labels(source, "", {})
    if not listing.items:
        raise FeatherbenchError(
            f'No image in "{top.name}" has a label when it is read as {listing.how}. '
            "`featherbench inspect` on it, with no flag, says how else it can be read. To label "
            f"photos, run {label_command(folder)}."
        )
    return replace(listing, notes=[*notes, *listing.notes, *split_file_above(folder)])


def _chosen(source: _Source) -> Listing:
    """Read the source as ``labels`` says."""
    top, root, reading = source.top, source.root, source.reading
    if reading.where in WAYS:
        notes = []
        if reading.where in ("subfolders", "pooled") or reading.answer == TIDY:
            notes = _drop_no_classes(source, _parents(source, reading.where))
            _refuse_doubtful_classes(source, _parents(source, reading.where))
        listing = _read_as(source, reading.where)
        listing = replace(listing, notes=[*notes, *listing.notes])
        if reading.where == "pooled":
            reading = replace(reading, columns={**reading.columns, "split": NO_COLUMN})
        return with_side_tables(listing, source.tables[0], source.finder, reading)
    # An archive's own top folder need not be typed.
    starts = [tree.path for tree in top.walk() if root.path.is_relative_to(tree.path)]
    starts += [tree.path for tree in root.folders.values() if len(root.folders) == 1]
    chosen = []
    for name in reading.where.replace("\\", "/").split(","):
        if not (file := next((s / name for s in starts if (s / name).is_file()), None)):
            known = [*WAYS, TIDY, VERBATIM, *(example_id(file, top.path) for file in source.files)]
            raise FeatherbenchError(
                f'labels: "{top.name}" holds no table "{name}".{suggest(name, known)} Give the '
                f"path of a table inside it, or one of {some(WAYS)}."
            )
        chosen.append(file)
    finder = finder_for(top, root, chosen)
    sheets = [read_sheet(file, finder, reading, given=True) for file in chosen]
    return list_tables(sheets, finder, reading)


def _parents(source: _Source, way: str) -> list[ClassParent]:
    if way in ("subfolders", "pooled"):
        return class_parents(source.root, source.splits, every=True)
    return [ClassParent(source.root.name, source.root)]


def _read_as(source: _Source, way: str) -> Listing:
    root = source.root
    if way == "names":
        return by_names(root, splits_among(root.folders))
    both = None if way == "folders" else by_split_and_class(root)
    listing = both or by_folders(root, _parents(source, way))
    return without_splits(listing) if way == "pooled" else listing


def _drop_no_classes(source: _Source, parents: list[ClassParent]) -> list[str]:
    """Remove the folders that are no class, and those in doubt if the user said so."""
    notes, answer = [], source.reading.answer
    keep = replace(source.reading, labels=source.reading.where).option("labels", VERBATIM)
    for tree in [parent.tree for parent in parents if answer != VERBATIM]:
        reasons = (doubtful_classes(tree) if answer == TIDY else {}) | no_classes(tree)
        for name, reason in reasons.items():
            folder = tree.folders.pop(name)
            notes.append(
                f'"{example_id(folder.path, source.root.path)}" {reason}, so its '
                f"{len(folder.images):,} images are left out. To make it a class, use {keep}."
            )
    return notes


def _refuse_doubtful_classes(source: _Source, parents: list[ClassParent]) -> None:
    doubts = [
        f'"{example_id(parent.tree.path / name, source.root.path)}" {reason}.'
        for parent in (() if source.reading.answer else parents)
        for name, reason in doubtful_classes(parent.tree).items()
    ]
    if doubts:
        meanings = {TIDY: "leave that out", VERBATIM: "take every folder as a class"}
        raise source.ask(" ".join(doubts[:5]), meanings)


def _detected(source: _Source) -> Listing:
    """Read the source as its content suggests."""
    root, splits, reading = source.root, source.splits, source.reading
    if has_marked_names(root):
        return _read_as(source, "names")
    found = class_parents(root, splits) if splits else [ClassParent(root.name, root)]
    listing = (both := by_split_and_class(root)) or by_folders(root, found)
    sheets, unread = source.tables
    classes = _classes(listing)
    others = [name for name in root.folders if name not in splits]
    nested = [
        name for name, split in splits.items() if split != UNLABELLED and root.folders[name].folders
    ]
    mixed = bool(splits and others and len(nested) < 2 and not both)
    named = set(reading.columns.values()) - {NO_COLUMN}
    by_table = named and ("label" in reading.columns or _names_its_labels(source))
    if len(classes) > 1 and not (mixed or by_table or _unlikely(classes, root)):
        if notes := _drop_no_classes(source, found):
            listing = both or by_folders(root, found)
        _refuse_other_classes(source, listing, found)
        _refuse_disagreement(source, listing, "subfolders" if splits else "folders")
        listing = with_side_tables(listing, sheets, source.finder, reading)
        return replace(listing, notes=[*notes, *listing.notes])
    if labelled := with_labels(sheets, reading):
        return _from_tables(source, labelled)
    if named and sheets:
        choose_columns(sheets[0].table, sheets[0].path, reading)
    meanings = _other_ways(source)
    annotated = source.boxes or source.masks.seen
    if len(classes) == 1 and not (mixed or annotated or "names" in meanings or sheets or unread):
        return listing  # The checks say that one class is too few.
    if mixed:
        cause = f"holds {some(splits)} beside {some(others)}, which could be splits or classes"
    elif len(classes) > 1:
        cause = f"has folders named like splits, parts or file types: {some(classes)}"
    else:
        count = len(root.images)
        cause = f"holds {count:,} images but no class folders" if count else "holds no images"
    raise _no_labels(source, cause, meanings)


def _names_its_labels(source: _Source) -> bool:
    for sheet in source.tables[0]:
        with suppress(FeatherbenchError):
            if not choose_columns(sheet.table, sheet.path, source.reading).guessed:
                return True
    return False


def _from_tables(source: _Source, labelled: list[Sheet]) -> Listing:
    finder, reading, (sheets, unread) = source.finder, source.reading, source.tables
    if len({sheet.split(finder) for sheet in labelled} - {""}) > 1:
        spare = [source.name_of(sheet) for sheet in labelled if not sheet.split(finder)]
        unread += [f"{name} gives no labels, since it is named like no split." for name in spare]
        labelled = [sheet for sheet in labelled if sheet.split(finder)]
    refuse_overlap(labelled, finder, reading)
    listing = list_tables(labelled, finder, reading)
    if rest := [sheet for sheet in sheets if sheet not in labelled]:
        listing = with_side_tables(listing, rest, finder, reading)
    return replace(listing, notes=[*listing.notes, *unread])


def _no_labels(source: _Source, cause: str, meanings: dict[str, str]) -> FeatherbenchError:
    """Say why no classes were found, and what could give some."""
    (sheets, unread), masks, reading = source.tables, source.masks, source.reading
    lines = [*unread, *(f"{sheet.table.path.name} has no column of labels." for sheet in sheets)]
    advice = (
        "Put each class in a folder of its own, such as photos/cat and photos/dog, or add a table "
        "with the columns path and label."
    )
    is_annotated = source.boxes or masks.seen
    if is_annotated:
        found = source.boxes or "each image has a mask, and not one class"
        lines, advice = [], ADVICE
        cause = f"is a detection or segmentation set: {found}"
    lines += masks.notes + unread_notes(source.top)
    if meanings:
        advice = f"Say where the labels are:{reading.choices(meanings)}\nOr else: {advice}"
    finding = f'"{source.top.name}" {cause}.'
    if is_annotated or not source.root.images or meanings.keys() - {"names"}:
        return FeatherbenchError("\n".join([*lines, f"{finding} {advice}"]))
    pointer = f"{finding} To label them, run {label_command(source.top.path)}."
    other = "Or else:" if not meanings else "If they have labels:"
    # A table that could not be read may well hold their labels.
    said = [*lines, pointer] if unread else [pointer, *lines]
    return UnlabelledError("\n".join([*said, f"{other} {advice}"]))


def _classes(listing: Listing) -> list[str]:
    return sorted({example.label for example, _ in listing.items})


def _unlikely(classes: list[str], root: Tree) -> bool:
    """Say whether no class is named like one, or a folder of classes lies beside a test folder."""
    rest = [name for name in classes if not is_structural(name)]
    if len(rest) == 1 and rest[0] in root.folders and len(root.folders[rest[0]].folders) > 1:
        return bool(set(splits_among(classes).values()) - {"train"})
    return not rest


def _other_ways(source: _Source) -> dict[str, str]:
    """List each value of ``labels`` that gives classes to learn, and what they would be."""
    meanings = {}
    for way in ("names", "subfolders", "pooled", "folders"):
        listing = _read_as(source, way)
        counts = Counter(example.label for example, _ in listing.items)
        trained = {e.label for e, _ in listing.items if e.split in ("", "train")}
        no_class = set(splits_among(counts)) >= set(counts) or (
            all(map(is_structural, counts)) and (source.boxes or source.masks.seen)
        )
        if len(counts) < 2 or len(trained) < len(counts) or no_class:
            continue
        if (way == "names" and not names_are_classes(listing)) or (
            way == "pooled" and "subfolders" in meanings
        ):
            continue
        place = {"names": "file names", "pooled": "subfolders, with new splits"}.get(way, way)
        meanings[way] = f"in the {place}, which gives the classes {some(sorted(counts))}"
    return meanings


def _refuse_other_classes(source: _Source, listing: Listing, found: list[ClassParent]) -> None:
    """Ask, if the folders that were taken for the classes may not be them, or not all of them."""
    top, root, reading, classes = source.top, source.root, source.reading, _classes(listing)
    way = "subfolders" if source.splits else "folders"
    shared = [] if source.splits else shared_subfolders(root)
    if shared and len(ways := _other_ways(source)) > 1:
        tables = {name: f"in {name}" for name in map(source.name_of, source.tables[0])}
        raise source.ask(
            " ".join(
                [
                    *source.masks.notes,
                    f'Most folders in "{top.name}" hold {some(shared, 3)}, so the classes could '
                    "be at either level.",
                ]
            ),
            ways | tables,
        )
    trained = sorted({e.label for e, _ in listing.items if e.split in ("", "train")})
    if len(trained) == 1 < len(classes) and not reading.declines("split"):
        finding = (
            f'The training images of "{top.name}" are all {some(trained)}, as in a set for anomaly '
            "detection, and a classifier needs some of each class."
        )
        meaning = f"pool the splits and draw new ones, with the classes {some(classes)}"
        raise source.ask(" ".join([*source.masks.notes, finding]), {"pooled": meaning})
    if reading.answer:
        return
    if source.boxes and source.boxes.contradict(classes):
        raise FeatherbenchError(
            f'"{top.name}" is a detection or segmentation set: {source.boxes}, of '
            f"{some(source.boxes.classes, 3)}. If its folders {some(classes, 3)} are the classes "
            f"to learn, use {reading.option('labels', way)}. {ADVICE}"
        )
    _refuse_doubtful_classes(source, found)
    if strays := _stray_classes(source, listing):
        meanings = {"subfolders": "train on those too", TIDY: "leave them out"}
        raise source.ask(
            f"{some(strays, 3)}: named like a class, but in no split's folder. If that is a test "
            "set, put it in a folder named test2.",
            meanings,
        )


def _stray_classes(source: _Source, listing: Listing) -> list[str]:
    """Find the class folders that the listing leaves out, since they lie in no split."""
    classes = set(_classes(listing))
    labelled = {image for _, image in listing.items if isinstance(image, Path)}
    return [
        example_id(tree.path, source.top.path)
        for name, part in source.top.unwrapped().folders.items()
        if split_in(name)[0] != UNLABELLED
        for tree in part.walk()[1:]
        if tree.name in classes and tree.own and tree.own[0] not in labelled
    ]


def _refuse_disagreement(source: _Source, listing: Listing, way: str) -> None:
    """Check class folders against the tables beside them.

    The folders stand, unless a table clearly gives other classes.
    """
    labels = {image: example.label for example, image in listing.items}
    for sheet in source.tables[0]:
        try:
            if (columns := choose_columns(sheet.table, sheet.path, source.reading)).guessed:
                continue
            rows = labelled_rows(sheet, columns, source.finder, source.reading)
        except FeatherbenchError:
            continue
        withheld = {e.label for _, e, _ in rows if is_missing(e.label) or e.label == "-1"}
        theirs = [(e, labels[p]) for p, e, _ in rows if p in labels and e.label not in withheld]
        pairs = {(folder, example.label) for example, folder in theirs}
        if not (_one_to_one(pairs) or _one_to_one({(plain(a), plain(b)) for a, b in pairs})):
            name = source.name_of(sheet)
            odd = [(example, folder) for example, folder in theirs if folder != example.label]
            example, folder = max(odd, key=lambda each: plain(each[0].label) != plain(each[1]))
            raise source.ask(
                f"{name} and the class folders label {len(odd):,} of the images differently: "
                f'"{example.id}" is "{folder}" by its folder, and "{example.label}" in the table.',
                {
                    way: f"the folders, with {some(sorted({folder for _, folder in theirs}))}",
                    name: f"the table, with {some(sorted({e.label for e, _ in theirs}))}",
                },
            )


def _one_to_one(pairs: set[tuple[str, str]]) -> bool:
    return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))
