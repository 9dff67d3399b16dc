"""Finding the tables in a source that name its images, and those of them that have labels."""

import os
import re
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, some
from featherbench.data.columns import (
    NAMES,
    NoLabelsError,
    choose_columns,
    names_a_subject,
    path_column,
)
from featherbench.data.folders import class_parents
from featherbench.data.images import visible_children
from featherbench.data.label_files import SUFFIXES, check_length, read_label_file
from featherbench.data.label_tables import Sheet, labelled_rows
from featherbench.data.listing import (
    IMAGE_ENDING,
    NO_COLUMN,
    Finder,
    Reading,
    example_id,
    split_in,
    splits_among,
)
from featherbench.data.side_tables import CUB_SPLIT
from featherbench.data.tree import Tree

_MOST_TABLES = 40  # A folder with more holds a file for each image.
_SIDECAR = re.compile(rf"{IMAGE_ENDING}[.(]")


def table_files(top: Tree, root: Tree) -> list[Path]:
    """List files that may be tables: on the way down to the dataset, and one folder aside."""
    way = [tree.path for tree in top.walk() if root.path.is_relative_to(tree.path)]
    aside = [p for folder in way for p in visible_children(folder) if os.path.isdir(p)]  # noqa: PTH112
    aside += [parent.tree.path for parent in class_parents(root, splits_among(root.folders))]
    files = []
    for folder in {folder.resolve(): folder for folder in reversed(way + aside)}.values():
        with suppress(OSError):
            found = [p for p in visible_children(folder) if p.suffix.lower() in SUFFIXES]
            found = [p for p in found if not _SIDECAR.search(p.name)]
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


def finder_for(top: Tree, root: Tree, files: list[Path]) -> Finder:
    """Make the finder for the tables' images.

    Ids start from the lowest folder that holds both the images and the tables.
    """
    start = Path(os.path.commonpath([root.path, *(file.parent for file in files)]))
    return Finder(start, lambda: top.images)


def read_sheet(file: Path, finder: Finder, reading: Reading, *, given: bool = False) -> Sheet:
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
    table.check_encoding()
    raise NoLabelsError(
        f"No column of {file.name} names images in its folder or below. Its columns are "
        f"{some(table.header, 20)}. Name the right one with {reading.option('path', 'COLUMN')}, or "
        f"give a folder that holds both the images and the table, with --labels."
    )


def read_sheets(
    files: list[Path], finder: Finder, reading: Reading
) -> tuple[list[Sheet], list[str]]:
    """Return the tables that name images, and why any other likely table was not read."""
    sheets, unread = [], []
    stems = {image.with_suffix("") for image in finder.images} if files else set()
    for file in files:
        try:
            if file.with_suffix("") not in stems:  # A caption or the like, for one image.
                sheet = read_sheet(file, finder, reading)
                if len(sheet.table) > 1 or file.suffix.lower() != ".json":  # Else a sidecar.
                    sheets.append(sheet)
        except (FeatherbenchError, OSError) as error:
            if not (isinstance(error, NoLabelsError) or reading.declines("group")):
                _refuse_lost_groups(file, error, reading)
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


def _refuse_lost_groups(file: Path, error: Exception, reading: Reading) -> None:
    """Stop at a table that cannot be read, if it seems to say which images belong together."""
    with suppress(OSError), file.open(encoding="utf-8-sig", errors="replace") as text:
        header, row = text.readline(2**12), text.readline(2**12)
        if re.search(IMAGE_ENDING, row) and any(
            map(names_a_subject, re.split('[,;\t"\n]', header))
        ):
            raise FeatherbenchError(
                f"{error} To do without its groups, use {reading.option('group', NO_COLUMN)}."
            )


def with_labels(sheets: list[Sheet], reading: Reading) -> list[Sheet]:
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


def refuse_overlap(sheets: list[Sheet], finder: Finder, reading: Reading) -> None:
    """Refuse tables that label the same images.

    Tables are read together only if each has images of its own, as those of splits do.
    """
    listed = {}
    for sheet in sheets if sheets[1:] else ():
        columns = choose_columns(sheet.table, sheet.path, reading)
        rows = labelled_rows(sheet, columns, finder, reading)
        listed[example_id(sheet.table.path, finder.root)] = {example.id for _, example, _ in rows}
    if any(a & b for a, b in combinations(listed.values(), 2)):
        meanings = {name: f"{name}, with {len(ids):,} images" for name, ids in listed.items()}
        raise FeatherbenchError(
            "Several tables label the same images. Choose one, or several with commas between "
            f"them:{reading.choices(meanings)}"
        )
