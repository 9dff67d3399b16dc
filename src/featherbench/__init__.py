"""Which small image classifier should I ship, and how sure am I?

The names in ``__all__`` are the Python interface. Every submodule is private.
"""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from featherbench.core.errors import calm_early_interrupts

if TYPE_CHECKING:
    from featherbench.core.errors import FeatherbenchError
    from featherbench.data.images import read_image
    from featherbench.inference.classifier import load
    from featherbench.stats.paired import Comparison, compare
    from featherbench.study import Study

__all__ = ["Comparison", "FeatherbenchError", "Study", "compare", "load", "read_image"]
calm_early_interrupts()
__version__ = version("featherbench")

# Every stage imports this package, and should not pay for layers that it does not run.
_HOMES = {
    "Comparison": "stats.paired",
    "FeatherbenchError": "core.errors",
    "Study": "study",
    "compare": "stats.paired",
    "load": "inference.classifier",
    "read_image": "data.images",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
