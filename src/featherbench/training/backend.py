"""Choosing the device, the precision and the fast paths of a run."""

from dataclasses import dataclass, replace

import torch
from torch import nn

from featherbench.core.errors import note
from featherbench.core.shape import InputShape
from featherbench.models.devices import choose_device
from featherbench.training.config import Compute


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
