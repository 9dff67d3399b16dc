"""Judging whole series that times or names propose, such as bursts, by how alike they look.

One pair of shots says little, since a subject moves. A series, and all of a set's series, say more.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from featherbench.data.duplicates import Rows, class_shares, components, links_of
from featherbench.data.likeness import Photos

_STRANGERS, _WHOLE = 32, 0.8
# The share of strangers that are nearer than a series' next shot: a half by chance. Below the first
# a series is believed by itself, and below the second in the company of others.
_ALONE, _TOGETHER = 0.15, 0.25
# A longer series that fills most of its class is a batch with one date, or a long clip.
_SHORT = 5


def believed(photos: Photos, series: Sequence[Sequence[int]], in_one_scene: int = 0) -> Rows:
    """Link the series whose neighbours are more alike than other photos of their class are.

    For those of up to ``in_one_scene`` shots it is enough to show one scene, as a camera trap does.
    """
    links = links_of(series)
    parts = components(photos.count, links)
    sizes = np.bincount(parts)[parts]
    batch = (sizes > _SHORT) & (class_shares(parts, photos.classes)[0] > 1 / 2)
    if not len(links := links[~batch[links[:, 0]]]):
        return links
    _, own, steps = np.unique(parts[links[:, 0]], return_inverse=True, return_counts=True)
    outdone = np.bincount(own, _outdone(photos, links, parts)) / steps
    # Among true series, a short one gets the benefit of the doubt.
    limit = _TOGETHER + 1 / steps if np.median(outdone) < _TOGETHER else _ALONE
    still = (sizes[links[:, 0]] <= in_one_scene) & photos.of_one_scene(links)
    return links[(outdone < limit)[own] | still]


def _outdone(photos: Photos, links: Rows, parts: Rows) -> NDArray[np.float64]:
    """Return for each link the share of strangers that are as near to one of its ends.

    A stranger is of another part, and of the same class unless that has hardly any.
    """
    rng, by_class = np.random.default_rng(0), np.argsort(photos.classes, kind="stable")
    sizes = np.bincount(photos.classes + 1)
    firsts, gaps = sizes.cumsum() - sizes, photos.gaps(links)
    alone = class_shares(parts, photos.classes)[0] > _WHOLE
    nearer, drawn = np.zeros((2, len(links)))
    for rows in [*links.T] * (_STRANGERS // 2):
        own = photos.classes[rows] + 1
        others = by_class[firsts[own] + rng.integers(sizes[own])]
        others = np.where(alone[rows], rng.choice(by_class, len(rows)), others)
        strange = parts[others] != parts[rows]
        nearer += strange & (photos.gaps(np.column_stack([rows, others])) <= gaps)
        drawn += strange
    return np.divide(nearer, drawn, out=np.ones(len(links)), where=drawn > 0)
