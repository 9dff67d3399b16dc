"""Splits and groups from tables that lie beside the labels, which come from elsewhere."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, some
from featherbench.data.columns import NAMES, group_column, split_column, splits_of
from featherbench.data.label_tables import Sheet, checked_groups
from featherbench.data.listing import (
    NO_COLUMN,
    Finder,
    Listing,
    Reading,
    example_id,
    plain,
    portable,
    split_in,
    splits_among,
)
from featherbench.data.store import SPLITS
from featherbench.tables.read import is_missing, read_lines

CUB_SPLIT = "train_test_split.txt"


def with_side_tables(
    listing: Listing, sheets: list[Sheet], finder: Finder, reading: Reading
) -> Listing:
    """Add the splits and groups that the listing lacks, from tables and lists of its images."""
    images = {sheet.table.path: _images(sheet, listing, finder) for sheet in sheets}
    used: set[Path] = set()
    if reading.declines("split"):
        listing = without_splits(listing)
    elif not any(example.split for example, _ in listing.items):
        listing = _with_splits(listing, sheets, images, reading, used)
    if not any(example.group for example, _ in listing.items):
        listing = _with_groups(listing, sheets, images, reading, used)
    unused = [sheet.table for sheet in sheets if sheet.table.path not in used]
    if not unused or listing.kind == "table":
        return listing
    names = [example_id(table.path, finder.root) for table in unused]
    unread = (
        f"{some(names)}: not read, since the {listing.kind} give the labels. {names[0]} has the "
        f"columns {some(unused[0].header, 20)}. To take the labels from it, use "
        f"{reading.option('labels', names[0])}."
    )
    return replace(listing, notes=[*listing.notes, unread])


def without_splits(listing: Listing) -> Listing:
    if not any(example.split for example, _ in listing.items):
        return listing
    items = [(replace(example, split=""), image) for example, image in listing.items]
    return replace(listing, items=items, how=f"{listing.how}, pooled to be split anew")


def _images(sheet: Sheet, listing: Listing, finder: Finder) -> list[list[Path]]:
    """Find each row's images. A name that several classes have is told by the row's label."""
    table, own = sheet.table, split_in(sheet.table.path.stem)[0]
    found = finder.find(table.path.parent, table.column(sheet.path), [own] * len(table))
    if title := next((name for name in NAMES["label"] if table.has(name)), None):
        labels = {p: e.label for e, p in listing.items if isinstance(p, Path)}
        for at, label in enumerate(table.column(title)):
            if found[at][1:]:
                alike = [p for p in found[at] if plain(labels.get(p, "")) == plain(label)]
                found[at] = alike or found[at]
    return found


def _with_splits(
    listing: Listing,
    sheets: list[Sheet],
    images: dict[Path, list[list[Path]]],
    reading: Reading,
    used: set[Path],
) -> Listing:
    """Add the splits of a column or of lists such as ``train.txt``, if they are unambiguous."""
    given: dict[object, set[str]] = defaultdict(set)
    names = {}
    for sheet in sheets:
        path = sheet.table.path
        if any(splits := (cub := _cub_splits(sheet)) or _splits(sheet, reading)):
            names[path] = CUB_SPLIT if cub else path.name
            for found, split in zip(images[path], splits, strict=True):
                for image in found if split else ():
                    given[image].add(split)
    splits = [split for each in given.values() for split in each]
    if len(splits) > len(given) or not set(splits) & {"val", "test"}:
        return listing
    used.update(names)
    items = [(replace(e, split=min(given.get(p, {""}))), p) for e, p in listing.items]
    how = f"{listing.how}, with splits from {some(names.values())}"
    return replace(listing, items=items, how=how)


def _splits(sheet: Sheet, reading: Reading) -> list[str]:
    table, given = sheet.table, reading.columns.get("split")
    if (not given or table.has(given)) and (title := split_column(table, sheet.path, reading)):
        cells = splits_of(table, title)
        known = splits_among(set(cells))
        splits = [known.get(cell, "") for cell in cells]
    else:
        splits = [split_in(table.path.stem)[0]] * len(table)
    return [split if split in SPLITS else "" for split in splits]


def _cub_splits(sheet: Sheet) -> list[str]:
    """Return each row's split in CUB-200, which marks its numbered images in a second file."""
    table = sheet.table
    if table.path.name == "images.txt":
        with suppress(FeatherbenchError):
            text = "".join(read_lines(table.path.with_name(CUB_SPLIT)))
            marks = dict(re.findall(r"(\d+)[ \t]+([01])\b", text))
            return [{"1": "train", "0": "test"}.get(marks.get(r[0], ""), "") for r in table.rows]
    return []


def _with_groups(
    listing: Listing,
    sheets: list[Sheet],
    images: dict[Path, list[list[Path]]],
    reading: Reading,
    used: set[Path],
) -> Listing:
    labels = {image: e.label for e, image in listing.items if isinstance(image, Path)}
    groups: dict[object, str] = {}
    spelled: dict[str, str] = {}
    column, names, given = None, [], reading.columns.get("group", NO_COLUMN)
    having = [sheet for sheet in sheets if given == NO_COLUMN or sheet.table.has(given)]
    for sheet in having or sheets:  # If none has the column, the error suggests one.
        table, rows = sheet.table, images[sheet.table.path]
        classes = [labels.get(found[0]) if found else None for found in rows]
        if not (title := group_column(table, [sheet.path], classes, reading)):
            continue
        table.check_encoding([sheet.path, title])
        for line, found, cell in zip(table.lines, rows, table.column(title), strict=True):
            for image in () if is_missing(cell) else found:
                group = spelled.setdefault(plain(cell), portable(cell))
                if groups.setdefault(image, group) != group:
                    raise FeatherbenchError(
                        f'{table.path.name}, line {line}: "{title}" gives "{image.name}" both '
                        f"{some([groups[image], group])}. List each image once, with its folder, "
                        f"or use {reading.option('group', NO_COLUMN)}."
                    )
        column = title
        names.append(table.path.name)
        used.add(table.path)
    if not groups:
        return listing
    items = [(replace(e, group=groups.get(image, "")), image) for e, image in listing.items]
    how = f'{listing.how}, group "{column}" of {some(names)}'
    found_groups = checked_groups(replace(listing, items=items, how=how), column, reading)
    return found_groups if any(e.group for e, _ in found_groups.items) else listing


def split_file_above(folder: Path) -> list[str]:
    """Give a note if CUB-200's file of splits lies just above the folder."""
    if folder.name != "images" or not folder.with_name(CUB_SPLIT).is_file():
        return []
    return [
        f"{CUB_SPLIT} lies one folder up, and is not read. To keep its split, give that folder."
    ]
