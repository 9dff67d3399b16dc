"""Opening a folder for labelling, with whatever labels it has already."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from posixpath import basename, dirname

from featherbench.core.errors import FeatherbenchError, note, refusing, some
from featherbench.data.columns import NoLabelsError
from featherbench.data.images import find_images
from featherbench.data.listing import (
    AS_FOUND,
    NO_COLUMN,
    TIDY,
    Listing,
    Reading,
    as_typed,
    example_id,
    most,
    sample,
)
from featherbench.data.sources import list_source
from featherbench.inference.bundle import open_bundle
from featherbench.inference.predict import Predictor
from featherbench.labelling.album import PhotoReader, lottery
from featherbench.labelling.intake import Intake
from featherbench.labelling.labeller import Labeller
from featherbench.labelling.table import COLUMNS, GROUP, LabelTable, Row, Rows, has_splits
from featherbench.tables.read import find_header, read_lines
from featherbench.teacher.label_issues import features_here

MOST_PHOTOS = 50_000

# How cameras and people name folders of photos that they have not sorted.
_UNSORTED = re.compile(
    r"(?:19|20)\d\d(?:(?:[\W_]?\d\d){1,2}(?:\D.*)?|\D.*|)|.*\d\d(?:[-_.]\d\d){2}.*|\d{3}[a-z_]{5}"
    r"|(?:day|week|cam|camera|session|trip|visit|site|run|shoot|card|upload|video|clip)[\W_]*\d+"
    r"|(?:new|inbox|incoming|todo|more)(?:[\W_]?(?:photos|images|folder))?",
    re.IGNORECASE,
)
_NOT_NEW = re.compile(r"old|used|worn|damaged", re.IGNORECASE)


def open_labeller(
    photos: Path,
    out: Path,
    *,
    reading: Reading = AS_FOUND,
    bundle: Path | None = None,
    to_show: bool = False,
    seed: int = 0,
) -> Labeller:
    """Check the arguments, and make the table if there is none. No photo is read yet.

    Photos that are ``to_show`` must lie in the folder, and not only have a link there.
    """
    if not photos.is_dir() or not (found := find_images(photos)):
        cause = "holds no images" if photos.is_dir() else "is not a folder"
        raise FeatherbenchError(
            f"{photos} {cause if photos.exists() else 'does not exist'}. Give a folder of photos."
        )
    table = LabelTable(out)
    predictor = Predictor(open_bundle(bundle)) if bundle else None
    features = features_here()
    start = _seen_from(table.folder, photos)
    rows = _starting_rows(table, photos, start, reading)

    offered, left_out, real = {}, {}, photos.resolve()
    for file in found:
        path = example_id(start / file.relative_to(photos), table.folder)
        if to_show and not file.resolve().is_relative_to(real):
            left_out[path] = "it is a link to a file outside the folder, which the page never shows"
        elif not _reads_back(path, file, table.folder):
            left_out[path] = "a table cannot hold its name; rename it"
        else:
            offered[path] = file
    if not offered:
        raise FeatherbenchError(f"No photo can be labelled: {some(left_out.values(), 1)}.")
    if reading.labels != NO_COLUMN:
        with table.editing() as rows:
            filed = _take_in_filed(rows, offered, table.folder)
        if filed:
            table.tell(f"Photos that are new to a class folder now have its label: {filed:,}.")
    if len(unlisted := offered.keys() - rows.keys()) > MOST_PHOTOS:
        note(f"Of {len(unlisted):,} photos with no label, a random {MOST_PHOTOS:,} are used.")
        for path in sorted(unlisted, key=lambda p: lottery(seed, "order", p))[MOST_PHOTOS:]:
            del offered[path]
    # Labelled photos from an earlier folder still teach.
    elsewhere = {p: as_typed(table.folder, p) for p, row in rows.items() if row.is_labelled}
    reader = PhotoReader(elsewhere | offered, set(elsewhere), features, seed)
    reader.unreadable |= left_out
    return Labeller(table, Intake(reader, predictor), offered)


def _take_in_filed(rows: Rows, paths: Iterable[str], folder: Path) -> int:
    """Label the new photos in folders whose rows bear their names out, and count them.

    They may have been picked, so they train. One that was moved from another keeps its split.
    """
    agree = defaultdict(list)
    for path, row in rows.items():
        if row.label:
            agree[dirname(path)].append(row.label == basename(dirname(path)))
    homes = {folder for folder, findings in agree.items() if most(findings)}
    new = [p for p in paths if p not in rows and dirname(p) in homes] if len(homes) > 1 else []
    names, gone = Counter(map(basename, new)), defaultdict(list)
    for path in rows:
        if names[basename(path)] == 1 and not as_typed(folder, path).exists():
            gone[basename(path)].append(path)
    fresh = Row(split="train" if has_splits(rows) else "")
    for path in new:
        row = rows.pop(earlier[0]) if len(earlier := gone[basename(path)]) == 1 else fresh
        rows[path] = replace(row, label=basename(dirname(path)))
    return len(new)


def _seen_from(folder: Path, photos: Path) -> Path:
    """Return the photos' folder as the table names it: as typed, unless a link gets in the way."""
    with refusing("no path leads from the table to the photos", "Put it on the same drive."):
        typed = folder / os.path.relpath(photos, folder)
    if typed.resolve() == photos.resolve():
        return typed
    return folder / os.path.relpath(photos.resolve(), folder.resolve())


def _reads_back(path: str, file: Path, folder: Path) -> bool:
    if path.isascii() and path.isprintable() and path == path.strip() and "\\" not in path:
        return True
    typed = as_typed(folder, path.strip())
    return not re.search(r"[\r\n\ufffd]", path) and typed.resolve() == file.resolve()


def _starting_rows(table: LabelTable, photos: Path, start: Path, reading: Reading) -> Rows:
    """Read the table. One in another form is rewritten, and a new one starts from the folder."""
    if table.file.is_file() and table.file.read_bytes().strip():
        if not _is_ours(table, photos):
            listing = list_source(table.file, reading)
            table.start_from(_rows_from(listing, table, photos, start))
        return table.read()
    listing = _labels_in(photos, reading)
    with table.editing() as rows:
        rows |= _rows_from(listing, table, photos, start)
    if rows:
        classes = sorted({row.label for row in rows.values()})
        table.tell(
            f"{len(rows):,} labels are taken from {listing.how}: {some(classes)}. If those are no "
            f"classes, delete {table.file.name} and start again with `--labels {NO_COLUMN}`."
        )
    return table.read()


def _is_ours(table: LabelTable, photos: Path) -> bool:
    """Say whether the table has our columns, and paths that start from its folder."""
    if find_header(read_lines(table.file), COLUMNS[:2])[0] < 2:
        return False
    paths = sample(list(LabelTable(table.file).read()), 50)
    if not paths or any(as_typed(table.folder, path).is_file() for path in paths):
        return True
    # Looking further afield could give these labels to another camera's IMG_0001.
    if not any(as_typed(photos, path).is_file() for path in paths):
        raise FeatherbenchError(
            f'The photos that {table.file} lists are not there, such as "{paths[0]}". Its paths '
            "start from its own folder. Move it or them back, or give another --out."
        )
    return False


def _labels_in(photos: Path, reading: Reading) -> Listing:
    nothing = Listing("no labels", [])
    if reading.labels == NO_COLUMN:
        return nothing
    try:
        # A folder that is in doubt as a class, such as "unsorted", holds photos to label.
        listing = list_source(photos, replace(reading, labels=reading.labels or TIDY))
    except NoLabelsError:
        return nothing
    if listing.kind != "class folders" or reading.labels:
        return listing
    classes = {example.label for example, _ in listing.items}
    unsorted = set(filter(_UNSORTED.fullmatch, classes))
    if any(map(_NOT_NEW.fullmatch, classes)):
        unsorted = {name for name in unsorted if name.lower() != "new"}
    if unsorted and len(classes) > 1:
        note(
            f"Folders that are not named like classes give no labels: {some(sorted(unsorted), 3)}. "
            "If they are classes, start a new table with `--labels folders`."
        )
    items = [item for item in listing.items if item[0].label not in unsorted]
    return replace(listing, items=items) if len(classes - unsorted) > 1 else nothing


def _rows_from(listing: Listing, table: LabelTable, photos: Path, start: Path) -> Rows:
    real, rows = photos.resolve(), {}
    has_groups = listing.kind == "table" and any(example.group for example, _ in listing.items)
    for example, file in listing.items:
        if isinstance(file, Path):
            place = start / file.relative_to(real) if file.is_relative_to(real) else file
            others = {GROUP: example.group} if has_groups else {}
            rows[example_id(place, table.folder)] = Row(example.label, example.split, others)
    return rows
