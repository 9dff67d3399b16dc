"""Getting stored images to the device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featherbench.training.backend import Backend

_MOST_OF_FREE_MEMORY = 0.4
_UPLOAD_BYTES = 2**26


class Joined:
    """Two arrays of images that are read as one, with neither copied."""

    def __init__(self, first: NDArray[np.uint8], second: NDArray[np.uint8]) -> None:
        self.first, self.second = first, second
        self.shape = (len(first) + len(second), *first.shape[1:])
        self.nbytes = first.nbytes + second.nbytes

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: NDArray[np.int64]) -> NDArray[np.uint8]:
        count = len(self.first)
        return np.stack([self.first[at] if at < count else self.second[at - count] for at in rows])


Images = NDArray[np.uint8] | Joined


class Feed:
    """Serves rows of a store: from the device if they live there, else from the mapped file."""

    def __init__(self, images: Images, backend: Backend) -> None:
        self.images, self.device = images, backend.device
        self.resident: Tensor | None = None
        if backend.is_cuda:
            free_bytes, _ = torch.cuda.mem_get_info()
            if images.nbytes <= _MOST_OF_FREE_MEMORY * free_bytes:
                self.resident = upload(images, self.device)

    def __getitem__(self, rows: NDArray[np.int64]) -> Tensor:
        if self.resident is not None:
            return self.resident[self.send(rows)]
        return self.send(self.images[rows])

    def send(self, array: NDArray[np.generic]) -> Tensor:
        """Copy to the device. From pinned memory the copy does not make the host wait."""
        tensor = torch.from_numpy(np.ascontiguousarray(array))
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)


def upload(images: Images, device: torch.device) -> Tensor:
    """Copy a store in pieces, so that the host never holds all of it."""
    whole = torch.empty(images.shape, dtype=torch.uint8, device=device)
    piece = max(1, _UPLOAD_BYTES * len(images) // images.nbytes)
    for start in range(0, len(images), piece):
        rows = np.arange(start, min(start + piece, len(images)))
        whole[start : start + piece] = torch.tensor(images[rows])
    return whole
