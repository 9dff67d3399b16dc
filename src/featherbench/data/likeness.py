"""Pairs that names and times propose, such as the frames of a clip, held to a loose likeness."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featherbench.data.duplicates import (
    FEW,
    Rows,
    blocks,
    class_shares,
    components,
    links_of,
    outlines,
)
from featherbench.data.names import original_of, pieces, shortenings, stem_of
from featherbench.data.store import Example

# Of the proposed pairs that are believed, at most this share are alike by chance.
_BY_CHANCE, _ODDS = 0.03, 2
_STRANGERS = 20_000
# Related photos are nearer than this in outline, and than this share of what strangers usually are.
_ALIKE, _OF_USUAL = 1.3, 0.7
# A view moves if its next frame is this much nearer than one so many frames later.
_MOVING, _LATER = 0.65, 5
# A gap this many times the usual one ends a long clip.
_JOLT = 4
# A class must fill three splits. With fewer clips than that, each is cut into stretches.
_LEAST_CLIPS, _STRAYS, _STRETCHES = 3, 0.1, 5
# A scene is shared if more than so many of a sample of other classes' photos show it.
_OTHERS, _SHARING, _SHARED = 1000, 2, 0.35


def _steps(rows: Rows, step: int) -> Rows:
    return np.column_stack([rows[:-step], rows[step:]])


def _parted(rows: Rows, numbers: Rows) -> list[Rows]:
    """Divide the rows by their numbers, and keep their order within each part."""
    rows = rows[np.argsort(numbers[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(numbers[rows])) + 1)


class Photos:
    """A set of photos, with how alike the strangers among them are."""

    def __init__(self, examples: Sequence[Example], signatures: NDArray[np.uint8]) -> None:
        self.examples, self.count = examples, len(examples)
        self.stems = [stem_of(example.id) for example in examples]
        self.names = [pieces(original_of(stem)) for stem in self.stems]
        self.labels, numbers = np.unique([e.label for e in examples], return_inverse=True)
        self.classes = np.where(self.labels[numbers] == "", -1, numbers)
        self.outlines = outlines(signatures)
        pairs = np.random.default_rng(0).integers(self.count, size=(_OTHERS, 2))
        apart = self.gaps(pairs[self.classes[pairs[:, 0]] != self.classes[pairs[:, 1]]])
        self.usual = float(np.median(apart)) if len(apart) else _ALIKE  # Between two classes.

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
        found = np.arange(1, len(ranked) + 1)
        # The limit stops rising where the pairs that it adds come little faster than by chance.
        gain = np.where(expected <= _BY_CHANCE * found, found - _ODDS * expected, 0)
        return pairs[gaps <= ranked[gain.argmax()]] if gain.any() else pairs[:0]

    def of_one_scene(self, pairs: Rows) -> NDArray[np.bool_]:
        """Mark the pairs that look alike at all, whatever the rest of the set does."""
        return self.gaps(pairs) < _ALIKE * _OF_USUAL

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

    def orders(self, times: Sequence[int | None]) -> Iterator[Rows]:
        """Yield each order in which the photos may be a series."""
        labels, ids = self.classes.tolist(), [example.id for example in self.examples]
        names = self.names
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
        still = cameras >= 0
        for own in _parted(order[still[order]], cameras):
            still[own] = not self._moves(own)
        steps = _steps(order, 1), _steps(order, 2)
        proposed = (p[~still[p].any(axis=1) & (parts[p[:, 0]] != parts[p[:, 1]])] for p in steps)
        return np.concatenate([self.alike(pairs, order) for pairs in proposed])

    def long_clips(self, order: Rows) -> Rows:
        """Link the frames of classes that have so few clips that they hold no strangers."""
        limit, found = _OF_USUAL * self.usual, [links_of([])]
        for own in _parted(order, self.classes):
            if self._moves(own) and np.median(self.gaps(_steps(own, _LATER))) < limit:
                gaps = self.gaps(_steps(own, 1))
                found.append(_steps(own, 1)[gaps < min(limit, _JOLT * np.median(gaps))])
        return np.concatenate(found)

    def _moves(self, rows: Rows) -> bool:
        """Say whether these photos are frames of a moving view, and not things put before one."""
        soon, later = [np.zeros(0)], [np.zeros(0)]
        for own in _parted(rows, self.classes):
            for step, found in ((1, soon), (_LATER, later)) if len(own) > 2 * _LATER else ():
                # The nearer of before and after, since the camera may be moved now and then.
                gaps, ends = self.gaps(_steps(own, step)), np.full(step, np.inf)
                found.append(np.minimum(np.r_[ends, gaps], np.r_[gaps, ends]))
        return bool(soon[1:]) and bool(
            np.median(np.concatenate(soon)) < _MOVING * np.median(np.concatenate(later))
        )

    def _in_order(self, rows: Rows) -> Rows:
        return np.array(sorted(rows, key=lambda row: pieces(self.examples[row].id)), np.intp)

    def clips(self, links: Rows, sure: Rows) -> tuple[Rows, list[str]]:
        """Join the frames of each clip, and name the classes for which that cannot be done.

        The ``sure`` links hold even in a scene that other classes share.
        """
        links = np.concatenate([links[~self._share_a_scene(links)], sure])
        links = np.concatenate([links, self._named_clips(components(self.count, links))])
        parts = components(self.count, links)
        scarce = np.zeros(self.count, bool)
        for own in _parted(np.flatnonzero(self.classes >= 0), self.classes):
            sizes = np.sort(np.unique(parts[own], return_counts=True)[1])
            scarce[own] = sizes[: 1 - _LEAST_CLIPS].sum() < _STRAYS * len(own)
        most = class_shares(parts, self.classes)[0] > 1 / 2
        doubted = np.isin(parts, parts[scarce | most]) & (np.bincount(parts)[parts] > FEW)
        kept, cut = [links[~doubted[links[:, 0]]]], set[str]()
        for part in _parted(self._in_order(np.flatnonzero(doubted)), parts):
            if scarce[part].any():
                for own in _parted(part, self.classes):
                    kept.append(links_of(each.tolist() for each in np.array_split(own, _STRETCHES)))
                cut.update(self.examples[row].label for row in part[scarce[part]])
            elif self._moves(part):  # A chain that goes nowhere is of things under one camera.
                kept.append(_steps(part, 1))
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
        # Good parts are far more like each other than the flawed ones are, on the same bench.
        for own in _parted(self._in_order(rows), runs):
            if (
                len(own) > FEW
                and np.median(room[own]) < _SHARED * self.usual
                and not self._moves(own)
            ):
                outdone[run == runs[own[0]]] = True
        return (2 * np.bincount(run, outdone) > np.bincount(run))[run]

    def _named_clips(self, parts: Rows) -> Rows:
        """Close the gaps in a clip that has a name or folder of its own, as after a jolt."""
        series = defaultdict(list)
        for row, (example, name) in enumerate(zip(self.examples, self.names, strict=True)):
            folder = example.id.rpartition("/")[0]
            series[example.label, folder, *name[:-2]].append(row)
        found = []
        for _, keys in groupby(sorted(series), lambda key: key[0]):
            # One or two series are a camera's numbering, and no clips.
            if len(own := [series[key] for key in keys if series[key][2:]]) > 2:
                found += [rows for rows in own if len(set(parts[rows])) <= 1 + len(rows) / 4]
        return links_of(found)
