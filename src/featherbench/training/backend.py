"""A run's device and precision, and how images reach the device."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from featherbench.core.config import Compute
from featherbench.core.errors import note
from featherbench.core.shape import InputShape
from featherbench.models.devices import choose_device


@dataclass(frozen=True)
class Backend:
    device: torch.device
    precision: str
    channels_last: bool

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def is_mps(self) -> bool:
        return self.device.type == "mps"

    @property
    def memory_format(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def autocast(self) -> torch.autocast:
        dtype = torch.float16 if self.precision == "fp16" else torch.bfloat16
        mixed = self.precision != "fp32"
        # A captured graph must not keep casts of weights that each step changes.
        return torch.autocast(self.device.type, dtype, mixed, cache_enabled=not self.is_cuda)


def choose_backend(compute: Compute) -> Backend:
    device = choose_device(compute.device)
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    return Backend(
        device=device,
        precision=_choose_precision(compute.precision, device),
        # It has given wrong batch-norm gradients on MPS (pytorch/pytorch#175189).
        channels_last=device.type != "mps",
    )


def place(model: nn.Module, backend: Backend, shape: InputShape) -> Backend:
    """Move a model to the device, and go without channels-last if the model cannot take it."""
    model.to(backend.device, memory_format=backend.memory_format)  # type: ignore[call-overload]
    if not backend.channels_last:
        return backend
    images = torch.zeros(2, *shape.chw, device=backend.device)
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        with torch.no_grad():
            for training in (False, True):
                model.train(training)(images.contiguous(memory_format=torch.channels_last))
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].partition(" (")[0]
        note(f"note: training without channels-last, which is slower, since under it: {cause}")
        model.to(memory_format=torch.contiguous_format)
        return replace(backend, channels_last=False)
    finally:
        for buffer, before in buffers:
            buffer.copy_(before)
    return backend


def _choose_precision(wanted: str, device: torch.device) -> str:
    if device.type == "cuda":
        supported = wanted != "bf16" or torch.cuda.is_bf16_supported(including_emulation=False)
        usual = "fp16"
    else:
        supported = wanted == "fp32" or (wanted == "bf16" and _cpu_has_bf16(device))
        usual = "fp32"
    if wanted != "auto" and not supported:
        note(f"note: this {device} has no fast {wanted}; training in {usual}.")
    return wanted if wanted != "auto" and supported else usual


def _cpu_has_bf16(device: torch.device) -> bool:
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


# A store can stream and a model cannot, so the model gets the room.
_MOST_OF_FREE_MEMORY = 0.1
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
    """A source of a store's rows: the device if they live there, else the mapped file."""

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
