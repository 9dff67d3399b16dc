"""Reading ``params.yaml`` into the typed models that each layer owns."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError

from featherbench.core.errors import FeatherbenchError, suggest
from featherbench.core.named_keys import missing_keys


class Section(BaseModel):
    """A mapping inside ``params.yaml``. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


# A section whose entries were all deleted is YAML's null.
NullIsEmpty = BeforeValidator(lambda given: {} if given is None else given)


class Params(Section):
    """The top-level keys that one layer reads. The other layers' keys are passed over."""

    model_config = ConfigDict(extra="ignore")

    @model_validator(mode="before")
    @classmethod
    def _null_sections_are_empty(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        fields = cls.model_fields.items()
        sections = {key for key, field in fields if _is_section(field.annotation)}
        return {k: {} if v is None and k in sections else v for k, v in given.items()}

    @classmethod
    def load(cls, root: Path) -> Self:
        content = read_params(root / "params.yaml")
        params = cls.parse(content)
        # The model of the whole file also answers for what DVC will ask of it.
        if cls.model_config.get("extra") == "forbid" and (keys := missing_keys(root, content)):
            raise FeatherbenchError("params.yaml: " + "\n  ".join(map(params._how_to_add, keys)))
        return params

    def _how_to_add(self, key: str) -> str:
        *sections, last = key.split(".")
        value: Any = self.model_dump(mode="json")
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        line = f"`{last}: {json.dumps(value)}`" if value is not None else "it"
        place = f" under {'.'.join(sections)}" if sections else ""
        return f"{key}: this key is required, since dvc.yaml names it. Add {line}{place}."

    @classmethod
    def parse(cls, content: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise FeatherbenchError(f"params.yaml: {explain(cls, error)}") from None


def _is_section(annotation: Any) -> bool:
    kind = get_origin(annotation) or annotation
    return isinstance(kind, type) and issubclass(kind, dict | BaseModel)


def read_params(path: Path) -> dict[str, Any]:
    """Parse with DVC's own YAML library, so that ``3e-4`` and ``no`` mean the same to both."""
    try:
        content = YAML(typ="safe", pure=True).load(path.read_text(encoding="utf-8"))
    except UnicodeDecodeError:
        raise FeatherbenchError(f"{path} is not UTF-8, which DVC needs. Save it so.") from None
    except FileNotFoundError:
        raise FeatherbenchError(
            f"{path} does not exist. Run this inside a study, or start one with "
            "`featherbench init DIR`."
        ) from None
    except (YAMLError, ValueError) as error:  # The second is of a date such as 2024-13-01.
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
        case "too_short" if given == []:
            return f"{where}: the list is empty. Give at least one entry."
        case "list_type" if given is None:
            return f"{where}: expected a list. Write [] for an empty one."
        case "list_type" if isinstance(given, dict):
            return f"{where}: expected a list in brackets, and not keys and values."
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
