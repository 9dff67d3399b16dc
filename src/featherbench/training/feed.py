"""Getting stored images to the device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featherbench.training.backend import Backend

_MOST_OF_FREE_MEMORY = 0.4
_UPLOAD_BYTES = 2**26


class Feed:
    """Serves rows of a store: from the device if they live there, else from the mapped file."""

    def __init__(self, images: NDArray[np.uint8], backend: Backend) -> None:
        self.images, self.device = images, backend.device
        self.resident: Tensor | None = None
        if backend.resident_data:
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


def upload(images: NDArray[np.uint8], device: torch.device) -> Tensor:
    """Copy a store in pieces, so that the host never holds all of it."""
    whole = torch.empty(images.shape, dtype=torch.uint8, device=device)
    piece = max(1, _UPLOAD_BYTES // images[0].nbytes)
    for start in range(0, len(images), piece):
        whole[start : start + piece] = torch.tensor(images[start : start + piece])
    return whole
