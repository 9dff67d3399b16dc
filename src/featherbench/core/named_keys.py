"""The keys of ``params.yaml`` that ``dvc.yaml`` names. DVC knows no default for one."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

_MISSING = object()


def missing_keys(root: Path, params: Mapping[str, Any]) -> list[str]:
    """Only our own stages are read, and a ``dvc.yaml`` that makes no sense is left to DVC."""
    try:
        pipeline = YAML(typ="safe", pure=True).load(root / "dvc.yaml")
        stages = [] if "vars" in pipeline else pipeline["stages"].values()
        named = [key for stage in stages for key in _named(stage, params)]
    except (OSError, YAMLError, AttributeError, KeyError, TypeError):
        return []
    return [key for key in dict.fromkeys(named) if _value(params, key) is _MISSING]


def _named(stage: dict[str, Any], params: Mapping[str, Any]) -> Iterator[str]:
    body, matrix = stage.get("do", stage), stage.get("matrix", {})
    if "featherbench." not in str(body.get("cmd")):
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
