"""A run's device and precision, how images reach the device, and CUDA graphs."""

import pickle
import random
import warnings
from collections.abc import Callable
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
    resident_data: bool
    cuda_graph: bool
    channels_last: bool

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
        return torch.autocast(self.device.type, dtype, mixed, cache_enabled=not self.cuda_graph)


def choose_backend(compute: Compute) -> Backend:
    device = choose_device(compute.device)
    on_cuda = device.type == "cuda"
    if not on_cuda and (compute.cuda_graph or compute.resident_data):
        note(f"note: cuda_graph and resident_data need CUDA; training on {device} without them.")
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    return Backend(
        device=device,
        precision=_choose_precision(compute.precision, device),
        resident_data=on_cuda and compute.resident_data,
        cuda_graph=on_cuda and compute.cuda_graph,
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
    """A source of a store's rows: the device if they live there, else the mapped file."""

    def __init__(self, images: Images, backend: Backend) -> None:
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


def upload(images: Images, device: torch.device) -> Tensor:
    """Copy a store in pieces, so that the host never holds all of it."""
    whole = torch.empty(images.shape, dtype=torch.uint8, device=device)
    piece = max(1, _UPLOAD_BYTES * len(images) // images.nbytes)
    for start in range(0, len(images), piece):
        rows = np.arange(start, min(start + piece, len(images)))
        whole[start : start + piece] = torch.tensor(images[rows])
    return whole


_WARMUP_STEPS = 3


class GraphedStep:
    """A wrapper for a step whose arguments keep their shapes. Each call is exactly one step.

    A graph repeats the kernels of one step and none of its Python. So a step that reads a value
    from the device, or draws a random number on the host, is never captured.
    """

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self.step = step
        self.calls = 0
        self.capturable = True
        self.stream = torch.cuda.Stream()
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *batch: Tensor) -> Tensor:
        if not self.capturable:
            return self.step(*batch)
        self.calls += 1
        if self.calls <= _WARMUP_STEPS:
            return self._warm_up(batch)
        if self.graph is None:
            self.batch, self.graph = [tensor.clone() for tensor in batch], torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.loss = self.step(*self.batch)
        for held, tensor in zip(self.batch, batch, strict=True):
            held.copy_(tensor)
        self.graph.replay()
        return self.loss

    def _warm_up(self, batch: tuple[Tensor, ...]) -> Tensor:
        """Run eagerly on the capture's stream, where the optimizer's state must be made."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            # The first steps also set things up, which may wait for the device.
            loss = self._watch(batch) if self.calls == _WARMUP_STEPS else self.step(*batch)
        torch.cuda.synchronize()
        return loss

    def _watch(self, batch: tuple[Tensor, ...]) -> Tensor:
        """Run a step, and find out whether the host takes part in it."""
        before = _host_random_state()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            caught.clear()  # Turning the mode on has a warning of its own.
            try:
                loss = self.step(*batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        # torch gives these warnings no class of their own.
        waits = any("synchronizing CUDA operation" in str(each.message) for each in caught)
        if waits or _host_random_state() != before:
            self.capturable = False
            cause = "waits for the GPU" if waits else "draws random numbers on the CPU"
            note(f"note: training without a CUDA graph, which is slower, since the model {cause}.")
        return loss


def _host_random_state() -> bytes:
    states = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()
    return pickle.dumps(states)
