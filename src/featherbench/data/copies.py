"""Finding near-copies of photos: resized, recompressed, brightened or mirrored ones."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 16

# Between vectors of length 1. It is a correlation of about 0.95 between two thumbnails.
_NEAR = 0.33
# In grey levels. Less contrast than this is noise, and is not magnified.
_LEAST_CONTRAST = 2
# Plain pictures differ only in colour: this many levels of it count as a distance of 1.
_COLOUR_LEVELS = 400
_COARSE = 4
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
    blocks = range(0, len(known), _BLOCK)
    tree = KDTree(np.concatenate([_coarse(_vectors(known[at : at + _BLOCK])) for at in blocks]))
    for start in range(0, len(wanted), _BLOCK):
        block = wanted[start : start + _BLOCK]
        views = _vectors(block), _vectors(block[:, :, ::-1])
        nearby = [tree.query_ball_point(_coarse(view), _NEAR) for view in views]
        for at, (plain, mirrored) in enumerate(zip(*nearby, strict=True)):
            if others := sorted({*plain, *mirrored}):
                theirs = _vectors(known[others])
                gaps = [np.linalg.norm(theirs - view[at], axis=1) for view in views]
                yield from ((start + at, others[i]) for i in np.flatnonzero(np.fmin(*gaps) < _NEAR))


def _vectors(signatures: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Cosine coefficients, scaled to length 1 but for the first three, which hold the colour."""
    from scipy.fft import dctn

    waves = dctn(signatures.astype(np.float32), axes=(1, 2), norm="ortho")
    waves = waves.reshape(len(signatures), -1)
    length = np.linalg.norm(waves[:, 3:], axis=1, keepdims=True)
    waves[:, 3:] /= np.maximum(length, _LEAST_CONTRAST * waves.shape[1] ** 0.5)
    waves[:, :3] /= SIDE * _COLOUR_LEVELS
    return waves


def _coarse(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """The longest waves in grey. As a projection, it never lengthens a distance."""
    waves = vectors.reshape(-1, SIDE, SIDE, 3)[:, :_COARSE, :_COARSE]
    return waves.sum(axis=3).reshape(len(vectors), -1) / 3**0.5
