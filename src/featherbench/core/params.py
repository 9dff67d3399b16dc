"""Reading ``params.yaml`` into the typed models that each layer owns."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError

from featherbench.core.errors import FeatherbenchError, suggest


class Section(BaseModel):
    """A mapping inside ``params.yaml``. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


# A section whose entries were all deleted is YAML's null.
NullIsEmpty = BeforeValidator(lambda given: {} if given is None else given)


class Params(Section):
    """The top-level keys that one layer reads. The other layers' keys are passed over."""

    model_config = ConfigDict(extra="ignore")

    @classmethod
    def load(cls, root: Path) -> Self:
        return cls.parse(read_params(root / "params.yaml"))

    @classmethod
    def parse(cls, content: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise FeatherbenchError(f"params.yaml: {explain(cls, error)}") from None


def read_params(path: Path) -> dict[str, Any]:
    """Parse with DVC's own YAML library, so that ``3e-4`` and ``no`` mean the same to both."""
    try:
        content = YAML(typ="safe", pure=True).load(path)
    except FileNotFoundError:
        raise FeatherbenchError(
            f"{path} does not exist. Run this inside a study, or start one with "
            "`featherbench init DIR`."
        ) from None
    except YAMLError as error:
        raise FeatherbenchError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(content, dict):
        raise FeatherbenchError(
            f"{path} holds no keys. `featherbench preset quick` writes a whole file."
        )
    return content


def explain(model: type[BaseModel], error: ValidationError, *under: str) -> str:
    """One line for each problem. ``under`` gives the keys above ``model`` in the file."""
    return "\n  ".join(dict.fromkeys(_explain(model, each, under) for each in error.errors()))


def _explain(model: type[BaseModel], details: ErrorDetails, under: tuple[str, ...]) -> str:
    where = ".".join(str(part) for part in (*under, *details["loc"]) if part != "[key]")
    given = details["input"]
    match details["type"]:
        case "extra_forbidden":
            known = _keys_at(model, details["loc"][:-1])
            hint = suggest(str(details["loc"][-1]), known) or f" The keys are {', '.join(known)}."
            return f"{where}: no such key.{hint}"
        case "missing":
            return f"{where}: this key is required."
        case "literal_error":
            expected = details["ctx"]["expected"]
            hint = suggest(str(given), re.findall(r"'([^']*)'", expected))
            return f"{where}: {given!r} is not {expected}.{hint}"
        case "value_error":
            return f"{where}: {details['ctx']['error']}".removeprefix(": ")
        case "list_type" if given is None:
            return f"{where}: expected a list. Write [] for an empty one."
        case "list_type":
            return f"{where}: expected a list in brackets, such as [{given}]."
        case "model_type" | "dict_type":
            return f"{where}: expected keys and values, not {given!r}."
        case _:
            return f"{where}: {details['msg'].removeprefix('Input ')}, not {given!r}."


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for part in location:
        # A part that names no field is a list index or a key of the user's choosing.
        if part in model.model_fields:
            model = next(_models_in(model.model_fields[str(part)].annotation), model)
    return list(model.model_fields)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
