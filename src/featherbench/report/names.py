"""Short names for the models that a search names, whose whole names would cover a figure."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache

from featherbench.models.checkpoints import as_word, published

_SEARCHED = re.compile(r"(.+?)(?:_cut_by_(\d+))?_(\d+(?:x\d+)?px)(_taught)?")


def short_names(models: Iterable[str]) -> dict[str, str]:
    """Leave out each checkpoint's tag, unless two of these models differ only in that."""
    short = {model: _short(model) for model in models}
    uses = Counter(short.values())
    return {model: name if uses[name] == 1 else model for model, name in short.items()}


def _short(model: str) -> str:
    found = _SEARCHED.fullmatch(model)
    if not found or found[1] not in _architectures():
        return model
    checkpoint, cut, size, taught = found.groups()
    parts = _architectures()[checkpoint], cut and f"cut {cut}", size, taught and "taught"
    return " ".join(filter(None, parts))


@cache
def _architectures() -> dict[str, str]:
    return {as_word(each.model): each.architecture.partition("/")[2] for each in published()}
