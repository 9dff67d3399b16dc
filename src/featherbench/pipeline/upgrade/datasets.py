"""Stores and splits of earlier releases in today's form, and whether their data was right.

The first release, and a study with ``data_rules: 1``, read fewer layouts, sought no near-copies
and kept no ledger. Such a store has no hashes. The first release also misread some TIFFs.
Both releases ignored colour profiles, found no levels, and knew fewer kinds of related photo.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from featherbench.core.config import DatasetConfig, SplitConfig
from featherbench.core.errors import some
from featherbench.core.layout import Layout
from featherbench.core.shape import ImageSize, InputShape
from featherbench.data.checks import copy_notes, grouped, linked_rows
from featherbench.data.inputs import fingerprint_source
from featherbench.data.listing import Listing, Reading
from featherbench.data.prepare import build_store
from featherbench.data.scan import Scan, levels_of
from featherbench.data.sources import open_source
from featherbench.data.split import Ledger
from featherbench.data.store import (
    HASHES_FILE,
    IMAGES_FILE,
    Example,
    Store,
    open_store,
    read_hashes,
    write_index,
)
from featherbench.pipeline.upgrade.outputs import link


@dataclass(frozen=True)
class ConvertedStore:
    """An old store after its conversion. ``finding`` is for the user."""

    folder: Path
    finding: str | None = None


def convert_store(
    old_folder: Path, work: Path, size: ImageSize, dataset: DatasetConfig, layout: Layout
) -> ConvertedStore:
    """Write a store in today's form under ``work``, with the same images in the same order.

    It is set against its photos, if they are here. If they read otherwise today, it is left with a
    fingerprint that is not theirs, which makes ``prepare`` stale.
    """
    old, folder = open_store(old_folder), work / "converted"
    link(old_folder / IMAGES_FILE, folder / IMAGES_FILE)
    hashes = dict(enumerate(read_hashes(old_folder) if (old_folder / HASHES_FILE).exists() else ()))
    if hashes and not dataset.path:
        write_index(folder, old.info, old.examples, hashes.values())
        return ConvertedStore(folder)
    if not (dataset.path and layout.has_source(dataset.path)):
        _write_from_pixels(old, folder, hashes, old.info.copies)
        unchecked = (
            f"{dataset.path} is not here, so the stored dataset is taken to have been read rightly."
        )
        return ConvertedStore(folder, unchecked if dataset.path else None)

    fresh = _prepare_again(old, work / "fresh", size, dataset, layout)
    rows = _matching_rows(old, fresh)
    fault = _difference(old, fresh, rows)
    if not fault and old.ids == fresh.ids:
        return ConvertedStore(work / "fresh")

    source, examples = fresh.info.asked, old.examples
    if fault:
        # A store of other photos keeps its fingerprint, for when those come back.
        other = hashes and old.info.source.fingerprint != source.fingerprint
        source = old.info.source if other else source.model_copy(update={"fingerprint": ""})
    else:
        examples = [replace(e, group=fresh.groups[rows[row]]) for row, e in enumerate(examples)]
    kept = replace(old, examples=examples, info=old.info.model_copy(update={"source": source}))
    fresh_hashes = read_hashes(work / "fresh")
    old_id = {fresh.ids[theirs]: old.ids[row] for row, theirs in rows.items()}
    _write_from_pixels(
        kept,
        folder,
        {row: fresh_hashes[theirs] for row, theirs in rows.items()} | hashes,
        [[old_id[name] for name in ids if name in old_id] for ids in fresh.info.copies],
    )
    finding = fault and f"{fault}. It will be prepared again, and its runs will train again."
    if not fault and (readable := sorted(old.info.skipped.keys() & set(fresh.ids))):
        finding = f"{some(readable)} can be read now, and will join when it is next prepared."
    return ConvertedStore(folder, finding)


def has_copies_across(store: Store, split: list[Example]) -> bool:
    """Say whether the split has related photos, or one group, on two sides."""
    units = linked_rows(store.examples, store.info.copies)
    return any(len({split[row].split for row in rows}) > 1 for rows in units)


def seeded_ledger(
    layout: Layout, folder: Path, split: list[Example], config: SplitConfig
) -> Ledger:
    """Make a ledger that keeps each image of the store in ``folder`` on its side of ``split``."""
    store, side_of = open_store(folder), {example.id: example.split for example in split}
    ledger = Ledger.open(layout, store, folder)
    # The split is of an earlier store, if the last `dvc repro` stopped between the two stages.
    sides = {row: side_of[name] for row, name in enumerate(store.ids) if name in side_of}
    ledger.remember_sides(sides, config)
    return ledger


def _prepare_again(
    old: Store, folder: Path, size: ImageSize, dataset: DatasetConfig, layout: Layout
) -> Store:
    source = old.info.source
    path, reading = layout.user_path(str(dataset.path)), Reading.of(source.name, dataset)
    source = source.model_copy(
        update={
            "fingerprint": fingerprint_source(path, reading, layout),
            "skip_unreadable": source.skip_unreadable or dataset.skip_unreadable,
        }
    )
    shape = InputShape.of(size, source.image_fit, levels=levels_of(source))
    with open_source(path, layout.scratch, reading) as listing:
        build_store(listing, source, shape, folder)
    return open_store(folder)


def _matching_rows(old: Store, fresh: Store) -> dict[int, int]:
    """Find each old image in the fresh store: by its id, or else by its pixels."""
    by_id = {name: row for row, name in enumerate(fresh.ids)}
    rows = {row: by_id[name] for row, name in enumerate(old.ids) if name in by_id}
    if len(rows) < old.info.count:
        by_pixels = {hash(pixels.tobytes()): row for row, pixels in enumerate(fresh.images)}
        for row, pixels in enumerate(old.images):
            if row not in rows and (found := by_pixels.get(hash(pixels.tobytes()))) is not None:
                rows[row] = found
    return rows


def _difference(old: Store, fresh: Store, rows: dict[int, int]) -> str | None:
    """Say how the photos read today differ from the store. Images that it skipped do not count."""
    count = sum(name not in old.info.skipped for name in fresh.ids)
    if old.info.classes != fresh.info.classes:
        then, now = some(old.info.classes), some(fresh.info.classes)
        return f"it was read with the classes {then}, and has {now}"
    if not len(rows) == count == old.info.count:
        return f"its {old.info.count:,} images are not the {count:,} that its photos give now"
    pairs = [(old.examples[row], fresh.examples[theirs]) for row, theirs in rows.items()]
    if moved := [a.id for a, b in pairs if (a.label, a.split) != (b.label, b.split)]:
        return f"its photos give {some(moved, 3)} another label or split"
    if changed := [
        old.ids[row]
        for row, theirs in rows.items()
        if not np.array_equal(old.images[row], fresh.images[theirs])
    ]:
        return f"{some(changed, 3)} were read wrongly, or have changed"
    return None


def _write_from_pixels(
    store: Store, folder: Path, known_hashes: dict[int, str], known: list[list[str]]
) -> None:
    """Write a store's index, with copies sought and hashes taken from its own pixels.

    Where the photos were larger, such a hash is not theirs. The ledger then knows them by name.
    """
    scan = Scan(seeks_copies=True)
    listing = Listing("store", list(zip(store.examples, store.images, strict=True)))
    for _ in scan.read(listing, InputShape(store.info.height, store.info.width)):
        pass
    near, cut = scan.related(known)
    notes = list(dict.fromkeys(store.info.notes + copy_notes(store.examples, near, cut)))
    info = store.info.model_copy(update={"near_duplicates": near, "one_scene": cut, "notes": notes})
    hashes = [known_hashes.get(row, own) for row, own in enumerate(scan.hashes)]
    write_index(folder, info, grouped(store.examples, info.copies), hashes)
