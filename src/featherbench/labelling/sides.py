"""Which photos may be chosen for training, and which are kept back to be drawn at random.

Choosing takes the hard photos, so a later draw from the rest would be too easy. A lottery therefore
keeps a share back from the start. It is the same on every run, and needs no record.
"""

import posixpath
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from featherbench.core.config import SplitConfig
from featherbench.data.checks import grouped
from featherbench.data.split import draw_splits
from featherbench.data.store import Example
from featherbench.labelling.album import Album
from featherbench.labelling.table import HELD_OUT, SKIPPED, Rows, has_splits

# The shares of all photos that are kept back, and of all labels that are drawn from those.
_KEPT_BACK = {"val": 0.10, "test": 0.15}
_DRAWN = {"val": 0.12, "test": 0.18}
# Past this many training labels the scores are sure enough, and fewer are drawn.
_PLENTY, _SHARE_AFTER = 700, 1 / 4
_AS_A_STUDY = SplitConfig(val_fraction=0.15)


def sides_of(album: Album, rows: Rows) -> NDArray[np.str_]:
    """Return the split that each photo would get: that of its related rows, or else by lottery.

    It is "" where those rows are on two sides.
    """
    by_order = album.shuffled()
    units, firsts = np.unique(album.units[by_order], return_index=True)
    tickets = album.tickets[by_order[firsts]]
    drawn = np.searchsorted(np.cumsum(list(_KEPT_BACK.values())), tickets)
    sides = np.full(len(album.units), "", "U5")
    sides[units] = np.array([*_KEPT_BACK, "train"])[drawn]
    placed: dict[int, set[str]] = {}
    for path, row in rows.items():
        if path in album.position and row.split != SKIPPED:
            placed.setdefault(album.units[album.position[path]], set()).add(row.split or "train")
    for unit, splits in placed.items():
        sides[unit] = "" if len(splits) > 1 else splits.pop()
    # With a few clips, the lottery can leave a side with none.
    for split in [each for each in HELD_OUT if album.is_whole and each not in sides]:
        spare = [u for u in units[np.argsort(tickets)] if sides[u] == "train" and u not in placed]
        if spare and (sides == "train").sum() > 1:
            sides[spare[0]] = split
    return sides[album.units]


def _counts(rows: Rows) -> Counter[str]:
    return Counter(row.split or "train" for row in rows.values())


def _due(counts: Counter[str], split: str, adding: float = 0) -> float:
    train = counts["train"] + adding
    worth = min(train, _PLENTY) + _SHARE_AFTER * max(0, train - _PLENTY)
    return worth * _DRAWN[split] / (1 - sum(_DRAWN.values())) - counts[split]


def held_out_due(rows: Rows, among: int = 0) -> int:
    """Count the random photos that the table lacks, or that should be ``among`` so many more."""
    counts = _counts(rows)

    def due(adding: int) -> int:
        return sum(max(0, round(_due(counts, split, adding))) for split in HELD_OUT)

    if not among:
        return due(0)
    return next((n for n in range((among + 1) // 2) if n >= due(among - n)), (among + 1) // 2)


def draw_held_out(
    album: Album, sides: NDArray[np.str_], free: NDArray[np.bool_], rows: Rows, count: int
) -> list[int]:
    """Take the next ``free`` photos of those kept back, each for the split that is more behind."""
    counts = _counts(rows)
    queues = {
        s: album.shuffled(np.flatnonzero(free & (sides == s)))[:count].tolist() for s in HELD_OUT
    }
    drawn: list[int] = []
    while len(drawn) < count and (left := [split for split in HELD_OUT if queues[split]]):
        split = min(left, key=lambda split: (counts[split] + 0.5) / _DRAWN[split])
        counts[split] += 1
        drawn.append(queues[split].pop(0))
    return list(album.shuffled(drawn).tolist())


def first_splits(album: Album, rows: Rows) -> Rows:
    """Split labels that came with no splits, by class as a study would, before any is chosen.

    Until then they are left alone, so that a study can draw its own and use folds.
    """
    if has_splits(rows):
        return {}
    known = {path: row for path, row in rows.items() if row.trains}
    units = defaultdict(list)
    for path in known.keys() & album.position.keys():
        units[album.units[album.position[path]]].append(path)
    # A study of class folders names photos from there. The same names draw the same test photos.
    top = posixpath.commonpath(list(known) or [""]) + "/"
    is_filed = all(path.startswith(f"{top}{row.label}/") for path, row in known.items())
    names = {path: path.removeprefix(top) if is_filed else path for path in known}
    copies = [[names[path] for path in paths] for paths in units.values() if paths[1:]]
    examples = grouped([Example(names[path], row.label) for path, row in known.items()], copies)
    splits = draw_splits(examples, copies, _AS_A_STUDY, every_class=False)
    return {p: replace(r, split=split) for (p, r), split in zip(known.items(), splits, strict=True)}
