"""What the page shows: sheets of photos to label, and of labels to check."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from featherbench.data.store import Example
from featherbench.labelling.pool import Pool
from featherbench.labelling.sides import held_out_due
from featherbench.labelling.table import HELD_OUT, SKIPPED, Rows, has_splits
from featherbench.runs.records import LabelIssue
from featherbench.teacher.label_issues import find_label_issues

SIZE = 40
# Random photos are asked for once this many are due.
_LEAST_RANDOM = 15
_MOST_JUDGED = 5000


@dataclass(frozen=True)
class Tile:
    path: str
    label: str = ""
    skipped: bool = False
    hint: str = ""
    alternatives: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Section:
    label: str | None
    photos: list[Tile]


@dataclass(frozen=True)
class Sheet:
    """``total`` counts the photos of all pages, where a view has several."""

    kind: Literal["groups", "suggested", "blind", "labelled", "wait", "done"]
    text: str
    sections: list[Section] = field(default_factory=list)
    total: int = 0


WAIT = Sheet("wait", "The teacher is reading the photos.")


def next_sheet(pool: Pool) -> Sheet:
    """Give the rows that wait, or else random photos when they are due, or else chosen ones."""
    if waiting := pool.waiting("train", "")[:SIZE]:
        return _chosen(pool, waiting)
    if photos := _due(pool):
        return _blind(pool, photos)
    if photos := pool.chosen(SIZE):
        return _chosen(pool, photos)
    if not pool.album.is_whole:
        return WAIT
    if photos := pool.random(SIZE):
        return _blind(pool, photos)
    return Sheet("done", "No photo is left to label.")


def bundle_sheet(pool: Pool) -> Sheet:
    if photos := _due(pool):
        return _blind(pool, photos)
    troubles = pool.troubles()
    if photos := pool.chosen(SIZE, list(troubles)):
        text = (
            f"The model has trouble with {len(troubles):,} photos. Fix those that are under the "
            "wrong class, and accept the rest."
        )
        return Sheet("suggested", text, _suggested(pool, photos, troubles), len(photos))
    if pool.bundle and not (pool.bundle.is_whole and pool.album.is_whole):
        return WAIT
    return Sheet("done", "The model has no trouble with any photo that is left to choose.")


def _due(pool: Pool) -> list[int]:
    if waiting := pool.waiting(*HELD_OUT):
        return waiting[:SIZE]
    due = held_out_due(pool.rows) if has_splits(pool.rows) else 0
    return pool.random(min(due, SIZE)) if due >= _LEAST_RANDOM else []


def _blind(pool: Pool, photos: list[int]) -> Sheet:
    text = "These are drawn at random to score the model, so nothing is suggested. Label each one."
    tiles = [Tile(pool.album.paths[at]) for at in photos]
    return Sheet("blind", text, [Section(None, tiles)], len(tiles))


def _chosen(pool: Pool, photos: list[int]) -> Sheet:
    if not (pool.learner or all(pool.suggestions(photos))):
        groups = ([Tile(pool.album.paths[at]) for at in own] for own in pool.sampler.groups(photos))
        text = "Name each group by its class. Then fix any photo that does not belong."
        return Sheet("groups", text, [Section(None, tiles) for tiles in groups], len(photos))
    text = "Fix the photos that are under the wrong class, and accept the rest."
    return Sheet("suggested", text, _suggested(pool, photos, {}), len(photos))


def _suggested(pool: Pool, photos: list[int], hints: dict[int, str]) -> list[Section]:
    """Sort photos by their likeliest class. Those unlike any with a label go under none."""
    sections, apart = defaultdict(list), []
    strange = pool.sampler.strange(photos, pool.positions(pool.training if pool.learner else ()))
    for at, likely, is_strange in zip(photos, pool.suggestions(photos), strange, strict=True):
        path, hint = pool.album.paths[at], hints.get(at, "")
        if is_strange:
            apart.append(Tile(path, hint=hint, alternatives=likely[:2]))
        else:
            sections[likely[0]].append(Tile(path, hint=hint, alternatives=likely[1:]))
    named = [Section(label, tiles) for label, tiles in sorted(sections.items())]
    return [Section(None, apart), *named] if apart else named


def label_issues(pool: Pool) -> list[LabelIssue]:
    """Judge the training labels. Mending only where it disagrees would flatter a test score."""
    at = np.sort(pool.album.shuffled(pool.positions(pool.training))[:_MOST_JUDGED])
    paths, units = [pool.album.paths[n] for n in at], pool.album.units[at]
    examples = [Example(p, pool.training[p], "", str(u)) for p, u in zip(paths, units, strict=True)]
    return find_label_issues(examples, pool.album.features[at])


def doubted_sheet(pool: Pool, issues: list[LabelIssue], offset: int) -> Sheet:
    """List those of ``issues`` whose label has not been changed since."""
    left = [e for e in issues if e.id in pool.offered and pool.training.get(e.id) == e.label]
    sections = defaultdict(list)
    for issue in left[offset : offset + SIZE]:
        sections[issue.label].append(Tile(issue.id, issue.label, alternatives=[issue.suggested]))
    text = (
        "The teacher doubts these training labels, and is often wrong itself. Change only those "
        "that are wrong."
        if left
        else "The teacher doubts none of the training labels."
    )
    if len(pool.training) > _MOST_JUDGED:
        text += f" It judged {_MOST_JUDGED:,} of them; `featherbench inspect --teacher` judges all."
    return Sheet("labelled", text, [Section(*each) for each in sorted(sections.items())], len(left))


def class_sheet(rows: Rows, label: str | None, offset: int) -> Sheet:
    """List the photos of a class, or with no ``label`` those that were skipped."""
    tiles = [
        Tile(path, row.label, label is None, row.split if row.split in HELD_OUT else "")
        for path, row in sorted(rows.items())
        if (row.split == SKIPPED if label is None else row.is_labelled and row.label == label)
    ]
    text = "Change any label that is wrong." if label else "Give a skipped photo a class to use it."
    sections = [Section(label, tiles[offset : offset + SIZE])] if tiles else []
    return Sheet("labelled", text if tiles else "There are no such photos.", sections, len(tiles))
