"""Splits that lists beside the class folders give."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, some
from featherbench.data.listing import Listing
from featherbench.data.locate import Finder
from featherbench.data.names import split_in
from featherbench.data.table import Sheet
from featherbench.tables.read import read_lines

CUB_SPLIT = "train_test_split.txt"


def with_split_lists(listing: Listing, sheets: list[Sheet], finder: Finder) -> Listing | None:
    """The listing with the splits of lists such as ``train.txt``, if they have one reading."""
    given: dict[object, set[str]] = {}
    names = []
    for sheet in sheets:
        if any(splits := _splits(sheet)):
            names.append(
                sheet.table.path.with_name(CUB_SPLIT).name
                if len(set(splits)) > 1
                else sheet.table.path.name
            )
            found = finder.find(sheet.table.path.parent, sheet.table.column(sheet.path), splits)
            for images, split in zip(found, splits, strict=True):
                for image in images:
                    given.setdefault(image, set()).add(split)
    splits = [split for each in given.values() for split in each]
    if len(splits) > len(given) or not set(splits) & {"val", "test"}:
        return None
    items = [(replace(e, split=min(given.get(p, {""}))), p) for e, p in listing.items]
    return replace(listing, items=items, how=f"{listing.how}, with splits from {some(names)}")


def _splits(sheet: Sheet) -> list[str]:
    """Each row's split. CUB-200 numbers its images in one file, and marks training in another."""
    table = sheet.table
    if table.path.name == "images.txt":
        with suppress(FeatherbenchError):
            text = "".join(read_lines(table.path.with_name(CUB_SPLIT)))
            marks = dict(re.findall(r"(\d+)[ \t]+([01])\b", text))
            return [{"1": "train", "0": "test"}.get(marks.get(r[0], ""), "") for r in table.rows]
    split = split_in(table.path.stem)[0]
    return [split if split in ("train", "val", "test") else ""] * len(table)


def split_file_above(folder: Path) -> list[str]:
    if folder.name != "images" or not folder.with_name(CUB_SPLIT).is_file():
        return []
    return [
        f"{CUB_SPLIT} lies one folder up, and is not read. To keep its split, give that folder."
    ]
