"""Choosing the device, the precision and the fast paths of a run."""

import ctypes
import platform
from dataclasses import dataclass

import torch

from featherbench.core.errors import FeatherbenchError, note
from featherbench.training.config import Compute

# From this many 224 px images on, compiling repays its minutes even if the run stops early.
_COMPILE_FROM_PIXELS = 300_000 * 224**2

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    compile: bool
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


def choose_runtime(compute: Compute, pixels_to_train: int) -> Runtime:
    """The choice rests on the run's size, never on a timing, so that a run repeats exactly."""
    device = choose_device(compute.device)
    on_cuda = device.type == "cuda"
    if not on_cuda and (compute.cuda_graph or compute.resident_data):
        note(f"note: cuda_graph and resident_data need CUDA; training on {device} without them.")
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    repays = device.type == "cpu" and pixels_to_train >= _COMPILE_FROM_PIXELS
    return Runtime(
        device=device,
        precision=_choose_precision(compute.precision, device),
        compile=compute.compile == "always" or (compute.compile == "auto" and repays),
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


def keep_freed_pages() -> bool:
    """Have glibc's malloc reuse freed activations instead of handing them back to the kernel.

    Otherwise each step maps its tensors anew, and spends much of its time in page faults.
    """
    if platform.libc_ver()[0] == "glibc":
        process = ctypes.CDLL(None)
        # A preloaded allocator takes over malloc, and would ignore these settings.
        replaced = any(hasattr(process, name) for name in ("mallctl", "tc_malloc", "mi_malloc"))
        if not replaced:
            return bool(process.mallopt(_M_MMAP_MAX, 0) and process.mallopt(_M_TRIM_THRESHOLD, -1))
    note("note: the allocator is not glibc's, so training runs without its page tuning.")
    return False
