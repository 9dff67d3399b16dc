"""Adaptive pooling in plain operators, since those of ONNX and LiteRT take one size of window."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Reduction = Callable[..., Tensor]

_POOLS: dict[Callable[..., Any], tuple[Reduction, Reduction]] = {
    functional.adaptive_avg_pool2d: (functional.avg_pool2d, torch.mean),
    functional.adaptive_max_pool2d: (functional.max_pool2d, torch.amax),
}


class PlainPooling(TorchFunctionMode):
    """A mode within which a trace records the pooling windows that the map's size gives."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _POOLS and args[1] not in (1, (1, 1), [1, 1]):
            return _pooled(args[0], args[1], *_POOLS[func])
        return func(*args, **kwargs or {})


def _pooled(maps: Tensor, size: Any, pool: Reduction, reduce: Reduction) -> Tensor:
    have = [int(side) for side in maps.shape[-2:]]
    asked = size if isinstance(size, Sequence) else (size, size)
    want = [old if new is None else int(new) for old, new in zip(have, asked, strict=True)]
    if not any(old % new for old, new in zip(have, want, strict=True)):
        return pool(maps, [old // new for old, new in zip(have, want, strict=True)])
    for axis, old, new in zip((-2, -1), have, want, strict=True):
        edges = [(at * old // new, -(-(at + 1) * old // new)) for at in range(new)]
        windows = [maps.narrow(axis, start, end - start) for start, end in edges]
        maps = torch.cat([reduce(window, axis, keepdim=True) for window in windows], axis)
    return maps
