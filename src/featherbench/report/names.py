"""Short names for the models that a search names, whose whole names would cover a figure."""

import re
from collections import Counter
from collections.abc import Mapping

_AFTER_ARCHITECTURE = r"_\w*(?:in\d+k|IMAGENET)\w*?(?:_cut_by_(\d+))?_(\d+(?:x\d+)?px)(_taught)?"


def short_names(architectures: Mapping[str, str]) -> dict[str, str]:
    """Leave out each model's ImageNet tag, unless two of these models differ only in that."""
    short = {model: _short(model, architecture) for model, architecture in architectures.items()}
    uses = Counter(short.values())
    return {model: name if uses[name] == 1 else model for model, name in short.items()}


def _short(model: str, architecture: str) -> str:
    if not (
        found := re.fullmatch(f"(?:tv_)?{re.escape(architecture)}{_AFTER_ARCHITECTURE}", model)
    ):
        return model
    cut, size, taught = found.groups()
    return " ".join(filter(None, (architecture, cut and f"cut {cut}", size, taught and "taught")))
