"""Labels from one table or several, with the splits and groups that they give."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, some, suggest
from featherbench.data.columns import (
    Columns,
    choose_columns,
    joined_labels,
    labels_of,
    refuse_rival_paths,
    splits_of,
)
from featherbench.data.listing import Listing, Reading, example_id, portable, unlabelled_note
from featherbench.data.locate import Finder, as_typed
from featherbench.data.names import UNLABELLED, plain, spellings, split_in, splits_among
from featherbench.data.store import Example
from featherbench.tables.numbers import is_missing
from featherbench.tables.table import Table, column_key

_ONE_LABEL = (
    "featherbench trains classifiers that give an image one label, and not multi-label ones. "
    "Keep one label for each image"
)
_SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Sheet:
    """A table whose column ``path`` names images, with the notes from reading its file."""

    table: Table
    path: str
    notes: list[str]

    def split(self, finder: Finder) -> str:
        """The split that the file's name says, or else its folder's."""
        return split_in(self.table.path.stem)[0] or finder.split_of(self.table.path)


def list_tables(sheets: list[Sheet], finder: Finder, reading: Reading, *, alone: bool) -> Listing:
    """A table that the user gave ``alone`` takes no split from the names of files and folders."""
    found: dict[str, tuple[Example, Path, str]] = {}
    notes, hows, implied = [], [], {}
    for sheet in sheets:
        columns = choose_columns(sheet.table, sheet.path, reading)
        refuse_rival_paths(sheet.table, columns, finder, reading)
        named = "" if alone else sheet.split(finder)
        for image, example, where in _rows(sheet, columns, finder, reading):
            known, _, first = found.setdefault(example.id, (example, image, where))
            if plain(known.label) != plain(example.label):
                raise FeatherbenchError(
                    f'{where}: "{example.id}" is already on {first.rpartition(", ")[2]}, so it '
                    f"has several labels: {some([known.label, example.label])}. {_ONE_LABEL}."
                )
            if (known.split, plain(known.group)) != (example.split, plain(example.group)):
                raise FeatherbenchError(
                    f'{where}: "{example.id}" is already in {first}, with another split or '
                    "group. List each image once."
                )
            implied[image] = "" if alone else named or finder.split_of(image)
        hows.append(f'"{example_id(sheet.table.path, finder.root)}"')
        notes += sheet.notes + _column_notes(sheet.table, columns, reading)
    examples = {image: example for example, image, _ in found.values()}
    how = f"the table{'s' * (len(hows) > 1)} {', '.join(hows)}: {columns}"
    splits = set(implied.values())
    if sheets[1:]:
        splits -= {""}
    elif any(example.split for example in examples.values()):
        splits.clear()
    if len(splits) > 1 and splits <= set(_SPLITS):
        examples = {p: replace(e, split=e.split or implied[p]) for p, e in examples.items()}
        how += ", splits from the names of the tables or folders"
    if finder.searched:
        ids = (example_id(image, finder.root) for image in finder.images)
        notes = unlabelled_note([name for name in ids if name not in found]) + notes
    notes += _drop_placeholders(examples)
    for key in ("label", "group"):
        sets = spellings(
            (getattr(e, key) for e in examples.values()), letters_differ=key == "label"
        )
        usual = {name: each[0] for each in sets for name in each}
        for image, example in examples.items():
            if (name := getattr(example, key)) in usual:
                examples[image] = replace(example, **{key: usual[name]})
        if sets:
            shown = "; ".join(map(some, sets[:10])) + "; and more" * bool(sets[10:])
            notes.append(f"Spellings of one {key} count as the first of them: {shown}.")
    # Sorting the table in a spreadsheet must not change the store, and with it every run.
    items = sorted(((e, image) for image, e in examples.items()), key=lambda item: item[0].id)
    return Listing("table", items, notes=list(dict.fromkeys(notes)), how=how)


def _drop_placeholders(examples: dict[Path, Example]) -> list[str]:
    """Remove the images whose label only stands in for a withheld one, and say so."""
    notes: list[str] = []

    def drop(images: list[Path], why: str) -> None:
        ids = [examples.pop(image).id for image in images]
        notes.extend(f"{why} {note}" for note in unlabelled_note(ids))

    test = [image for image, e in examples.items() if e.split == "test"]
    tested = {plain(examples[image].label) for image in test}
    known = {plain(e.label) for e in examples.values() if e.split != "test"}
    if len(tested) == 1 < len(known) and (len(test) > 3 or tested == {"-1"} - known):
        label = examples[test[0]].label
        drop(test, f'Every test image is marked "{label}", which is taken as a placeholder.')
    labels = {plain(e.label) for e in examples.values()}
    others = labels - {"-1"}
    if "-1" not in labels or len(others) < 2:
        return notes
    if others == {"0", "1"} or not all(re.fullmatch(r"\d+|[^\W\d].*", each) for each in others):
        notes.append('"-1" is taken as a class. If it means no label, delete those rows.')
    else:
        withheld = [image for image, e in examples.items() if plain(e.label) == "-1"]
        drop(withheld, '"-1" is taken to mean no label. If it is a class, give it another name.')
    return notes


def _rows(
    sheet: Sheet, columns: Columns, finder: Finder, reading: Reading
) -> list[tuple[Path, Example, str]]:
    """Each labelled row's image and example, and where it stands."""
    table, blank, rows = sheet.table, [""] * len(sheet.table), []
    cells, labels = table.column(columns.path), labels_of(table, columns)
    given = splits_of(table, columns.split) if columns.split else blank
    groups = table.column(columns.group) if columns.group else blank
    splits, own = splits_among(set(given)), split_in(table.path.stem)[0]
    images = finder.find(table.path.parent, cells, [splits.get(each, own) for each in given])
    # An export lists images that nobody has labelled yet. In our own form, that is a slip.
    plain_table = [column_key(n) for n in (columns.path, *columns.labels)] == ["path", "label"]
    unlabelled, name = [], example_id(table.path, finder.root)
    for line, cell, label, split, group, fits in zip(
        table.lines, cells, labels, given, groups, images, strict=True
    ):
        where = f"{name}, line {line}"
        if not cell or (not label and plain_table and splits.get(split, "train") == "train"):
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
        example = Example(
            example_id(image, finder.root), portable(label[0]), splits.get(split, ""), group
        )
        rows.append((image, example, where))
    if not finder.searched:
        sheet.notes.extend(unlabelled_note(unlabelled))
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
    used = [columns.path, *columns.labels, columns.split, columns.group]
    taken = {table.position(title) for title in used if title}
    unused = [title for at, title in enumerate(table.header) if at not in taken]
    if columns.guessed and not columns.path.startswith("column "):
        notes.append(
            f'{name} has the columns {some(table.header, 20)}, and "{columns.labels[0]}" is taken '
            "as the label, since no other could be."
        )
    absent = [role for role in ("split", "group") if not getattr(columns, role)]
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
    if not columns.labels[1:] and (
        none := sorted(filter(is_missing, set(table.column(columns.labels[0])) - {""}))
    ):
        notes.append(
            f"{name}: {some(none)} is taken as a class. If it means no label, delete those rows."
        )
    return notes
