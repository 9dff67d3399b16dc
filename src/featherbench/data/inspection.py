"""What a dataset holds and what is wrong with it, found as ``prepare`` and ``split`` would."""

from dataclasses import dataclass, replace
from pathlib import Path

from featherbench.core.config import SplitConfig
from featherbench.core.errors import FeatherbenchError
from featherbench.core.shape import InputShape, Levels
from featherbench.data.checks import (
    class_counts,
    copy_notes,
    differing,
    find_notes,
    find_problems,
    grouped,
    imbalance,
)
from featherbench.data.levels import level_notes
from featherbench.data.listing import AS_FOUND, Listing, Reading
from featherbench.data.scan import Scan
from featherbench.data.sources import open_source
from featherbench.data.split import draw_splits
from featherbench.data.store import SPLITS
from featherbench.data.suited import suited_settings

_THUMBNAIL = InputShape(8, 8)  # The pixels are thrown away.


@dataclass(frozen=True)
class Inspection:
    """The JSON of ``featherbench inspect``. Counts are of readable images, named by their ids."""

    kind: str
    reading: str
    images: int
    classes: dict[str, int]
    splits: dict[str, dict[str, int]]
    groups: int
    sizes: dict[str, int]
    imbalance: float | None
    unreadable: list[str]
    reasons: dict[str, str]
    duplicates: list[list[str]]
    near_duplicates: list[list[str]]
    conflicts: list[list[str]]
    problems: list[str]
    notes: list[str]


def inspect_source(path: Path, reading: Reading = AS_FOUND) -> Inspection:
    """Decode every image of a source, and gather its counts, copies and problems."""
    with open_source(path, reading=reading) as listing:
        scan = _scan(listing)
        if levels := scan.levels:
            scan = _scan(listing, levels)
        suited = suited_settings(listing)
    examples, duplicates = scan.examples, scan.duplicates
    near, cut = scan.related(listing.copies)
    in_near = {name for ids in near for name in ids}
    problems = find_problems(examples, listing.to_label)
    try:
        disputed = differing(examples, duplicates, "label")
        copies = duplicates + near
        draw_splits(grouped(examples, copies), copies, SplitConfig(), disputed=disputed)
    except FeatherbenchError as error:
        problems.append(str(error))
    if scan.unreadable:
        problems.append(
            f"{len(scan.unreadable):,} of the images cannot be read. Repair or remove them, or "
            "set the dataset's skip_unreadable to true in params.yaml."
        )
    counts = class_counts(examples)
    given = {split: class_counts(e for e in examples if e.split == split) for split in SPLITS}
    named = [*listing.classes, *(example.label for example, _ in listing.items)]
    return Inspection(
        kind=listing.kind,
        reading=listing.summary,
        images=len(examples),
        classes=counts,
        splits={split: classes for split, classes in given.items() if classes},
        groups=len({example.group for example in examples} - {""}),
        sizes={f"{width}x{height}": n for (width, height), n in scan.sizes.most_common()},
        imbalance=imbalance(counts),
        unreadable=list(scan.unreadable),
        reasons=scan.unreadable,
        duplicates=duplicates,
        near_duplicates=near + [ids for ids in duplicates if ids[0] not in in_near],
        conflicts=differing(examples, duplicates, "label"),
        problems=problems,
        notes=[
            *listing.notes,
            *find_notes(examples, named, duplicates),
            *(each.text for each in suited),
            *copy_notes(examples, near, cut),
            *level_notes(levels),
            *scan.warnings(levels=levels),
        ],
    )


def _scan(listing: Listing, levels: Levels | None = None) -> Scan:
    scan = Scan(seeks_copies=True)
    for _ in scan.read(listing, replace(_THUMBNAIL, levels=levels)):
        pass
    return scan
