"""Showing in ``params.yaml`` the keys that it predates. Lines are added, and none is changed."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import CommentedMap, YAMLError

from featherbench.core.errors import FeatherbenchError
from featherbench.core.params import read_params
from featherbench.pipeline.editing import round_trip_yaml
from featherbench.pipeline.presets import preset_text
from featherbench.pipeline.upgrade.pipeline_file import params_lists, stage_bodies

# Each key since the first release, with the value that behaves as its absence does.
NEW_KEYS = {
    "image_fit": "stretch",
    "variants": "{}",
    "search": "{}",
    "data_rules": "1",
    "teacher": "{}",
    "require": "{}",
    "split.folds": "null",
    "recipe.distil": "false",
    "recipe.shortcuts": "false",
    "recipe.squeezenet_bias": "10",
    "recipe.frozen": "0",
    "recipe.fine_tune": "false",
    "recipe.warmup": "null",
}


def with_new_keys(path: Path, pipeline: dict[str, Any]) -> tuple[str, list[str]]:
    """The file's new text, and a line about each key that was added to it."""
    read_params(path)
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError:
        raise FeatherbenchError(f"{path} is not UTF-8, which DVC needs. Save it so.") from None
    added = []
    for dotted, value in NEW_KEYS.items():
        *section, key = dotted.split(".")
        params = round_trip_yaml().load(text)
        holder = params.get(section[0]) if section else params
        shown = re.search(rf"^\s*# *{key}:", text, re.MULTILINE)
        if not isinstance(holder, CommentedMap) or key in holder or shown:
            continue
        line = f"{f'{key}: {value}':<{26 - 2 * len(section)}} {_comment(key)}"
        place = params.lc.key(section[0])[0] + 1 if section else None
        indent = " " * (
            holder.lc.col if holder and not holder.fa.flow_style() else 2 * len(section)
        )
        with_value = _insert(text, place, indent + line)
        if _is_hashed(dotted, pipeline) or not _parses(with_value):
            text = _insert(text, place, f"{indent}# {line}")
            added.append(f"added {dotted} as a comment, since a value there would rerun stages.")
        else:
            text = with_value
            added.append(f"added {dotted}: {value}, which changes no result.")
    return text, added


def _comment(key: str) -> str:
    return re.findall(rf"^ *{key}:.*?(# .*)$", preset_text("custom"), re.MULTILINE)[0]


def _insert(text: str, place: int | None, line: str) -> str:
    """Put a line after so many others, or at the end, with the file's own line ending."""
    ending = "\r\n" if "\r\n" in text else "\n"
    lines = text.removesuffix(ending).split(ending)
    lines.insert(len(lines) if place is None else place, line)
    return ending.join(lines) + ending


def _is_hashed(dotted: str, pipeline: dict[str, Any]) -> bool:
    """Whether a stage depends on a section above this key. DVC hashes a section whole."""
    lists = [keys for body in stage_bodies(pipeline).values() for keys in params_lists(body)]
    return any(keys is None or any(dotted.startswith(f"{k}.") for k in keys) for keys in lists)


def _parses(text: str) -> bool:
    """A line cannot be added to a file that is written as one pair of braces."""
    with suppress(YAMLError):
        round_trip_yaml().load(text)
        return True
    return False
