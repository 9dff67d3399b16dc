"""Reading a weights file safely, and finding the state dict in it that fits a network."""

import pickle
import pickletools
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from featherbench.core.errors import FeatherbenchError, some

_ADVICE = "Save model.state_dict() with torch.save or safetensors."

Tensors = dict[str, Tensor]
Location = tuple[str, ...]

_USUAL_KEYS = ("state_dict", "model_state_dict", "model")
_DEEPEST = 4
# What DataParallel, torch.compile and activation checkpointing put into a module's keys.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_checkpoint_wrapped_module)\.")
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|averaged|teacher)(?![a-z])", re.IGNORECASE)

# Training-only classifiers in torchvision's GoogLeNet and Inception checkpoints.
_AUXILIARY = ("aux1.", "aux2.", "AuxLogits.")


class _Inert(list[Any]):
    """A stand-in for a class or function, which does nothing with what it is given."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


class _InertMapping:
    """A stand-in for subclasses of dict, since torch sets items only on its own few types."""

    def __new__(cls, *arguments: object) -> Any:
        mapping: Any = Counter()
        mapping.__setstate__ = lambda state: None
        return mapping


def read_file(path: Path) -> tuple[object, list[str]]:
    """Read a file safely. Return its content, and the pickled classes that were passed over."""
    foreign: list[str] = []
    try:
        with path.open("rb") as file:
            if file.read(9)[8:] == b"{":  # A download's name need not tell its format.
                return load_file(path), []
        try:
            return _load(path, [], _Inert), []
        except pickle.UnpicklingError:
            foreign = _foreign_names(path)
        try:
            return _load(path, foreign, _InertMapping), foreign
        except (pickle.UnpicklingError, TypeError):
            return _load(path, foreign, _Inert), foreign
    except Exception as error:  # Unpickling arbitrary bytes can raise nearly anything.
        cause = (
            f"It holds more than tensors, and {some(foreign, 3)} cannot be passed over"
            if foreign
            else "It is damaged, or is TorchScript, or has a pickle protocol other than torch's"
        )
        raise FeatherbenchError(
            f"{path} cannot be read as weights ({type(error).__name__}). {cause}. {_ADVICE}"
        ) from None


def no_state_dict(path: Path, foreign: list[str]) -> FeatherbenchError:
    found = f" It holds more than tensors: {some(foreign, 3)}, whose code is never run."
    return FeatherbenchError(f"{path} holds no state dict.{found if foreign else ''} {_ADVICE}")


def _load(path: Path, foreign: list[str], stand_in: type) -> object:
    allowed = torch.serialization.safe_globals([(stand_in, name) for name in foreign])
    with allowed, path.open("rb") as file:
        return torch.load(file, map_location="cpu", weights_only=True)


def _foreign_names(path: Path) -> list[str]:
    if zipfile.is_zipfile(path):
        return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    # torch cannot list those of its older format, in which the content is the fourth pickle.
    with path.open("rb") as file:
        steps = [step for _ in range(4) for step in pickletools.genops(file)]
    names = {str(name).replace(" ", ".") for code, name, _ in steps if code.name == "GLOBAL"}
    known = ("torch._utils.", "collections.OrderedDict")
    return sorted(name for name in names if not (name.startswith(known) or "Storage" in name))


@dataclass(frozen=True)
class StateDict:
    """A state dict found in a file.

    ``label`` says where in the file it lies. ``beside`` lists keys that lacked its prefix.
    """

    label: str
    tensors: Tensors
    beside: list[str]


def read_state_dicts(path: Path, keys: Collection[str], fewest: int) -> list[StateDict]:
    """Find what could be the weights of a network with these keys, the likeliest first.

    A prefix is taken off if that leaves more than ``fewest`` of the keys.
    """
    content, foreign = read_file(path)
    usual = _usual_place(content)
    found = [
        (place, state)
        for place, tensors in _dicts_of_tensors(content, ())
        for state in _by_prefix(place, tensors, keys, fewest)
    ]
    if not found:
        raise no_state_dict(path, foreign)
    found.sort(key=lambda each: (each[0] != usual, bool(_AVERAGED.search(each[1].label))))
    return [state for _, state in found]


def _usual_place(content: Any) -> Location:
    place: Location = ()
    for key in _USUAL_KEYS:
        if isinstance(content, dict) and isinstance(content.get(key), dict):
            content, place = content[key], (*place, key)
    return place


def _dicts_of_tensors(content: object, place: Location) -> Iterator[tuple[Location, Tensors]]:
    if len(place) > _DEEPEST or not isinstance(content, dict | list | tuple):
        return
    items = list(content.items() if isinstance(content, dict) else enumerate(content))
    if tensors := {k: v for k, v in items if isinstance(k, str) and isinstance(v, Tensor)}:
        yield place, tensors
    for key, value in items:
        if not str(key).startswith("optimizer"):
            yield from _dicts_of_tensors(value, (*place, str(key)))


def _by_prefix(
    place: Location, tensors: Tensors, keys: Collection[str], fewest: int
) -> Iterator[StateDict]:
    unwrapped = {_WRAPPERS.sub("", key): key for key in keys}

    def own_name(key: str) -> str:
        plain = _WRAPPERS.sub("", key)
        return key if key in keys else unwrapped.get(plain, plain)

    counts = Counter(
        key[:at]
        for key in tensors
        for at in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[at:] in keys or (not _WRAPPERS.match(key[at:]) and own_name(key[at:]) in keys)
    )
    prefixes = sorted((each for each, count in counts.items() if count > fewest), key=len) or [""]
    for prefix in prefixes:
        inner = tuple(each for each in prefixes if each.startswith(prefix) and each != prefix)
        taken = {
            key: key.removeprefix(prefix)
            for key in tensors
            if key.startswith(prefix) and (key[len(prefix) :] in keys or not key.startswith(inner))
        }
        yield StateDict(
            label="/".join([*place, f"{prefix}*"] if prefix else place) or "the top level",
            tensors={own_name(short): tensors[key] for key, short in taken.items()},
            beside=[key for key in tensors if key not in taken and not _is_counter(key)],
        )


def _is_counter(key: str) -> bool:
    """Say whether thop, or torch's weight averaging, left this key. It holds no weight."""
    return key.rpartition(".")[2] in ("total_ops", "total_params", "n_averaged")


@dataclass(frozen=True)
class Match:
    """How a state dict fits a network.

    ``given`` is what would be loaded. ``new`` lists the head's hidden layers, if it is not.
    """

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
        """Work out what a network needs of a weights file.

        ``wider`` is the same network with more classes.
        """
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

    def fit(self, tensors: Tensors) -> Match:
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
        return Match(
            given=given,
            lacking=[key for key in needed if key not in given and key not in new],
            extra=[key for key in given if key not in own],
            misshapen=[key for key in given if key in own and key not in alike],
            new=new,
        )

    def _is_spare(self, key: str) -> bool:
        return key.startswith(self.head + _AUXILIARY) or key in self.derived or _is_counter(key)
