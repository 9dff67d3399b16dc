"""Reading ``params.yaml``, and explaining what is wrong in it."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError

from featherbench.core.errors import FeatherbenchError, suggest

_MISSING = object()

# A section whose entries were all deleted is YAML's null.
NullIsEmpty = BeforeValidator(lambda given: {} if given is None else given)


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
    """Word each problem in one line. ``under`` gives the keys above ``model`` in the file."""
    return "\n  ".join(dict.fromkeys(_explain(model, each, under) for each in error.errors()))


def missing_keys(root: Path, params: Mapping[str, Any]) -> list[str]:
    """List the keys that ``dvc.yaml`` names and ``params`` lacks.

    Only our own stages are read, and a ``dvc.yaml`` that makes no sense is left to DVC.
    """
    try:
        pipeline = YAML(typ="safe", pure=True).load(root / "dvc.yaml")
        stages = [] if "vars" in pipeline else pipeline["stages"].values()
        named = [key for stage in stages for key in _named(stage, params)]
    except (OSError, YAMLError, AttributeError, KeyError, TypeError):
        return []
    return [key for key in dict.fromkeys(named) if _value(params, key) is _MISSING]


def _named(stage: dict[str, Any], params: Mapping[str, Any]) -> Iterator[str]:
    body, matrix = stage.get("do", stage), stage.get("matrix", {})
    if not str(body.get("cmd")).startswith("featherbench stage "):
        return
    yield from re.findall(r"\$\{([\w.]+)\}", str([stage.get("foreach"), matrix]))
    axes = [_filled(axis, params) for axis in matrix.values()]
    if not all(isinstance(axis, list) for axis in axes):
        return
    keys = [
        key
        for entry in body.get("params") or ()
        for key in ([entry] if isinstance(entry, str) else _in_our_file(entry))
    ]
    for values, key in product(product(*axes), keys):
        for axis, value in zip(matrix, values, strict=True):
            key = key.replace(f"${{item.{axis}}}", str(value))
        if "${" not in key:
            yield key


def _in_our_file(entry: dict[str, Any]) -> list[str]:
    return [k for file, keys in entry.items() if Path(file).name == "params.yaml" for k in keys]


def _filled(given: Any, params: Mapping[str, Any]) -> Any:
    if isinstance(given, list):
        return [_filled(each, params) for each in given]
    named = re.fullmatch(r"\$\{([\w.]+)\}", str(given))
    return _value(params, named[1]) if named else given


def _value(content: Any, key: str) -> Any:
    for part in key.split("."):
        content = content.get(part, _MISSING) if isinstance(content, Mapping) else _MISSING
    return content


class Section(BaseModel):
    """A mapping inside ``params.yaml``. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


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
