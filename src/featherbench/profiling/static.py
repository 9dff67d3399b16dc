"""Costs that are the same on every machine."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from featherbench.core.errors import FeatherbenchError
from featherbench.profiling.operators import FREE, MACS


class CounterError(FeatherbenchError):
    """The counter is at fault, and not the model that it was given."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"GMACs cannot be counted with torch {torch.__version__}: {cause}. This is a fault in "
            "featherbench: upgrade it, or install the torch that its requirements.txt names."
        )


def count_fields(model: nn.Module, name: str, image: torch.Tensor) -> list[dict[str, Any]]:
    """The fields of a model's rows for ``params``, ``fp32_mib`` and ``gmacs``."""
    params = count_parameters(model)
    try:
        gmacs: dict[str, Any] = dict(
            zip(("value", "uncounted"), count_gmacs(model, image), strict=True)
        )
    except CounterError:
        raise
    except Exception as error:  # A model that runs may still fail while watched, in any way.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        gmacs = {"value": None, "reason": f"{name} fails while counted: {cause}"}
    return [
        {"resource": "params", "value": params},
        {"resource": "fp32_mib", "value": params * torch.float32.itemsize / 2**20},
        {"resource": "gmacs", **gmacs},
    ]


def count_parameters(model: nn.Module) -> int:
    """Every parameter once, frozen or shared. Buffers such as batch-norm statistics are not."""
    return sum(parameter.numel() for parameter in model.parameters())


def count_gmacs(model: nn.Module, image: torch.Tensor) -> tuple[float, dict[str, int]]:
    """The count of a pass in eval mode, and the operators it leaves out with how often each ran.

    ``image`` is ``[1, 3, height, width]``. One multiply-accumulate is one MAC. Any error other
    than a ``CounterError`` is the model's.
    """
    _check_counter()
    tally = _watch(model.eval(), image)
    if tally.fault:
        raise CounterError(tally.fault)
    return tally.macs / 1e9, dict(sorted(tally.uncounted.items()))


class _Tally(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.macs = 0
        self.uncounted: Counter[str] = Counter()
        self.fault: str | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **kwargs or {})
        name = func.name().partition(".")[0]
        if name in MACS:
            try:
                self.macs += MACS[name](out, *args)
            except Exception as error:  # Raised here, it would pass for the model's own.
                self.fault = f"the formula for {name} failed with {error!r}"
        elif name not in FREE:
            self.uncounted[name] += 1
        return out


def _watch(forward: Callable[[torch.Tensor], object], image: torch.Tensor) -> _Tally:
    # The fast path would hide a transformer layer's activations and additions in one operator.
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        # In inference mode operators arrive whole, before torch splits them into kernels.
        with torch.inference_mode(), _Tally() as tally:
            forward(image)
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
    return tally


def _check_counter() -> None:
    """A torch that shows its operators in another way must not pass for a cheap or faulty model."""

    def forward(ones: torch.Tensor) -> torch.Tensor:
        x = functional.layer_norm(functional.conv2d(ones, ones), [1])
        return functional.linear(functional.scaled_dot_product_attention(x, x, x), ones[0, 0])

    expected = 1 + 4 + 2 + 1  # The convolution, norm, attention and linear layer of one value.
    try:
        tally = _watch(forward, torch.ones(1, 1, 1, 1))
    except Exception as error:
        raise CounterError(f"a trial count failed with {error!r}") from error
    if tally.macs != expected:
        raise CounterError(tally.fault or f"a trial count gave {tally.macs} MACs for {expected}")
