"""Whether a state dict fits a network: every weight outside the head, and no others."""

from dataclasses import dataclass
from typing import Self

from torch import nn

from featherbench.core.errors import some
from featherbench.models.state_dicts import Tensors, is_counter

# Training-only classifiers in torchvision's GoogLeNet checkpoint.
_AUXILIARY = ("aux1.", "aux2.")


@dataclass(frozen=True)
class Fit:
    """``given`` is what would be loaded. ``new`` lists the head's hidden layers, if it is not."""

    given: Tensors
    lacking: list[str]
    extra: list[str]
    misshapen: list[str]
    new: list[str]

    @property
    def faults(self) -> str:
        """Empty for a state dict that fits."""
        faults = {
            "lacks": self.lacking,
            "has extra keys": self.extra,
            "has another shape for": self.misshapen,
        }
        return "; ".join(f"it {fault} {some(keys, 3)}" for fault, keys in faults.items() if keys)


@dataclass(frozen=True)
class Needs:
    """What a network needs of a file.

    ``per_class`` holds the keys whose shape follows the classes, ``head`` the prefixes of the
    modules around them, and ``derived`` the buffers that the network computes for itself.
    """

    own: Tensors
    per_class: set[str]
    head: tuple[str, ...]
    derived: set[str]

    @classmethod
    def of(cls, model: nn.Module, wider: nn.Module, from_library: bool) -> Self:
        """``wider`` is the same network with more classes."""
        own, other = model.state_dict(), wider.state_dict()
        per_class = {key for key in own if key not in other or own[key].shape != other[key].shape}
        # A library's head is a child of the model. A user's child may be the whole network.
        split = str.partition if from_library else str.rpartition
        head = tuple({f"{split(key, '.')[0]}." for key in per_class})
        derived = {key for key, _ in model.named_buffers(remove_duplicate=False)} - own.keys()
        return cls(own, per_class, head, derived)

    @property
    def keys(self) -> list[str]:
        return [
            key
            for key in self.own
            if key not in self.per_class and not key.endswith("num_batches_tracked")
        ]

    def fit(self, tensors: Tensors) -> Fit:
        own, needed = self.own, self.keys
        given = {
            key: tensor
            for key, tensor in tensors.items()
            if key not in self.per_class and (key in own or not self._is_spare(key))
        }
        alike = {key for key in given if key in own and given[key].shape == own[key].shape}
        hidden = [key for key in needed if key.startswith(self.head)]
        new = [] if alike.issuperset(hidden) else hidden
        if new:
            given = {key: tensor for key, tensor in given.items() if not key.startswith(self.head)}
        return Fit(
            given=given,
            lacking=[key for key in needed if key not in given and key not in new],
            extra=[key for key in given if key not in own],
            misshapen=[key for key in given if key in own and key not in alike],
            new=new,
        )

    def _is_spare(self, key: str) -> bool:
        return key.startswith(self.head + _AUXILIARY) or key in self.derived or is_counter(key)
