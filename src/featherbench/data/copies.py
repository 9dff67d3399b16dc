"""Finding near-copies of photos: resized, recompressed, brightened or mirrored ones."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 16

# A copy is this much nearer than unrelated images of the same set are. The limit has to follow the
# set, since two trousers on black are more alike than a photo and its JPEG.
_NEARER = 0.3
_UNRELATED = 100
_LEAST_NEAR = 0.05
# In grey levels. Less contrast than this is noise, and is not magnified.
_LEAST_CONTRAST = 2
# Plain pictures differ only in colour: this many levels of it count as a distance of 1.
_COLOUR_LEVELS = 400
# How many waves across are kept of brightness, and of colour, which JPEG blurs more.
_FINE, _COARSE = 12, 4
_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)
_BLOCK = 512


def signature(pixels: NDArray[np.uint8] | Image.Image) -> NDArray[np.uint8]:
    """An RGB image as the ``[SIDE, SIDE, 3]`` thumbnail by which it is compared."""
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def find_copies(wanted: NDArray[np.uint8], known: NDArray[np.uint8]) -> Iterator[tuple[int, int]]:
    """Each pair of positions at which a signature in ``wanted`` copies one in ``known``.

    A tree over the coarsest detail rules out most pairs, and cannot rule out a true one.
    """
    from scipy.spatial import KDTree

    if not len(known):
        return
    near = _near(known)
    blocks = range(0, len(known), _BLOCK)
    tree = KDTree(np.concatenate([_coarse(_vectors(known[at : at + _BLOCK])) for at in blocks]))
    for start in range(0, len(wanted), _BLOCK):
        block = wanted[start : start + _BLOCK]
        views = _vectors(block), _vectors(block[:, :, ::-1])
        nearby = [tree.query_ball_point(_coarse(view), near) for view in views]
        for at, (plain, mirrored) in enumerate(zip(*nearby, strict=True)):
            if others := sorted({*plain, *mirrored}):
                theirs = _vectors(known[others])
                gaps = [np.linalg.norm(theirs - view[at], axis=1) for view in views]
                yield from ((start + at, others[i]) for i in np.flatnonzero(np.fmin(*gaps) < near))


def _near(known: NDArray[np.uint8]) -> float:
    """From each image's nearest in a sample, which is too sparse to hold many copies."""
    from scipy.spatial.distance import pdist, squareform

    sample = _vectors(known[np.sort(np.random.default_rng(0).permutation(len(known))[:_UNRELATED])])
    gaps = squareform(pdist(sample))
    nearest = np.where(gaps > _LEAST_NEAR, gaps, 2**0.5).min(axis=1)
    return max(_LEAST_NEAR, _NEARER * float(np.median(nearest)))


def _vectors(signatures: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The mean colour, and then cosine waves of length 1 in all, the longest of them first."""
    from scipy.fft import dctn

    waves = dctn(signatures @ _YCBCR.T, axes=(1, 2), norm="ortho")
    longest = np.argsort(np.maximum(*np.indices((SIDE, SIDE))), axis=None, kind="stable")
    waves = waves.reshape(len(signatures), -1, 3)[:, longest]
    detail = np.hstack(
        [waves[:, 1 : _FINE**2, 0], *waves[:, 1 : _COARSE**2, 1:].transpose(2, 0, 1)]
    )
    length = np.maximum(np.linalg.norm(detail, axis=1, keepdims=True), _LEAST_CONTRAST * SIDE)
    return np.hstack([waves[:, 0] / (SIDE * _COLOUR_LEVELS), detail / length])


def _coarse(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return vectors[:, : 2 + _COARSE**2]
