"""How the loops in this folder are compiled, and how they see tensors.

Each loop has the channels innermost, where the compiler uses vectors. Each sum is split in a way
that the shapes alone decide, so that the number of threads changes no bit.
"""

from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.float32]
Unrolled = tuple[int, ...]

_OPTIONS: dict[str, Any] = {"cache": True, "error_model": "numpy", "fastmath": {"contract"}}
kernel = numba.njit(parallel=True, **_OPTIONS)
compiled = numba.njit(**_OPTIONS)
in_parallel: Any = numba.prange


def use_torchs_threads() -> None:
    threads = torch.get_num_threads()
    most = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    numba.set_num_threads(min(threads, most))
    # Numba's first call resizes the OpenMP pool that the two share.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


def new_maps(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, memory_format=torch.channels_last)


def pixels(maps: Tensor) -> Floats:
    """As ``[images, height, width, channels]``. Channels-last maps are not copied."""
    return maps.detach().permute(0, 2, 3, 1).contiguous().numpy()


def unrolled(length: int) -> Unrolled:
    """A tuple's length is part of its type, so the compiler can unroll a loop of that length."""
    return (0,) * length
