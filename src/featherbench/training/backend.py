"""Choosing the device, the precision and the fast paths of a run."""

from dataclasses import dataclass

import torch

from featherbench.core.errors import FeatherbenchError, note
from featherbench.training.config import Compute


@dataclass(frozen=True)
class Backend:
    device: torch.device
    precision: str
    resident_data: bool
    cuda_graph: bool

    @property
    def is_mps(self) -> bool:
        return self.device.type == "mps"

    @property
    def memory_format(self) -> torch.memory_format:
        # Channels-last has given wrong batch-norm gradients on MPS (pytorch/pytorch#175189).
        return torch.contiguous_format if self.is_mps else torch.channels_last

    def autocast(self) -> torch.autocast:
        dtype = torch.float16 if self.precision == "fp16" else torch.bfloat16
        mixed = self.precision != "fp32"
        # A captured graph must not keep casts of weights that each step changes.
        return torch.autocast(self.device.type, dtype, mixed, cache_enabled=not self.cuda_graph)


def choose_device(wanted: str) -> torch.device:
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if wanted == "auto":
        return torch.device(next(name for name, here in present.items() if here))
    if not present[wanted]:
        raise FeatherbenchError(
            f"compute.device: torch finds no {wanted} device here. Set it to auto or cpu."
        )
    return torch.device(wanted)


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
    )


def _choose_precision(wanted: str, device: torch.device) -> str:
    if device.type == "cuda":
        supported = wanted != "bf16" or torch.cuda.is_bf16_supported()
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
