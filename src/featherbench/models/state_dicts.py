"""Finding a network's state dicts among all else that a training checkpoint holds."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from featherbench.models.pickles import no_state_dict, read_file

Tensors = dict[str, Tensor]
Place = tuple[str, ...]

_USUAL_KEYS = ("state_dict", "model_state_dict", "model")
_DEEPEST = 4
# What DataParallel, torch.compile and activation checkpointing put into a module's keys.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_checkpoint_wrapped_module)\.")
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|averaged|teacher)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class StateDict:
    """``label`` says where in the file it lies. ``beside`` lists keys that lacked its prefix."""

    label: str
    tensors: Tensors
    beside: list[str]


def read_state_dicts(path: Path, keys: Collection[str], fewest: int) -> list[StateDict]:
    """What could be the weights of a network with these keys, the likeliest first.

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


def _usual_place(content: Any) -> Place:
    place: Place = ()
    for key in _USUAL_KEYS:
        if isinstance(content, dict) and isinstance(content.get(key), dict):
            content, place = content[key], (*place, key)
    return place


def _dicts_of_tensors(content: object, place: Place) -> Iterator[tuple[Place, Tensors]]:
    if len(place) > _DEEPEST or not isinstance(content, dict | list | tuple):
        return
    items = list(content.items() if isinstance(content, dict) else enumerate(content))
    if tensors := {k: v for k, v in items if isinstance(k, str) and isinstance(v, Tensor)}:
        yield place, tensors
    for key, value in items:
        if not str(key).startswith("optimizer"):
            yield from _dicts_of_tensors(value, (*place, str(key)))


def _by_prefix(
    place: Place, tensors: Tensors, keys: Collection[str], fewest: int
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
            beside=[key for key in tensors if key not in taken and not is_counter(key)],
        )


def is_counter(key: str) -> bool:
    """Whether thop, or torch's weight averaging, left this key. It holds no weight."""
    return key.rpartition(".")[2] in ("total_ops", "total_params", "n_averaged")
