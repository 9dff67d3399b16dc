"""The device that a network runs on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.system import has_apple_gpu, nvidia_gpu


def choose_device(wanted: str) -> torch.device:
    """Return the device that ``compute.device`` names, or for ``auto`` the best one here."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    chosen = next(name for name, here in present.items() if here) if wanted == "auto" else wanted
    if not present[chosen]:
        raise FeatherbenchError(
            f"compute.device: torch finds no {wanted} device here. Set it to auto or cpu."
            + (_unusable_gpu() or "")
        )
    if (wanted, chosen) == ("auto", "cpu") and (unusable := _unusable_gpu()):
        note(f"note: training on the CPU.{unusable}")
    return torch.device(chosen)


def multiplies_in_bf16(device: torch.device) -> bool:
    """Say whether this is a CPU with bf16 instructions. Without them, bf16 is slower than FP32."""
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _unusable_gpu() -> str | None:
    if (name := nvidia_gpu()) and not torch.cuda.is_available():
        cause = (
            f"the driver does not run its CUDA {torch.version.cuda}. Update the driver, or install "
            "a torch for an older CUDA"
            if torch.version.cuda
            else "it was built without CUDA. Install a CUDA build"
        )
        return f" There is a GPU ({name}), but torch {torch.__version__} cannot use it: {cause}."
    if has_apple_gpu() and not torch.backends.mps.is_available():
        return f" This Mac has a GPU, but torch {torch.__version__} cannot use it. Update macOS."
    return None


@contextmanager
def without_tf32() -> Iterator[None]:
    """Compute float32 in full within the block.

    By default, float32 convolutions on a recent GPU keep only 10 bits of each number.
    """
    switches: list[Any] = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    before = [switch.fp32_precision for switch in switches]
    for switch in switches:
        switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision
