"""Which of a table's columns hold the image, the label, the split and the group."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from featherbench.core.errors import FeatherbenchError, some
from featherbench.data.listing import (
    IMAGE_ENDING,
    NO_COLUMN,
    Finder,
    Reading,
    example_id,
    plain,
    split_in,
    splits_among,
    words,
)
from featherbench.tables.read import Table, column_key, is_missing

# As `column_key` leaves them, the likeliest first.
NAMES = {
    role: names.split()
    for role, names in {
        "path": "path filepath filepaths imagepath imgpath filename filenames file fname image "
        "images img imagename imagefile imgname imageid imgid imageurl url photo idcode id name",
        "label": "label labels class classes classname labelname category categoryname choice "
        "choices target tag tags classid classindex labelid categoryid",
        "split": "split set subset dataset partition usage phase",
        "group": "group",
    }.items()
}
_YES_OR_NO = dict.fromkeys(["1", "true", "yes"], True) | dict.fromkeys(
    ["0", "false", "no", ""], False
)
_BOOKKEEPING = re.compile(
    r"annotat(?:ionid|or)|(?:created|updated)at|leadtime|width|height|index|unnamed:\d+"
    r"|[xy](?:min|max|[12])|bbox.*|(?:patient|video|clip|burst)(?:id)?|(?:lesion|case|study)id"
)
_NO_RIVAL = re.compile(r"|unnamed:\d+|.*(?:mask|segmentation|thumb).*")
_SAMPLE = 50

_NUMBERED = r"(?:s|id|uid|no|nr|nbr|num|number|name|code|key|index|idx)?"
# Photos that share one of these show the same thing, so a split must not divide them.
_SUBJECT = re.compile(
    r"(?:source)?(?:group|patient|pat|pt|subject|subj|participant|person|individual|case|lesion|specimen|slide"
    rf"|video|clip|burst|sequence|seq|session|recording|study|series|exam){_NUMBERED}"
    r"|pid|sid|mrn|(?:animal|plant|tree|leaf|object|item|part|product|sample|user|observation)id"
)
# These are groups only where there are many: three cameras cannot fill three splits.
_SETTING = re.compile(
    r"(?:batch|lot|site|field|farm|plot|location|camera|scene|tray|plate|well|wafer|board|panel"
    rf"|module|animal|plant|tree|sample|visit|event|track|serial|owner|donor){_NUMBERED}"
)
_NO_GROUP = re.compile(r"annotat|label|class|categor|species|breed|taxon|licen[cs]e|review")
_LEAST_SETTINGS = 10


class NoLabelsError(FeatherbenchError):
    """An error for photos with no labels, or a table with no column that could hold them."""


class UnlabelledError(NoLabelsError):
    """An error that points to ``featherbench label``."""


@dataclass(frozen=True)
class Columns:
    """The columns of a table that have each role.

    Several ``labels`` are one-hot. ``guessed`` says that no name or key marked them.
    """

    path: str
    labels: list[str]
    split: str | None
    group: str | None
    guessed: bool = False

    @property
    def used(self) -> list[str]:
        return [title for title in (self.path, *self.labels, self.split, self.group) if title]

    def __str__(self) -> str:
        label = f"label {some(self.labels)}"
        if self.labels[1:]:
            label = f"a 0/1 column for each of {some(self.labels, 3)}"
        roles = {"split": self.split, "group": self.group}
        return ", ".join(
            [f'image "{self.path}"', label, *(f'{r} "{n}"' for r, n in roles.items() if n)]
        )


def path_column(table: Table, finder: Finder, reading: Reading) -> str | None:
    """Find the column whose cells name images.

    A number such as ``id`` does so only as a last resort.
    """
    if "path" in reading.columns:
        return table.header[table.position(reading.columns["path"])]
    return next(_naming_images(table, finder), None)


def _naming_images(table: Table, finder: Finder) -> Iterator[str]:
    named = _named(table, "path")
    titles = list(dict.fromkeys([*named, *table.header]))
    files = [t for t in titles if re.search(IMAGE_ENDING, table.column(t)[0])]
    for title in ([t for t in named[:1] if column_key(t) == "path"] + files) or titles:
        cells = list(filter(None, table.column(title)))
        cells = cells[:: len(cells) // _SAMPLE + 1]
        found = finder.find(table.path.parent, cells, [""] * len(cells))
        distinct = title in named or 2 * len(set(cells)) > len(cells)
        if distinct and 2 * sum(map(bool, found)) > len(cells):
            yield title


def refuse_rival_paths(table: Table, columns: Columns, finder: Finder, reading: Reading) -> None:
    """Ask which column to use, if two of them name different images.

    A row counter names numbered images as well as their own numbers do, but wrongly.
    """
    if "path" in reading.columns or column_key(columns.path) == "path":
        return
    ours = table.column(columns.path)
    for title in _naming_images(table, finder):
        theirs = table.column(title)
        repeats = len(set(theirs)) < 0.9 * len(set(ours))  # An age or a patient, say.
        if title in columns.used or repeats or _NO_RIVAL.fullmatch(column_key(title)):
            continue
        unlike = [(a, b) for a, b in zip(ours, theirs, strict=True) if a != b]
        for cells in unlike[:: len(unlike) // _SAMPLE + 1]:
            a, b = (finder.find(table.path.parent, [cell], [""])[0] for cell in cells)
            if a and b and not set(a) & set(b):
                raise FeatherbenchError(
                    f"{table.path.name} has two columns that name images, and they disagree. "
                    "Choose one:"
                    + "".join(
                        f'\n  "{name}", by which one row is "{example_id(fits[0], finder.root)}": '
                        + reading.option("path", name)
                        for name, fits in ((columns.path, a), (title, b))
                    )
                )


def choose_columns(table: Table, path: str, reading: Reading) -> Columns:
    """Choose the column for each role: as ``reading`` names it, or else as the table suggests."""
    split = split_column(table, path, reading)
    given = None if reading.declines("group") else reading.columns.get("group")
    group = given or next(iter(_named(table, "group")), None)
    taken = [table.position(title) for title in (path, split, group) if title]
    if label := reading.columns.get("label"):
        titles = [label] if table.has(label) else [part.strip() for part in label.split(",")]
        labels, guessed = [table.header[table.position(t)] for t in titles], False
    else:
        free = [title for at, title in enumerate(table.header) if at not in taken]
        labels, guessed = _label_columns(table, free, reading)
    classes = list(zip(*map(table.column, labels), strict=True))
    group = group_column(table, [path, *labels], classes, reading)
    return Columns(path, labels, None if reading.declines("split") else split, group, guessed)


def split_column(table: Table, path: str, reading: Reading) -> str | None:
    """Find the column of splits. Under another name than theirs, its cells must leave no doubt."""
    if "split" in reading.columns and not reading.declines("split"):
        return reading.columns["split"]
    labels = [*_named(table, "label")[:1], reading.columns.get("label")]
    others = [title for title in table.header if title != path]
    named = [title for title in _named(table, "split") if title != path]
    for title in dict.fromkeys([*named, *others]):
        cells = ["" if is_missing(cell) else cell for cell in table.column(title)]
        values = set(cells) - {""}
        splits = set(splits_among(values).values()) if _holds_splits(values) else set()
        if title in labels:
            continue
        if column_key(title) == "split" or (splits and (title in named or {"train"} < splits)):
            return title
        # "valid" beside blanks is a mark of quality, and "test" may mark trial shots.
        marks_a_few = 2 * cells.count("") > len(cells) and set(map(plain, values)) != {"valid"}
        if splits and splits <= {"val", "test"} and marks_a_few and not reading.declines("split"):
            raise FeatherbenchError(
                f'{table.path.name}: "{title}" is {some(sorted(values))} or blank, which could be '
                f"a split. Choose one:\n  those rows are held out: {reading.option('split', title)}"
                f"\n  it is no split: {reading.option('split', NO_COLUMN)}"
            )
    return _split_flag(table, others, reading)


def group_column(
    table: Table, taken: list[str], classes: Sequence[object], reading: Reading
) -> str | None:
    """Find the column whose rows belong together. ``classes`` has each row's class.

    Of a patient and a lesion it takes the patient, who has all the lesion's photos and more.
    """
    if "group" in reading.columns:
        return None if reading.declines("group") else reading.columns["group"]
    if named := [title for title in _named(table, "group") if title not in taken]:
        return named[0]
    found = []
    for title in table.header:
        subject = names_a_subject(title)
        if title in taken or not (subject or _names_a_setting(title)):
            continue
        rows = [r for r in zip(table.column(title), classes, strict=True) if not is_missing(r[0])]
        sizes = Counter(value for value, _ in rows)
        # One value for each class is another name for the class.
        if len(sizes) in (len(rows), 1) or len(set(rows)) == len({label for _, label in rows}):
            continue
        spread = len(sizes) >= _LEAST_SETTINGS and 4 * max(sizes.values()) <= len(table)
        if spread or (subject and len(sizes) > 2):
            found.append((not subject, len(sizes) - len(rows), title))
    return min(found)[2] if found else None


def names_a_subject(title: str) -> bool:
    """Say whether a column is named for a patient, a video or the like."""
    return _SUBJECT.fullmatch("".join(words(column_key(title)))) is not None


def _names_a_setting(title: str) -> bool:
    """Say whether a column is named for a batch, a place, or the id of something but the class."""
    key, parts = "".join(words(column_key(title))), words(title)
    is_id = len(parts) > 1 and parts[-1] in ("id", "uid") and not _NO_GROUP.match(key)
    return is_id or _SETTING.fullmatch(key) is not None


def _named(table: Table, role: str) -> list[str]:
    return [table.header[table.position(name)] for name in NAMES[role] if table.has(name)]


def _holds_splits(values: set[str]) -> bool:
    return 0 < len(values) < 10 and len(splits_among(values)) == len(values)


def _split_flag(table: Table, titles: list[str], reading: Reading) -> str | None:
    """Find a column such as fastai's ``is_valid``, unless it may be a label or a quality mark."""
    flags = [t for t in titles if split_in(t)[0] and split_in(t)[1] == "is"]
    if len(flags) != 1 or flags[0] in reading.columns.get("label", ""):
        return None
    rest = [title for title in titles if title not in flags]
    labelled = "label" in reading.columns or _named(table, "label")
    if not labelled and all(_is_flag(table.column(title)) for title in rest):
        return None
    splits = splits_of(table, flags[0])
    return flags[0] if len(splits) / 2 <= splits.count("train") < len(splits) else None


def _is_flag(cells: list[str]) -> bool:
    return all(_mark(cell) is not None for cell in set(cells))


def _mark(cell: str) -> bool | None:
    """Parse yes or no, also as a spreadsheet or NumPy writes it, such as ``1.000E+00``."""
    return _YES_OR_NO.get(re.sub(r"(?<=^[01])(?:[.,]0*)?(?:e[+-]?0+)?$", "", plain(cell)))


def splits_of(table: Table, title: str) -> list[str]:
    """Read a column of splits. A yes or no under a title such as ``is_valid`` is one too."""
    cells, yes = table.column(title), split_in(title)[0]
    if not (yes and _is_flag(cells)):
        return cells
    no = "test" if yes == "train" else "train"
    splits = {cell: yes if _mark(cell) else no for cell in set(cells)}
    return [splits[cell] for cell in cells]


def _label_columns(table: Table, free: list[str], reading: Reading) -> tuple[list[str], bool]:
    named = [title for title in _named(table, "label") if title in free]
    if named and column_key(named[0]) == "label":
        return named[:1], False
    cells = {title: table.column(title) for title in free if any(table.column(title))}
    values = {title: set(map(plain, set(column))) for title, column in cells.items()}
    flags = [title for title in cells if _is_flag(cells[title])]
    # Classes repeat, and are not measurements.
    possible = named or [
        title
        for title in cells
        if not _BOOKKEEPING.fullmatch(column_key(title))
        if len(values[title]) <= max(2, 0.8 * len(table))
        if title in flags or not any(re.fullmatch(r"-?\d*\.\d+", v) for v in values[title])
    ]
    if flags[1:] and set(possible) <= set(flags) and not named:
        return flags, False
    if not possible:
        raise NoLabelsError(
            f"{table.path.name} has no column of labels among {some(table.header, 20)}. Add one "
            f"named label, or name it with {reading.option('label', 'COLUMN')}."
        )
    # A class's number and its name say the same, and the name is the more useful.
    rows = set(zip(*map(table.column, possible), strict=True))
    sets = {frozenset(table.column(title)) for title in possible}
    if len(sets) == len(possible) and all(len(each) == len(rows) for each in sets):
        return [min(possible, key=lambda t: plain(table.column(t)[0]).isdecimal())], not named
    options = {}
    for title in possible[:12]:
        labels = set(table.column(title))
        what = f'"{title}", with {some(sorted(labels), 3)}'
        if joined := joined_labels(labels, title):
            what += f", though {some(joined, 1)} may be several labels, and an image can have one"
        options[what] = title
    if flags[1:]:
        options[f"a 0/1 column for each of {some(flags, 3)}"] = ",".join(flags)
    raise FeatherbenchError(
        f"{table.path.name} has the columns {some(table.header, 20)}, and more than one could be "
        "the label. Choose one:"
        + "".join(f"\n  {what}: {reading.option('label', v)}" for what, v in options.items())
    )


def labels_of(table: Table, columns: Columns) -> list[list[str]]:
    """Return each row's labels: none, one or several."""
    if not columns.labels[1:]:
        cells = table.column(columns.labels[0])
        listed = {cell: _listed(cell) for cell in set(cells)}
        return [listed[cell] for cell in cells]
    rows: list[list[str]] = [[] for _ in table.rows]
    for title in columns.labels:
        cells = table.column(title)
        marks = {cell: _mark(cell) for cell in set(cells)}
        for line, row, cell in zip(table.lines, rows, cells, strict=True):
            if marks[cell] is None:
                raise FeatherbenchError(
                    f'{table.path.name}, line {line}: "{title}" is "{cell}", and not 0 or 1.'
                )
            # Roboflow has a column for the images that have no class.
            if marks[cell] and not plain(title).startswith("unlabel"):
                row.append(title)
    return rows


def _listed(cell: str) -> list[str]:
    """Return the labels in a cell.

    A cell may be a list, as Label Studio or a data frame writes it.
    """
    if cell[:1] in ("[", "{"):
        with suppress(ValueError, SyntaxError, KeyError, TypeError, RecursionError, MemoryError):
            value = ast.literal_eval(cell)
            return list(dict.fromkeys(map(str, value["choices"] if cell[0] == "{" else value)))
    return [cell] if cell else []


def joined_labels(labels: set[str], title: str) -> list[str]:
    """Find labels that look like several in one cell, such as ``cat|dog`` beside ``cat``."""
    plural = column_key(title) in ("labels", "tags", "classes", "choices")
    for gap in ("|", ";", ",", " "):
        parts = {label: {p.strip() for p in label.split(gap)} - {""} for label in labels}
        uses = Counter(part for each in parts.values() for part in each)
        # With spaces or commas, "red rose" and "red tulip" are just two names.
        marked = gap in "|;" or (plural and any(uses[label] > 2 for label in labels))
        joined = [
            label
            for label, each in parts.items()
            if len(each) > 1 and (each <= labels or (marked and any(uses[p] > 1 for p in each)))
        ]
        if joined:
            return sorted(joined)
    return []
