"""Frames that no name or time gives away, known as small, tight clusters within a class."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featherbench.data.duplicates import FEW, Rows, class_shares, components, links_of
from featherbench.data.likeness import Photos

# The next frame is this much nearer than any photo that is not of its clip. Once tight clusters
# have shown that a set holds frames, loose ones count too.
_TIGHT, _LOOSE = 0.6, 0.75
# But a loose link is at most this many times the usual step between the set's frames.
_STEPS = 2.5
# Any set has a few clusters by chance. A set of frames has this share in clusters of this size.
_COMMON, FRAMES = 0.2, 3
# More than this share of a class is a kind of thing, and no clip. A handful may be more.
_MOST, _MOST_OF_FEW = 1 / 5, 1 / 3
# Photos that another class comes this near to, as a share of the usual gap, show a shared scene.
_SHARED = 0.25
_SAMPLE, _OTHERS, _BLOCK = 200, 2000, 128


def clusters(photos: Photos, ignored: NDArray[np.bool_]) -> Rows:
    """Link the photos of each cluster, if clusters are common. Those ``ignored`` are in none."""
    labelled, none = np.flatnonzero(photos.classes >= 0), links_of([])
    sample = np.random.default_rng(0).permutation(labelled)[:_SAMPLE]
    near, steps = (
        np.concatenate([none, *_near(photos, sample, ignored, _TIGHT)]),
        np.full(photos.count, np.inf),
    )
    np.minimum.at(steps, near[:, 0], photos.gaps(near))
    if len(steps := steps[np.isfinite(steps)]) <= _COMMON * len(sample):
        return none
    tight = _standing_apart(photos, ignored, _TIGHT)
    sizes = np.bincount(tight[:, 1])
    if sizes[sizes >= FRAMES].sum() <= _COMMON * len(labelled):
        return none
    reach = _STEPS * float(np.median(steps))
    return np.concatenate([tight, _standing_apart(photos, ignored, _LOOSE, reach)])


def _standing_apart(
    photos: Photos, ignored: NDArray[np.bool_], nearer: float, reach: float = np.inf
) -> Rows:
    """Link each photo to the first of its cluster, if that is small and far from its class too."""
    labelled, parts = np.flatnonzero(photos.classes >= 0), np.arange(photos.count)
    for links in _near(photos, labelled, ignored, nearer):
        parts = components(photos.count, parts[links[photos.gaps(links) < reach]])[parts]
    sizes = np.bincount(parts[labelled], minlength=photos.count)[parts]
    small = class_shares(parts, photos.classes)[0] <= np.where(sizes > FEW, _MOST, _MOST_OF_FEW)
    rows = labelled[(small & (np.bincount(parts)[parts] > 1))[labelled]]
    apart = np.zeros(photos.count)
    for own, pool, gaps in _within_class(photos, rows):
        inside = (parts[own, None] == parts[pool]) | (photos.classes[pool] < 0)
        apart[own] = gaps.min(axis=1) < nearer * np.where(inside, np.inf, gaps).min(axis=1)
    kept = np.flatnonzero(2 * np.bincount(parts, apart)[parts] > sizes)
    return np.column_stack([kept, np.unique(parts, return_index=True)[1][parts[kept]]])


def _near(photos: Photos, rows: Rows, ignored: NDArray[np.bool_], nearer: float) -> Iterator[Rows]:
    """Link these rows to photos that are far nearer than any of another class."""
    labelled = np.random.default_rng(1).permutation(np.flatnonzero(photos.classes >= 0))
    for own, pool, gaps in _within_class(photos, rows[~ignored[rows]]):
        others = labelled[photos.classes[labelled] != photos.classes[own[0]]][:_OTHERS]
        room = _gaps(photos, own, others).min(axis=1, initial=photos.usual)
        room[room < _SHARED * photos.usual] = 0
        at, to = np.nonzero((gaps < nearer * room[:, None]) & ~ignored[pool])
        yield np.column_stack([own[at], pool[to]])


def _within_class(photos: Photos, rows: Rows) -> Iterator[tuple[Rows, Rows, NDArray[Any]]]:
    """Yield blocks of rows, the photos of their class or of none, and the gaps to the others."""
    for label in np.unique(photos.classes[rows]):
        pool = np.flatnonzero(np.isin(photos.classes, (label, -1)))
        own = rows[photos.classes[rows] == label]
        for block in np.split(own, range(_BLOCK, len(own), _BLOCK)):
            gaps = _gaps(photos, block, pool)
            gaps[block[:, None] == pool] = np.inf
            yield block, pool, gaps


def _gaps(photos: Photos, rows: Rows, others: Rows) -> NDArray[Any]:
    ours, theirs = photos.outlines[rows], photos.outlines[others]
    squares = np.square(ours).sum(axis=1, keepdims=True) + np.square(theirs).sum(axis=1)
    return np.asarray(np.sqrt((squares - 2 * ours @ theirs.T).clip(0)))
