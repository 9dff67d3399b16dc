"""Speed-ups and work-arounds for training on a CPU.

``tune_allocator``: left alone, glibc maps each step's large tensors anew and hands them back
afterwards, so that much of a step goes to page faults.

``use_centre_taps``: small images shrink to one pixel in a network's last stages, where all of a
kernel but its centre meets padding. The CPU's convolution still reorders and sweeps the whole
kernel there, which can take most of a step.

``subsample_first``: oneDNN corrupts memory in the channels-last gradient of a strided 1 x 1
convolution with fewer input channels than a vector holds, as in the stems of FastViT and MobileOne.
Skipping the pixels first gives the same result.
"""

import ctypes
import mmap
import platform
from functools import cache, partial
from pathlib import Path
from typing import TypeGuard

import psutil
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

from featherbench.core.errors import note

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_MOST_HUGE_BYTES = 8 * 2**30
_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def tune_allocator() -> list[str]:
    """Return the names of the fast paths that took effect."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # A preloaded allocator takes over malloc, and would ignore these settings.
        replaced = any(hasattr(libc, name) for name in ("mallctl", "tc_malloc", "mi_malloc"))
        if not replaced and libc.mallopt(_M_MMAP_MAX, 0) and libc.mallopt(_M_TRIM_THRESHOLD, -1):
            return ["kept_pages", "huge_pages"] if _ask_for_huge_pages() else ["kept_pages"]
    note("note: the allocator is not glibc's, so training runs without its page tuning.")
    return []


@cache
def _ask_for_huge_pages() -> bool:
    """Grow the heap ahead of need and mark the new part. It takes no memory until it is used."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    size = min(_MOST_HUGE_BYTES, psutil.virtual_memory().available // 2)
    offered = _HUGE_PAGES.exists() and b"[never]" not in _HUGE_PAGES.read_bytes()
    if not offered or not (block := libc.malloc(ctypes.c_size_t(size))):
        return False
    start = ctypes.c_void_p(block + -block % mmap.PAGESIZE)
    failed = libc.madvise(start, ctypes.c_size_t(size - mmap.PAGESIZE), mmap.MADV_HUGEPAGE)
    libc.free(ctypes.c_void_p(block))
    return not failed


def use_centre_taps(model: nn.Module) -> bool:
    """Change how the model computes, but not what. Return whether any layer could be changed."""
    convolutions = [layer for layer in model.modules() if _qualifies(layer)]
    for layer in convolutions:
        layer.__dict__["forward"] = partial(_forward, layer)
    return bool(convolutions)


def _qualifies(layer: nn.Module) -> TypeGuard[nn.Conv2d]:
    return (
        type(layer) is nn.Conv2d
        and layer.padding_mode == "zeros"
        and layer.dilation == (1, 1)
        and layer.padding == tuple((side - 1) / 2 for side in layer.kernel_size)
        and (layer.groups == 1 or layer.groups == layer.in_channels == layer.out_channels)
    )


def _forward(layer: nn.Conv2d, features: Tensor) -> Tensor:
    if features.shape[1:] != (layer.in_channels, 1, 1):
        return nn.Conv2d.forward(layer, features)
    height, width = layer.kernel_size
    # Indexed in the order that it is stored, so that its gradient needs no reordering.
    centre = layer.weight.permute(0, 2, 3, 1)[:, height // 2, width // 2]
    values = features.flatten(1)
    if layer.groups == 1:
        values = linear(values, centre, layer.bias)
    else:
        values = values * centre.T if layer.bias is None else values * centre.T + layer.bias
    # These strides are the channels-last ones, which the next layers go by.
    return values[:, None, None].permute(0, 3, 1, 2)


_WIDEST_VECTOR = 16


def subsample_first(model: nn.Module) -> None:
    for layer in model.modules():
        if (
            isinstance(layer, nn.Conv2d)
            and layer.kernel_size == (1, 1) != layer.stride
            and layer.padding in ((0, 0), "valid")
            and 1 < layer.weight.shape[1] < _WIDEST_VECTOR
        ):
            layer.__dict__["_conv_forward"] = partial(_convolve, layer)


def _convolve(layer: nn.Conv2d, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    down, across = layer.stride
    return conv2d(features[..., ::down, ::across], weight, bias, groups=layer.groups)
