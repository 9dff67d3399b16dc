"""Labels, splits and groups from tables and lists."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, some, suggest
from featherbench.data.columns import (
    Columns,
    choose_columns,
    joined_labels,
    labels_of,
    names_a_subject,
    refuse_rival_paths,
    splits_of,
)
from featherbench.data.detection import ADVICE
from featherbench.data.label_files import JSON_SUFFIXES
from featherbench.data.label_values import settle_labels
from featherbench.data.listing import (
    NO_COLUMN,
    UNLABELLED,
    Finder,
    Listing,
    Reading,
    as_typed,
    example_id,
    plain,
    portable,
    split_in,
    splits_among,
    unlabelled_note,
)
from featherbench.data.store import Example
from featherbench.tables.read import Table, column_key, is_missing
from featherbench.tables.write import undefused

_ONE_LABEL = (
    "featherbench trains classifiers that give an image one label, and not multi-label ones. "
    "Keep one label for each image"
)
_SPLITS = ("train", "val", "test")
_BOX_COLUMN = re.compile(r"xmin|x1|bbox.*")


@dataclass(frozen=True)
class Sheet:
    """A table whose column ``path`` names images, with the notes from reading its file."""

    table: Table
    path: str
    notes: list[str]

    def split(self, finder: Finder) -> str:
        """Return the split that the file's name gives, or else that its folder's name does."""
        return split_in(self.table.path.stem)[0] or finder.split_of(self.table.path)


def list_tables(sheets: list[Sheet], finder: Finder, reading: Reading) -> Listing:
    """List the labelled images of one table or several, with their splits and groups."""
    found: dict[str, tuple[Example, Path, str]] = {}
    notes, hows, named = [], [], {}
    for sheet in sheets:
        columns = choose_columns(sheet.table, sheet.path, reading)
        sheet.table.check_encoding(columns.used)
        if columns.labels[1:]:
            replace(sheet.table, header=columns.labels, rows=[], lines=[]).check_encoding()
        refuse_rival_paths(sheet.table, columns, finder, reading)
        split = sheet.split(finder) if sheets[1:] else ""
        for image, example, where in labelled_rows(sheet, columns, finder, reading):
            known, _, first = found.setdefault(example.id, (example, image, where))
            if plain(known.label) != plain(example.label):
                boxes = any(_BOX_COLUMN.fullmatch(column_key(t)) for t in sheet.table.header)
                raise FeatherbenchError(
                    f'{where}: "{example.id}" is already on {first.rpartition(", ")[2]}, so it '
                    f"has several labels: {some([known.label, example.label])}. "
                    + (f"They are boxes for a detector. {ADVICE}" if boxes else f"{_ONE_LABEL}.")
                )
            if (known.split, plain(known.group)) != (example.split, plain(example.group)):
                raise FeatherbenchError(
                    f'{where}: "{example.id}" is already in {first}, with another split or '
                    "group. List each image once."
                )
            named[image] = split
        hows.append(f'"{example_id(sheet.table.path, finder.root)}"')
        notes += sheet.notes + _column_notes(sheet.table, columns, reading)
    examples = {image: example for example, image, _ in found.values()}
    how = f"the table{'s' if hows[1:] else ''} {', '.join(hows)}: {columns}"
    given = not sheets[1:] and any(example.split for example in examples.values())
    if not (given or reading.declines("split")) and (implied := _implied_splits(examples, named)):
        examples = {p: replace(e, split=e.split or implied[p]) for p, e in examples.items()}
        how += ", splits from the names of the tables or folders"
    if finder.searched:
        ids = (example_id(image, finder.root) for image in finder.images)
        notes = unlabelled_note([name for name in ids if name not in found]) + notes
    notes += settle_labels(examples, reading)
    # Sorting the table in a spreadsheet must not change the store, and with it every run.
    items = sorted(((e, image) for image, e in examples.items()), key=lambda item: item[0].id)
    listing = Listing("table", items, notes=list(dict.fromkeys(notes)), how=how)
    return checked_groups(listing, columns.group, reading)


def _implied_splits(examples: dict[Path, Example], named: dict[Path, str]) -> dict[Path, str]:
    """Return each image's split by its table's name or else its folder's, if there are several."""
    folders = {image: example.id.split("/")[:-1] for image, example in examples.items()}
    labels = {plain(example.label) for example in examples.values()}
    splits = splits_among({name for names in folders.values() for name in names})
    if {plain(name) for name in splits} <= labels:  # The classes are called "train" and "valid".
        splits = {}
    implied = {
        image: named[image] or next(filter(None, map(splits.get, names)), "")
        for image, names in folders.items()
    }
    implied = {image: split if split in _SPLITS else "" for image, split in implied.items()}
    return implied if len(set(implied.values()) - {""}) > 1 else {}


def checked_groups(listing: Listing, column: str | None, reading: Reading) -> Listing:
    """Deal with groups that the source's own splits divide, where we chose their column."""
    if not column or "group" in reading.columns or column_key(column) == "group":
        return listing
    sides = {(e.group, e.split) for e, _ in listing.items if e.group and e.split}
    divided = sorted(group for group, n in Counter(g for g, _ in sides).items() if n > 1)
    if not divided:
        return listing
    if not names_a_subject(column):  # The same cameras or batches may be meant on both sides.
        items = [(replace(example, group=""), image) for example, image in listing.items]
        return replace(listing, items=items, how=listing.how.replace(f', group "{column}"', ""))
    raise FeatherbenchError(
        f'The source\'s own splits divide {len(divided):,} values of "{column}", such as '
        f"{some(divided, 3)}, which flatters a score. Choose one:"
        f"\n  draw new splits that keep each together: {reading.option('split', NO_COLUMN)}"
        f"\n  keep the splits, since those are no groups: {reading.option('group', NO_COLUMN)}"
    )


def labelled_rows(
    sheet: Sheet, columns: Columns, finder: Finder, reading: Reading
) -> list[tuple[Path, Example, str]]:
    """Return each labelled row's image and example, and where it stands."""
    table, blank, rows = sheet.table, [""] * len(sheet.table), []
    cells = list(map(undefused, table.column(columns.path)))
    labels = labels_of(table, columns)
    given = splits_of(table, columns.split) if columns.split else blank
    groups = table.column(columns.group) if columns.group else blank
    splits, own = splits_among(set(given)), split_in(table.path.stem)[0]
    images = finder.find(table.path.parent, cells, [splits.get(each, own) for each in given])
    # An export, or `label --next`, lists images that wait for a label. With no split, it is a slip.
    plain_table = [column_key(n) for n in (columns.path, *columns.labels)] == ["path", "label"]
    plain_table &= table.path.suffix.lower() not in JSON_SUFFIXES
    unlabelled, name = [], example_id(table.path, finder.root)
    for line, cell, label, split, group, fits in zip(
        table.lines, cells, labels, given, groups, images, strict=True
    ):
        where = f"{name}, line {line}"
        if not cell or (not label and plain_table and split not in splits):
            raise FeatherbenchError(
                f"{where}: the {'label' if cell else 'path'} is empty. "
                "Fill it in, or delete the row."
            )
        if split and split not in splits and not is_missing(split):
            raise FeatherbenchError(
                f'{where}: no split "{split}".{suggest(split, _SPLITS)} Use train, val or test.'
            )
        if label[1:]:
            raise FeatherbenchError(
                f'{where}: "{cell}" has several labels: {some(label)}. {_ONE_LABEL}, or take one '
                f"column as the label with {reading.option('label', 'COLUMN')}."
            )
        if fits[1:]:
            raise FeatherbenchError(
                f'{where}: "{cell}" could be {some(example_id(p, finder.root) for p in fits)}. '
                "Put the folder and the extension in the table, or move the other images out."
            )
        image = fits[0] if fits else as_typed(table.path.parent, cell)
        if not label or splits.get(split) == UNLABELLED:
            unlabelled.append(cell)
            continue
        group = "" if is_missing(group) else portable(group)
        name_of_class = portable(undefused(label[0]))
        example = Example(
            example_id(image, finder.root), name_of_class, splits.get(split, ""), group
        )
        rows.append((image, example, where))
    if not finder.searched:
        sheet.notes.extend(unlabelled_note(unlabelled))
    if plain_table and (
        waiting := {"val", "test"} & {*splits.values()} - {e.split for _, e, _ in rows}
    ):
        sheet.notes.append(
            f"{name}: no {' or '.join(sorted(waiting))} row has a label, so such photos are drawn "
            "from the training rows. If `featherbench label` chose those, they are harder than "
            "usual and the scores will be too low: label the waiting rows first."
        )
    classes = {e.label for _, e, _ in rows}
    if joined := joined_labels(classes, columns.labels[0]):
        finding = f"{table.path.name} seems to give an image several labels: {some(joined, 3)}."
        # Naming the column does not make one class of "cat|dog" beside "cat".
        if any(classes & {p.strip() for p in re.split("[|;]", j)} - {j} for j in joined):
            raise FeatherbenchError(f"{finding} {_ONE_LABEL}.")
        if "label" not in reading.columns and not columns.labels[1:]:
            raise FeatherbenchError(
                f"{finding} {_ONE_LABEL}. If each of these is one class, say so with "
                f"{reading.option('label', columns.labels[0])}."
            )
        sheet.notes.append(f"{finding} Each is taken as one class.")
    return rows


def _column_notes(table: Table, columns: Columns, reading: Reading) -> list[str]:
    notes, name = [], table.path.name
    taken = set(map(table.position, columns.used))
    unused = [title for at, title in enumerate(table.header) if at not in taken]
    if columns.guessed and not columns.path.startswith("column "):
        notes.append(
            f'{name} has the columns {some(table.header, 20)}, and "{columns.labels[0]}" is taken '
            "as the label, since no other could be."
        )
    absent = [r for r in ("split", "group") if not (getattr(columns, r) or reading.declines(r))]
    if unused and absent:
        notes.append(
            f"{name} has no column {' or '.join(some([role]) for role in absent)}, and nothing is "
            f"read from {some(unused)}. If one was meant for that, name it with "
            f"{reading.option(absent[-1], 'COLUMN')}."
        )
    if columns.group and (
        none := sorted(filter(is_missing, set(table.column(columns.group)) - {""}))
    ):
        notes.append(f"{name}: rows whose group is {some(none)} have no group.")
    return notes
