"""Labels, splits and groups from tables and lists."""

import csv
import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from featherbench.core.errors import FeatherbenchError, some, suggest
from featherbench.data.columns import (
    NAMES,
    Columns,
    choose_columns,
    joined_labels,
    labels_of,
    refuse_rival_paths,
    splits_of,
)
from featherbench.data.listing import (
    IMAGE_ENDING,
    UNLABELLED,
    Finder,
    Listing,
    Reading,
    as_typed,
    example_id,
    plain,
    portable,
    spellings,
    split_in,
    splits_among,
    unlabelled_note,
)
from featherbench.data.store import Example
from featherbench.tables.read import (
    WORKBOOKS,
    Table,
    Tell,
    column_key,
    find_header,
    is_missing,
    parse_table,
    read_lines,
)

MAX_ROWS = 2_000_000
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".lst", ".json", ".jsonl", ".ndjson", *WORKBOOKS)

_NAMES_AN_IMAGE = re.compile(rf"{IMAGE_ENDING}\b")
_IMAGE_THEN_LABEL = re.compile(rf'"?(.+?{IMAGE_ENDING})"?(?:\s+(.*))?')
_DELIMITED = re.compile(rf'{IMAGE_ENDING}"? *([,;\t|])|([,;\t|])[^,;\t|]*{IMAGE_ENDING}"?$')

_ONE_LABEL = (
    "featherbench trains classifiers that give an image one label, and not multi-label ones. "
    "Keep one label for each image"
)
_SPLITS = ("train", "val", "test")

CUB_SPLIT = "train_test_split.txt"


def check_length(path: Path) -> None:
    """Refuse a table with more than ``MAX_ROWS`` rows."""
    with path.open("rb") as lines:
        if next(islice(lines, MAX_ROWS + 1, None), None):
            raise FeatherbenchError(
                f"{path} is over the limit of {MAX_ROWS:,} rows. List a sample of the images."
            )


def read_label_file(path: Path, named: list[str], tell: Tell) -> Table:
    """Read a table, a list or JSON as a table of labels.

    ``named`` are columns that the user gave. With no header, they are "column 1" and so on.
    """
    lines = read_lines(path, tell)
    if re.match(r'\s*(\[\s*\{|\{\s*")', "".join(lines[:100])):
        return _from_json(path, lines)
    if find_header(lines, ["path", "label"])[0] == 2:
        return parse_table(path, lines, ["path", "label"], tell)
    # A header comes before the first image, and a row's words must not be taken for one.
    first = next((at for at, line in enumerate(lines[:100]) if _NAMES_AN_IMAGE.search(line)), None)
    known = [*named, *(name for names in NAMES.values() for name in names)]
    matched, _, _, header = find_header(lines[:first], known)
    titles = [title for title in header if title]
    if titles[1:] and (matched or first is None or not lines[first - 1].startswith("#")):
        return parse_table(path, lines, titles, tell)
    if first is not None and (found := _DELIMITED.search(lines[first].strip())):
        delimiter = found[1] or found[2]
        width = len(next(csv.reader([lines[first]], delimiter=delimiter)))
        titles = [f"column {at + 1}" for at in range(width)]
        table = parse_table(path, [delimiter.join(titles), *lines[first:]], titles, tell)
        return replace(table, lines=[line + first - 1 for line in table.lines])
    return _from_list(path, lines)


def _from_list(path: Path, lines: list[str]) -> Table:
    """Parse a list with an image on each line, and perhaps a label after a space."""
    rows = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            first, *rest = line.split(maxsplit=1)
            found = _IMAGE_THEN_LABEL.fullmatch(line)
            if found and first.isdecimal() and not found[2]:  # A number, and then a path.
                found = None
            rows[number] = list(found.groups("")) if found else [first, "".join(rest)]
    titled = rows and column_key(rows[min(rows)][0]) in NAMES["path"]
    header = " ".join(rows.pop(min(rows))).split() if titled else []
    if not rows:
        raise FeatherbenchError(f"{path} has no rows. It needs an image and a label on each.")
    # What follows the image is one label, such as "wild rose", unless it is clearly columns.
    cells = [[image, *rest.split()] for image, rest in rows.values()]
    numbers = all(cell.lstrip("-").isdecimal() for row in cells for cell in row[1:])
    if len(set(map(len, cells))) > 1 or not (numbers or len(header) == len(cells[0])):
        cells = list(rows.values())
    header += [f"column {at + 1}" for at in range(len(header), len(cells[0]))]
    return Table(path, header[: len(cells[0])], cells, list(rows), " ")


def _from_json(path: Path, lines: list[str]) -> Table:
    """Parse JSON as a table.

    It may be a list of objects, an object on each line, Label Studio's tasks, or ``{file: label}``.
    """
    try:
        each_line = all(re.fullmatch(r"(\{.*\})?", line.strip()) for line in lines)
        texts = filter(str.strip, lines) if each_line else ["".join(lines)]
        content: Any = [json.loads(text) for text in texts]
        if len(content) == 1 and isinstance(content[0], list):
            content = content[0]
        elif len(content) == 1 and not any(column_key(k) in NAMES["path"] for k in content[0]):
            content = [{"image": image, "label": label} for image, label in content[0].items()]
        rows = list(map(_flat, content))
    except (ValueError, AttributeError, LookupError, TypeError, RecursionError) as error:
        raise FeatherbenchError(
            f"{path} is not JSON with an object for each image ({error}). Export it again, as CSV."
        ) from None
    header = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[_text(row.get(key)) for key in header] for row in rows]
    return Table(path, header, cells, list(range(1, len(rows) + 1)), ",")


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """Flatten a Label Studio task to its data and all annotators' choices for each question."""
    if not isinstance(row.get("data"), dict):
        return row
    chosen: dict[str, list[str]] = {}
    for annotation in row.get("annotations") or row.get("completions") or ():
        for result in () if annotation.get("was_cancelled") else annotation["result"]:
            if choices := result["value"].get("choices"):
                chosen.setdefault(result.get("from_name", "choice"), []).extend(choices)
    return row["data"] | chosen


def _text(value: object) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)


@dataclass(frozen=True)
class Sheet:
    """A table whose column ``path`` names images, with the notes from reading its file."""

    table: Table
    path: str
    notes: list[str]

    def split(self, finder: Finder) -> str:
        """Return the split that the file's name gives, or else that its folder's name does."""
        return split_in(self.table.path.stem)[0] or finder.split_of(self.table.path)


def list_tables(sheets: list[Sheet], finder: Finder, reading: Reading, *, alone: bool) -> Listing:
    """List the labelled images of one table or several.

    A table that the user gave ``alone`` takes no split from the names of files and folders.
    """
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
    how = f"the table{'s' if hows[1:] else ''} {', '.join(hows)}: {columns}"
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
            shown = "; ".join(map(some, sets[:10])) + ("; and more" if sets[10:] else "")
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
    """Return each labelled row's image and example, and where it stands."""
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


def with_split_lists(listing: Listing, sheets: list[Sheet], finder: Finder) -> Listing | None:
    """Add to the listing the splits of lists such as ``train.txt``, if they are unambiguous."""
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
    """Return each row's split.

    CUB-200 numbers its images in one file, and marks training in another.
    """
    table = sheet.table
    if table.path.name == "images.txt":
        with suppress(FeatherbenchError):
            text = "".join(read_lines(table.path.with_name(CUB_SPLIT)))
            marks = dict(re.findall(r"(\d+)[ \t]+([01])\b", text))
            return [{"1": "train", "0": "test"}.get(marks.get(r[0], ""), "") for r in table.rows]
    split = split_in(table.path.stem)[0]
    return [split if split in ("train", "val", "test") else ""] * len(table)


def split_file_above(folder: Path) -> list[str]:
    """Give a note if CUB-200's file of splits lies just above the folder."""
    if folder.name != "images" or not folder.with_name(CUB_SPLIT).is_file():
        return []
    return [
        f"{CUB_SPLIT} lies one folder up, and is not read. To keep its split, give that folder."
    ]
