"""Small arrays as text, so that a bundle's one record can hold them."""

import base64
import zlib

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featherbench.core.errors import FeatherbenchError


def pack(values: NDArray[np.generic], dtype: DTypeLike) -> str:
    """Base64 of zlib, whose checksum also shows damage."""
    return base64.b64encode(zlib.compress(values.astype(dtype).tobytes())).decode()


def unpack(text: str, dtype: DTypeLike, columns: int) -> NDArray[np.generic]:
    try:
        return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).reshape(-1, columns)
    except (ValueError, zlib.error) as error:
        raise FeatherbenchError(
            f"bundle.json is damaged: an array in it cannot be read ({error}). Copy it again."
        ) from None
