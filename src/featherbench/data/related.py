"""Which photos are related: copies, edits, the frames of a clip and the shots of a burst.

Splits, a teacher's unlabelled photos and ``evaluate`` all ask here. Pixels alone prove a copy. For
the rest, a file's name or time proposes a pair, and a looser likeness confirms it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags

from featherbench.data.duplicates import (
    FEW,
    Rows,
    blocks,
    class_shares,
    components,
    find_copies,
    outlines,
)
from featherbench.data.images import open_image
from featherbench.data.listing import Content
from featherbench.data.names import edits, original_of, pieces, shortenings, stem_of
from featherbench.data.store import Example

Times = Sequence[int | None]

# The most seconds between the shots of a burst, and the most shots.
BURST_SECONDS, _BURST_SHOTS = 2, 30
# A slower series is one only if it is short, and stays on one scene.
_SERIES_SECONDS = 10
# A burst lies between pauses this many times as long as its own gaps.
_PAUSE = 4
# Of the proposed pairs that are believed, at most this share are alike by chance.
_BY_CHANCE = 0.03
_STRANGERS = 20_000
# Related photos are nearer than this in outline, and than this share of what strangers usually are.
_ALIKE, _OF_USUAL = 1.3, 0.7
# A view moves if its next frame is this much nearer than one so many frames later.
_MOVING, _LATER = 0.6, 8
_STRETCHES = 5
# A scene is shared if more than so many of a sample of other classes' photos show it.
_OTHERS, _SHARING = 1000, 2


class Related(NamedTuple):
    """``sets`` holds the rows that stay together.

    ``cut`` names the classes that are mostly one clip, which has to be divided into stretches.
    """

    sets: list[list[int]]
    cut: list[str]


def capture_time(content: Content) -> int | None:
    """Return the second at which a photo was taken, by its camera's clock, if its file says."""
    if not isinstance(content, Path):
        return None
    # Cameras write blanks and zeros here, and Pillow raises many kinds on damaged metadata.
    with suppress(Exception), open_image(content) as image:
        if image.format == "PNG" and "exif" not in image.info:  # Asking would decode it.
            return None
        text = image.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        taken = datetime.strptime(text[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC)
        return int(taken.timestamp())
    return None


def find_related(
    examples: Sequence[Example],
    signatures: NDArray[np.uint8],
    times: Times,
    told: Iterable[Sequence[int]] = (),
) -> Related:
    """Gather the related photos, and those ``told`` to be. One with no label has "" for it."""
    photos = _Photos(examples, signatures)
    copies = find_copies(signatures, photos.classes)
    namesakes = photos.alike(photos.namesakes(copies.cameras >= 0))
    found = [links_of(told), links_of(edits(examples).values()), namesakes, *photos.bursts(times)]
    parts = components(len(examples), np.concatenate(found))
    runs = [photos.frames(order, copies.cameras, parts) for order in photos.orders(times)]
    clips, cut = photos.clips(np.concatenate(runs))
    found += [copies.links, clips]
    sets = defaultdict(list)
    for row, part in enumerate(components(len(examples), np.concatenate(found)).tolist()):
        sets[part].append(row)
    return Related([rows for rows in sets.values() if rows[1:]], cut)


def links_of(sets: Iterable[Sequence[int]]) -> Rows:
    return np.array([pair for rows in sets for pair in pairwise(rows)], np.intp).reshape(-1, 2)


def bursts(times: Times, seconds: int = BURST_SECONDS, most: int = _BURST_SHOTS) -> list[list[int]]:
    """Gather the rows that were shot in a row, between two pauses.

    A camera that shoots on and on, and a clock that has stopped, make no burst.
    """
    rows = np.array([row for row, time in enumerate(times) if time is not None], np.intp)
    taken = np.array([time for time in times if time is not None], float)
    order = np.argsort(taken, kind="stable")
    gaps = np.diff(taken[order], prepend=-np.inf, append=np.inf)
    return [
        rows[order[start:end]].tolist()
        for start, end in pairwise(np.flatnonzero(gaps > seconds).tolist())
        if 1 < end - start <= min(most, len(times) / 3)
        and min(gaps[start], gaps[end]) >= _PAUSE * max(1, gaps[start + 1 : end].max())
    ]


class _Photos:
    """A set of photos, with how alike the strangers among them are."""

    def __init__(self, examples: Sequence[Example], signatures: NDArray[np.uint8]) -> None:
        self.examples, self.count = examples, len(examples)
        self.stems = [stem_of(example.id) for example in examples]
        self.labels, numbers = np.unique([e.label for e in examples], return_inverse=True)
        self.classes = np.where(self.labels[numbers] == "", -1, numbers)
        self.outlines = outlines(signatures)

    def gaps(self, pairs: Rows) -> NDArray[Any]:
        own = self.outlines
        parts = (own[pairs[block, 0]] - own[pairs[block, 1]] for block in blocks(len(pairs)))
        return np.concatenate([np.zeros(0), *(np.linalg.norm(part, axis=1) for part in parts)])

    def alike(self, pairs: Rows, order: Rows | None = None) -> Rows:
        """Keep the proposed pairs that are more alike than chance explains.

        Chance is measured on strangers: photos of the same class, and far off in ``order``.
        """
        if not len(pairs):
            return pairs
        order = np.arange(self.count) if order is None else order
        by_class = order[np.argsort(self.classes[order], kind="stable")]
        sizes = np.bincount(self.classes + 1)
        rng = np.random.default_rng(0)
        own = self.classes[rng.choice(pairs[:, 0], _STRANGERS)] + 1
        size, first = sizes[own], (sizes.cumsum() - sizes)[own]
        place = rng.integers(size)
        step = np.maximum(1, size * rng.uniform(1 / 3, 2 / 3, _STRANGERS)).astype(np.intp)
        drawn = by_class[np.column_stack([first + place, first + (place + step) % size])[size > 1]]
        drawn = np.unique(np.sort(drawn) @ [self.count, 1])
        drawn = np.setdiff1d(drawn, np.sort(pairs) @ [self.count, 1])
        if not len(chance := np.sort(self.gaps(np.column_stack(np.divmod(drawn, self.count))))):
            return pairs[:0]
        gaps = self.gaps(pairs)
        ranked = np.sort(gaps[gaps < min(_ALIKE, _OF_USUAL * np.median(chance))])
        expected = len(pairs) * (np.searchsorted(chance, ranked, "right") + 1) / len(chance)
        believed = ranked[expected <= _BY_CHANCE * np.arange(1, len(ranked) + 1)]
        return pairs[gaps <= believed.max(initial=-1)]

    def namesakes(self, fixed: NDArray[np.bool_]) -> Rows:
        """Pair each photo with the one of its class whose name is its own, or a part of it."""
        rows: dict[tuple[int, str], int] = {}
        keys = list(zip(self.classes.tolist(), self.stems, strict=True))
        for row, key in enumerate(keys):
            rows.setdefault(key, row)
        pairs = [
            (row, other)
            for row, (label, stem) in enumerate(keys)
            for name in (stem, *shortenings(stem))
            if (other := rows.get((label, name), row)) != row and not fixed[row]
        ]
        # "cat (1)" to "cat (500)" are no edits of "cat".
        uses = Counter(other for _, other in pairs)
        return links_of(pair for pair in pairs if uses[pair[1]] <= FEW)

    def bursts(self, times: Times) -> list[Rows]:
        slow = links_of(bursts(times, _SERIES_SECONDS, FEW))
        return [links_of(bursts(times)), slow[self.gaps(slow) < _ALIKE * _OF_USUAL]]

    def orders(self, times: Times) -> Iterator[Rows]:
        """Yield each order in which the photos may be a series."""
        labels, ids = self.classes.tolist(), [example.id for example in self.examples]
        names = [pieces(original_of(stem)) for stem in self.stems]
        keys: list[Iterable[Any]] = [
            zip(labels, (name.rpartition("/")[0] for name in ids), names, strict=True),
            zip(labels, names, strict=True),  # A source may have dealt a clip out to its splits,
            zip(labels, (name[::-1] for name in names), strict=True),  # or name the frame first.
            names,  # What a clip shows may change class.
        ]
        if any(times):
            keys.append(zip((time or 0 for time in times), names, strict=True))
        known = []
        for key in map(list, keys):
            if (order := sorted(range(self.count), key=key.__getitem__)) not in known:
                known.append(order)
                yield np.array(order, np.intp)

    def frames(self, order: Rows, cameras: Rows, parts: Rows) -> Rows:
        """Link neighbours in an order that are alike, across one spoilt frame if need be.

        Those in one of ``parts`` are related already, which says nothing for the order.
        """
        still, rows = cameras >= 0, order[cameras[order] >= 0]
        rows = rows[np.argsort(cameras[rows], kind="stable")]
        for own in np.split(rows, np.flatnonzero(np.diff(cameras[rows])) + 1):
            still[own] = not self._moves(own)
        steps = (np.column_stack([order[:-step], order[step:]]) for step in (1, 2))
        proposed = (p[~still[p].any(axis=1) & (parts[p[:, 0]] != parts[p[:, 1]])] for p in steps)
        return np.concatenate([self.alike(pairs, order) for pairs in proposed])

    def _moves(self, rows: Rows) -> bool:
        """Say whether these photos are frames of a moving view, and not things put before one."""
        if len(rows) <= _LATER:
            return False
        soon, later = (np.column_stack([rows[:-step], rows[step:]]) for step in (1, _LATER))
        return bool(np.median(self.gaps(soon)) < _MOVING * np.median(self.gaps(later)))

    def clips(self, links: Rows) -> tuple[Rows, list[str]]:
        """Join the frames of each clip, and name the classes for which that cannot be done."""
        links = links[~self._share_a_scene(links)]
        links = np.concatenate([links, self._named_clips(components(self.count, links))])
        parts = components(self.count, links)
        whole = (class_shares(parts, self.classes)[0] > 1 / 2) & (np.bincount(parts)[parts] > FEW)
        kept, cut = [links[~whole[links[:, 0]]]], set()
        for part in np.unique(parts[whole]):
            rows = sorted(np.flatnonzero(parts == part), key=lambda row: pieces(self.stems[row]))
            for label in np.unique(self.classes[rows]):
                own = np.array([row for row in rows if self.classes[row] == label])
                if label >= 0 and self._moves(own):
                    kept.append(links_of(np.array_split(own, _STRETCHES)))
                    cut.add(str(self.labels[label]))
        return np.concatenate(kept), sorted(cut)

    def _share_a_scene(self, links: Rows) -> NDArray[np.bool_]:
        """Mark the runs whose neighbours are no more alike than photos of other classes are."""
        from scipy.spatial.distance import cdist

        runs, labelled = components(self.count, links), np.flatnonzero(self.classes >= 0)
        sample = np.random.default_rng(0).permutation(labelled)[:_OTHERS]
        if len(sample) <= _SHARING:
            return np.zeros(len(links), bool)
        rows, room = np.unique(links), np.zeros(self.count)
        for own in (rows[block] for block in blocks(len(rows))):
            apart = cdist(self.outlines[own], self.outlines[sample])
            apart[self.classes[own, None] == self.classes[sample]] = np.inf
            apart[runs[own, None] == runs[sample]] = np.inf
            room[own] = np.partition(apart, _SHARING, axis=1)[:, _SHARING]
        run = runs[links[:, 0]]
        outdone = self.gaps(links) > _OF_USUAL * room[links].min(axis=1)
        return (2 * np.bincount(run, outdone) > np.bincount(run))[run]

    def _named_clips(self, parts: Rows) -> Rows:
        """Close the gaps in a clip that has a name or folder of its own, as after a jolt."""
        series = defaultdict(list)
        for row, (example, stem) in enumerate(zip(self.examples, self.stems, strict=True)):
            folder = example.id.rpartition("/")[0]
            series[example.label, folder, *pieces(original_of(stem))[:-2]].append(row)
        found = []
        for _, keys in groupby(sorted(series), lambda key: key[0]):
            # One or two series are a camera's numbering, and no clips.
            if len(own := [series[key] for key in keys if series[key][2:]]) > 2:
                found += [rows for rows in own if len(set(parts[rows])) <= 1 + len(rows) / 4]
        return links_of(found)
