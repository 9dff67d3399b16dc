"""A table of ``path,label``, with optional ``split`` and ``group``."""

import unicodedata
from itertools import islice
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, suggest
from featherbench.data.listing import SPLIT_NAMES, Listing, example_id, portable
from featherbench.data.store import Example
from featherbench.tables.read import read_table

MAX_ROWS = 2_000_000
_COLUMNS = ("path", "label", "split", "group")


def list_table(path: Path) -> Listing:
    """Read the table. A relative path in it starts from the table's own folder."""
    with path.open("rb") as lines:
        if next(islice(lines, MAX_ROWS + 1, None), None):
            raise FeatherbenchError(
                f"{path} is over the limit of {MAX_ROWS:,} rows. Lineup a sample of the images."
            )
    table = read_table(path, required=["path", "label"])
    columns = [table.column(name) if table.has(name) else [""] * len(table) for name in _COLUMNS]
    items = []
    first_line: dict[str, int] = {}
    for line, file, label, split, group in zip(table.lines, *columns, strict=True):
        where = f"{path}, line {line}"
        if not file or not label:
            raise FeatherbenchError(
                f"{where}: the {'label' if file else 'path'} is empty. "
                "Fill it in, or delete the row."
            )
        if split and split.lower() not in SPLIT_NAMES:
            raise FeatherbenchError(
                f'{where}: no split "{split}".{suggest(split, SPLIT_NAMES)} Use train, val or test.'
            )
        image = _locate(path.parent, file)
        name = example_id(image, path.parent)
        if name in first_line:
            raise FeatherbenchError(
                f'{where}: "{file}" is already on line {first_line[name]}. '
                "List each image once, with one label."
            )
        first_line[name] = line
        split = SPLIT_NAMES.get(split.lower(), "")
        items.append((Example(name, portable(label), split, portable(group)), image))
    # Sorting the table in a spreadsheet must not change the store, and with it every run.
    items.sort(key=lambda item: item[0].id)
    return Listing("table", items, notes=table.misnamed(_COLUMNS))


def _locate(folder: Path, text: str) -> Path:
    """Find a file whose path may have been typed on Windows, or whose accents macOS split."""
    slashed = text.replace("\\", "/")
    spellings = [text, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)]
    return folder / next((name for name in spellings if (folder / name).exists()), slashed)
