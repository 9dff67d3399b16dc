"""Finding near-duplicate photos: resized, recompressed, brightened or mirrored."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 16  # Of a signature, in pixels.
BYTES = 16  # Of a fingerprint.

# A copy is this much nearer than the more alike of a set's unrelated images are. The limit has to
# follow the set, since two trousers on black are more alike than a photo and its JPEG.
_NEARER = 0.18
_SAMPLE, _MORE_ALIKE = 200, 25
_LEAST_NEAR = 0.01
# Copies form chains, so each image need be compared only with its likeliest few.
_NEIGHBOURS = 8
# A larger set than this may not hold most of a class.
_FEW = 10
# In grey levels. Less contrast than this is noise, and is not magnified.
_LEAST_CONTRAST = 2
# Plain pictures differ only in colour: this many levels of it count as a distance of 1.
_COLOUR_LEVELS = 400
# How many waves across are kept of brightness, and of colour, which JPEG blurs more.
_FINE, _COARSE = 12, 4
_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)
_BLOCK = 512

_ROWS, _COLUMNS, _PLANES = np.transpose(
    sorted(
        (at for at in np.ndindex(_FINE, _FINE, 3) if not at[2] or max(at[:2]) < _COARSE),
        key=lambda at: (any(at[:2]), at[2], max(at[:2])),
    )
)
# Mirroring a picture turns over its odd waves.
_MIRROR = np.where(_COLUMNS % 2, -1, 1).astype(np.float32)


def signature(pixels: NDArray[np.uint8] | Image.Image) -> NDArray[np.uint8]:
    """Shrink an RGB image to the ``[SIDE, SIDE, 3]`` thumbnail by which it is compared."""
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def find_copies(wanted: NDArray[np.uint8], known: NDArray[np.uint8]) -> Iterator[tuple[int, int]]:
    """Yield each pair of positions at which a signature in ``wanted`` copies one in ``known``."""
    for ours, theirs, _ in _matches(wanted, known):
        yield from zip(ours.tolist(), theirs.tolist(), strict=True)


def copy_sets(
    signatures: NDArray[np.uint8], labels: Sequence[str], told: Iterable[list[int]] = ()
) -> list[list[int]]:
    """Group the positions that chains of copies join, or that are ``told`` to belong together.

    Under a fixed camera, a chain can swallow a class. Only its closest links are then believed.
    """
    ours, theirs, gaps = map(np.concatenate, zip(*_matches(signatures, signatures), strict=True))
    classes = np.unique(labels, return_inverse=True)[1]
    totals = np.bincount(classes)
    while True:
        parts = components(len(signatures), ours, theirs)
        (part, label), counts = np.unique([parts, classes], axis=1, return_counts=True)
        swollen = np.isin(parts[ours], part[(counts > _FEW) & (2 * counts > totals[label])])
        if not (doubted := swollen & (gaps > 0)).any():
            break
        kept = ~doubted | (gaps < gaps[doubted].max() / 2)
        ours, theirs, gaps = ours[kept], theirs[kept], gaps[kept]
    more = np.array([(rows[0], row) for rows in told for row in rows], int).reshape(-1, 2)
    parts = components(len(signatures), np.r_[ours, more[:, 0]], np.r_[theirs, more[:, 1]])
    sets: dict[int, list[int]] = {}
    for row in np.flatnonzero(np.bincount(parts)[parts] > 1).tolist():
        sets.setdefault(parts[row], []).append(row)
    return list(sets.values())


def components(count: int, ours: NDArray[Any], theirs: NDArray[Any]) -> NDArray[np.integer]:
    """Number the connected component of each position, given the two ends of each link."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(ours)), (ours, theirs)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def _matches(
    wanted: NDArray[np.uint8], known: NDArray[np.uint8]
) -> Iterator[tuple[NDArray[Any], ...]]:
    """Return the matching pairs' positions in each set, and their distances.

    A tree of coarse detail proposes the pairs.
    """
    from scipy.spatial import KDTree

    def coarse(signatures: NDArray[np.uint8]) -> NDArray[np.float32]:
        blocks = range(0, len(signatures), _BLOCK)
        return np.concatenate([_coarse(_vectors(signatures[at : at + _BLOCK])) for at in blocks])

    near, tree = _near(known), KDTree(coarse(known), leafsize=32)
    for start in range(0, len(wanted), _BLOCK):
        block = wanted[start : start + _BLOCK]
        points = tree.data[start : start + _BLOCK] if wanted is known else coarse(block)
        _, found = tree.query(points, _NEIGHBOURS, 0.5, distance_upper_bound=near, workers=-1)
        proposed = found < len(known)
        if wanted is known:
            proposed &= found != start + np.arange(len(block))[:, None]
        ours, theirs = np.nonzero(proposed)[0], found[proposed]
        others, own = _vectors(known[theirs]), _vectors(block[ours])
        gaps = np.fmin(*(np.linalg.norm(others - view, axis=1) for view in (own, own * _MIRROR)))
        yield start + ours[gaps < near], theirs[gaps < near], gaps[gaps < near]


def _near(known: NDArray[np.uint8]) -> float:
    from scipy.spatial.distance import pdist

    gaps = pdist(_vectors(known[np.random.default_rng(0).permutation(len(known))[:_SAMPLE]]))
    # Among a handful of images, most pairs may be copies.
    usual = np.percentile(gaps, _MORE_ALIKE) if len(known) > 2 * _FEW else gaps.max(initial=1)
    return max(_LEAST_NEAR, _NEARER * float(usual))


def _vectors(signatures: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Describe each picture as a vector.

    It holds the mean colour, and then cosine waves of length 1 in all, the longest of them first.
    """
    from scipy.fft import dctn

    waves = dctn(signatures @ _YCBCR.T, axes=(1, 2), norm="ortho")
    vectors = waves[:, _ROWS, _COLUMNS, _PLANES]
    length = np.linalg.norm(vectors[:, 3:], axis=1, keepdims=True)
    vectors[:, 3:] /= np.maximum(length, _LEAST_CONTRAST * SIDE)
    vectors[:, :3] /= SIDE * _COLOUR_LEVELS
    return vectors


def _coarse(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Reduce the vectors to their coarse detail.

    The results are the same for a mirror image, and never further apart than the vectors are.
    """
    return np.where(_MIRROR < 0, np.abs(vectors), vectors)[:, : 2 + _COARSE**2]


def fingerprints_of(images: Iterable[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    """Fingerprint each image, as one row of ``BYTES``."""
    return np.fromiter((fingerprint(signature(each)) for each in images), (np.uint8, BYTES))


def fingerprint(thumbnail: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Fingerprint a picture by the signs of its longest cosine waves in grey.

    A plain picture gets its exact hash.
    """
    grey = thumbnail.mean(axis=2)
    if grey.std() < _LEAST_CONTRAST:
        return np.frombuffer(hashlib.sha256(thumbnail.tobytes()).digest()[:BYTES], np.uint8)
    return np.packbits(_waves() @ grey.ravel() > 1e-6)


@cache
def _waves() -> NDArray[np.float64]:
    steps = np.arange(SIDE)
    cosines = np.cos(np.pi * np.outer(steps, steps + 0.5) / SIDE)
    longest = np.argsort(np.add.outer(steps**2, steps**2), axis=None, kind="stable")
    return np.asarray(np.kron(cosines, cosines)[longest[1 : 1 + 8 * BYTES]], np.float64)
