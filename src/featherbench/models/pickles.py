"""Reading a weights file. Nothing that a pickle names is imported or run."""

import pickle
import pickletools
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from featherbench.core.errors import FeatherbenchError, some

_ADVICE = "Save model.state_dict() with torch.save or safetensors."


class _Inert(list[Any]):
    """Stands in for a class or function, and does nothing with what it is given."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


class _InertMapping:
    """The same for subclasses of dict, since torch sets items only on its own few types."""

    def __new__(cls, *arguments: object) -> Any:
        mapping: Any = Counter()
        mapping.__setstate__ = lambda state: None
        return mapping


def read_file(path: Path) -> tuple[object, list[str]]:
    """A file's content, and the names of the pickled classes that were passed over in it."""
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
