"""Telling from pixels which photos are copies: resized, recompressed, brightened or turned."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 16  # Of a signature, in pixels.
FEW = 10  # More look-alikes than this may be distinct things under one camera.

Rows = NDArray[np.intp]
Vectors = NDArray[np.float32]

# A copy is this much nearer than the more alike of a set's unrelated images are. The limit has to
# follow the set, since two trousers on black are more alike than a photo and its JPEG.
_NEARER = 0.18
_SAMPLE, _MORE_ALIKE = 200, 25
_LEAST_NEAR = 0.01
# Photos as near as this show one scene, however alike the rest are.
_ONE_SCENE = 0.15
# Copies are this many times nearer to each other than to the look-alikes around them.
_APART, _AROUND, _CRAMPED = 4, 2000, 10
_SURE = _ONE_SCENE / _APART
_ROUNDING = 0.002
# Copies form chains, so each image need be compared only with its likeliest few.
_NEIGHBOURS = 8
# In grey levels. Less contrast than this is noise, and is not magnified.
LEAST_CONTRAST = 2
# Plain pictures differ only in colour: this many levels of it count as a distance of 1.
_COLOUR_LEVELS = 400
# How many waves across are kept of brightness, and of colour, which JPEG blurs more.
_FINE, _COARSE = 12, 4
_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)
_BLOCK = 512

_WAVES = sorted(
    (at for at in np.ndindex(_FINE, _FINE, 3) if not at[2] or max(at[:2]) < _COARSE),
    key=lambda at: (any(at[:2]), at[2], max(at[:2])),
)
_ROWS, _COLUMNS, _PLANES = np.transpose(_WAVES)
# Flipping a picture turns over its odd waves, and transposing it swaps them. A turn is both.
_FLIPS = np.array([x**_COLUMNS * y**_ROWS for x in (1, -1) for y in (1, -1)], np.float32)
_TRANSPOSED = np.array([_WAVES.index((column, row, plane)) for row, column, plane in _WAVES])


class Copies(NamedTuple):
    """``links`` holds the two rows of each pair of copies.

    ``cameras`` numbers the scenes of fixed cameras, which show several classes or most of one.
    Other photos have -1.
    """

    links: Rows
    cameras: Rows


def signature(pixels: NDArray[np.uint8] | Image.Image) -> NDArray[np.uint8]:
    """Shrink an RGB image to the ``[SIDE, SIDE, 3]`` thumbnail by which it is compared."""
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def find_copies(signatures: NDArray[np.uint8], classes: Rows) -> Copies:
    """Link the photos that are copies. ``classes`` numbers their labels, with -1 for none.

    Look-alikes that make a crowd are distinct things in one scene, but for those that stand apart.
    """
    vectors = describe(signatures)
    near = _near(vectors)
    reach = max(near, _ONE_SCENE)
    pairs, gaps = _pairs_within(vectors, reach)
    scenes = components(len(vectors), pairs)
    share, purity = class_shares(scenes, classes)
    many = np.bincount(scenes)[scenes] > FEW
    fixed = many & ((share > 1 / 2) | (purity < 1))
    crowded = (fixed | many & (share > 1 / 5))[pairs[:, 0]]
    apart = _standing_apart(len(vectors), pairs[crowded], gaps[crowded], reach)
    pairs, gaps = pairs[~crowded & (gaps < near)], gaps[~crowded & (gaps < near)]
    believed = gaps <= _SURE
    if not believed.all():
        # Where many photos have a look-alike, even a pair that is all alone may be two things.
        sample = np.random.default_rng(1).permutation(len(vectors))[:_SAMPLE]
        # If most have a link, these are clips, and a look-alike of one's class is another frame.
        kin = classes if 2 * len(np.unique(pairs)) > len(vectors) else scenes
        room = _room(vectors, np.union1d(pairs[~believed], sample), kin)
        least = np.percentile(room[sample], _CRAMPED, method="lower")
        believed |= (_APART * gaps < room[pairs].min(axis=1)) & ((_APART - 1) * gaps < least)
        believed |= least > 2 * near  # Hardly any has one.
    return Copies(np.concatenate([pairs[believed], apart]), np.where(fixed, scenes, -1))


def identical(signatures: NDArray[np.uint8]) -> list[list[int]]:
    """Gather the rows of each signature. Under a fixed camera, ``find_copies`` may miss those."""
    rows = defaultdict(list)
    for row, own in enumerate(signatures):
        rows[own.tobytes()].append(row)
    return list(rows.values())


def links_of(sets: Iterable[Sequence[int]]) -> Rows:
    """Chain the rows of each set."""
    return np.array([pair for rows in sets for pair in pairwise(rows)], np.intp).reshape(-1, 2)


def components(count: int, links: Rows) -> Rows:
    """Number the connected component of each row, given the two ends of each link."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.intp)


def class_shares(parts: Rows, classes: Rows) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return for each row the most that its part holds of a class, and a class of its part."""
    labelled = classes >= 0
    (part, label), counts = np.unique(
        [parts[labelled], classes[labelled]], axis=1, return_counts=True
    )
    share, largest = np.zeros(len(parts)), np.zeros(len(parts))
    np.maximum.at(share, part, counts / np.bincount(classes[labelled])[label])
    np.maximum.at(largest, part, counts)
    sizes = np.bincount(part, counts, len(parts))
    return share[parts], np.divide(largest, sizes, out=np.ones(len(parts)), where=sizes > 0)[parts]


def describe(signatures: NDArray[np.uint8]) -> Vectors:
    """Describe each picture as a vector.

    It holds the mean colour, and then cosine waves of length 1 in all, the longest of them first.
    """
    from scipy.fft import dctn

    vectors = np.empty((len(signatures), len(_WAVES)), np.float32)
    for block in blocks(len(signatures)):
        waves = dctn(signatures[block] @ _YCBCR.T, axes=(1, 2), norm="ortho")
        own = waves[:, _ROWS, _COLUMNS, _PLANES]
        length = np.linalg.norm(own[:, 3:], axis=1, keepdims=True)
        own[:, 3:] /= np.maximum(length, LEAST_CONTRAST * SIDE)
        own[:, :3] /= SIDE * _COLOUR_LEVELS
        vectors[block] = own
    return vectors


def distances(ours: Vectors, theirs: Vectors) -> Vectors:
    """Return the distance of each pair of rows, with one flipped and turned to suit the other."""
    products = np.maximum((ours * theirs) @ _FLIPS.T, (ours[:, _TRANSPOSED] * theirs) @ _FLIPS.T)
    squares = np.square(ours).sum(axis=1) + np.square(theirs).sum(axis=1)
    return np.sqrt((squares - 2 * products.max(axis=1)).clip(0))


def outlines(signatures: NDArray[np.uint8]) -> Vectors:
    """Describe each picture by what outlasts a small move or crop: its colours and long waves."""
    vectors = describe(signatures)[:, 3:]
    length = np.hypot(_ROWS, _COLUMNS)[3:]
    waves = (vectors * np.exp(-np.square(length / 5)).astype(np.float32))[:, length < 7]
    waves /= np.maximum(np.linalg.norm(waves, axis=1, keepdims=True), 0.1)
    colours = []
    for block in blocks(len(signatures)):
        values = signatures[block].reshape(-1, SIDE * SIDE, 3) @ _YCBCR.T
        ranked = np.sort(values.transpose(0, 2, 1))[:, :, SIDE :: 2 * SIDE]
        ranked[:, 0] -= ranked[:, 0].mean(axis=1, keepdims=True)
        flat = ranked.reshape(len(ranked), -1)
        colours.append(flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), SIDE))
    return np.hstack([waves, 2 * np.concatenate(colours)])


def blocks(count: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, count, _BLOCK))


def _near(vectors: Vectors) -> float:
    from scipy.spatial.distance import pdist

    gaps = pdist(vectors[np.random.default_rng(0).permutation(len(vectors))[:_SAMPLE]])
    # Among a handful of images, most pairs may be copies.
    usual = np.percentile(gaps, _MORE_ALIKE) if len(vectors) > 2 * FEW else gaps.max(initial=1)
    return max(_LEAST_NEAR, _NEARER * float(usual))


def _pairs_within(vectors: Vectors, reach: float) -> tuple[Rows, Vectors]:
    """Return pairs of rows that are nearer than ``reach``, and their distances.

    A tree of coarse detail proposes them. That is the same for every flip and turn of a picture,
    and never further apart than the pictures are.
    """
    from scipy.spatial import KDTree

    kept = slice(2 + _COARSE**2)
    unsigned = np.where(_FLIPS.min(axis=0)[kept] < 0, np.abs(vectors[:, kept]), vectors[:, kept])
    swapped, upper = unsigned[:, _TRANSPOSED[kept]], (_ROWS < _COLUMNS)[kept]
    coarse = np.where(upper, np.maximum(unsigned, swapped), np.minimum(unsigned, swapped))
    tree, pairs, gaps = KDTree(coarse, leafsize=32), [], []
    for block in blocks(len(vectors)):
        _, found = tree.query(
            coarse[block], 1 + _NEIGHBOURS, eps=1, distance_upper_bound=reach, workers=-1
        )
        rows = np.arange(len(vectors))[block, None]
        proposed = (found < len(vectors)) & (found != rows)
        own = np.column_stack([np.broadcast_to(rows, found.shape)[proposed], found[proposed]])
        apart = distances(vectors[own[:, 0]], vectors[own[:, 1]])
        pairs.append(own[apart < reach])
        gaps.append(apart[apart < reach])
    return np.concatenate(pairs), np.concatenate(gaps)


def _room(vectors: Vectors, rows: Rows, scenes: Rows) -> Vectors:
    """Return, at these rows, the distance to the nearest of a sample of other scenes' photos."""
    sample = np.random.default_rng(0).permutation(len(vectors))[:_AROUND]
    others = vectors[sample]
    views = (np.stack([others, others[:, _TRANSPOSED]])[:, None] * _FLIPS[:, None]).reshape(
        -1, len(_WAVES)
    )
    squares, room = np.square(vectors).sum(axis=1), np.zeros(len(vectors), np.float32)
    for own in (rows[start : start + 128] for start in range(0, len(rows), 128)):
        products = (vectors[own] @ views.T).reshape(len(own), -1, len(sample)).max(axis=1)
        apart = squares[own, None] + squares[sample] - 2 * products
        apart[scenes[own, None] == scenes[sample]] = np.inf
        room[own] = np.sqrt(apart.min(axis=1).clip(0))
    return room


def _standing_apart(count: int, pairs: Rows, gaps: Vectors, reach: float) -> Rows:
    """Link each handful of photos that are far nearer to one another than to any other."""
    from scipy.cluster.hierarchy import DisjointSet
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    graph = coo_array((np.maximum(gaps, _ROUNDING), tuple(pairs.T)), shape=(count, count))
    tree = minimum_spanning_tree(graph).tocoo()
    sets = DisjointSet(np.unique(pairs).tolist())
    widths: dict[int, float] = {}
    links: list[tuple[int, int]] = []

    def close(row: int, gap: float) -> None:
        width = widths.pop(sets[row], np.inf)
        if gap >= _APART * width and sets.subset_size(row) <= FEW:
            links.extend((row, other) for other in sets.subset(row))

    edges = zip(tree.data.tolist(), tree.row.tolist(), tree.col.tolist(), strict=True)
    for gap, one, other in sorted(edges):
        close(one, gap)
        close(other, gap)
        sets.merge(one, other)
        widths[sets[one]] = gap
    for row in list(widths):
        close(row, reach)
    return np.array(links, np.intp).reshape(-1, 2)
