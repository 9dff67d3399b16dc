"""Whole ``params.yaml`` files by name."""

import re
import unicodedata
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from featherbench.core.code import PACKAGE
from featherbench.core.errors import FeatherbenchError, suggest
from featherbench.core.files import write_text
from featherbench.core.study import SCHEDULES
from featherbench.pipeline.editing import round_trip_yaml, yaml_text
from featherbench.pipeline.git import git
from featherbench.pipeline.teaching import add_students

PRESETS = ("quick", "paper", "custom")


def preset_text(name: str) -> str:
    if name not in PRESETS:
        hint = suggest(name, PRESETS) or f" The presets are {', '.join(PRESETS)}."
        raise FeatherbenchError(f'no preset "{name}".{hint}')
    return (PACKAGE / "presets" / f"{name}.yaml").read_text(encoding="utf-8")


def with_dataset(
    text: str, path: str, unlabelled: str | None = None, keys: Mapping[str, object] | None = None
) -> str:
    """A preset's text, comments and all, with the images at ``path`` as its only dataset."""
    name = _dataset_name(path)
    yaml = round_trip_yaml()
    params = yaml.load(text)
    params["study"]["datasets"][:] = [name]
    params["datasets"] = yaml.load(preset_text("custom"))["datasets"]
    section = params["datasets"]
    comment = section.ca.items["photos"]
    section[name] = section.pop("photos")
    section.ca.items[name] = comment
    section[name]["path"] = path
    for key, value in (keys or {}).items():
        section[name].insert(1, key, value)
    if unlabelled:
        section[name]["unlabelled"] = unlabelled
        for schedule in SCHEDULES:
            add_students(params, schedule, list(params["study"][schedule]))
    return yaml_text(params)


def _dataset_name(path: str) -> str:
    stem = Path(path).name.partition(".")[0]
    plain = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode().lower()
    return re.sub(r"[^a-z0-9]+", "_", plain).strip("_")[:40] or "photos"


def apply_preset(root: Path, name: str) -> Path | None:
    """Write a preset. Return where the old file was kept, unless git or a preset has it too."""
    text = preset_text(name)
    params = root / "params.yaml"
    old = params.read_bytes() if params.exists() else b""
    safe = [b"", git(root, "show", "HEAD:./params.yaml").stdout]
    backup = None
    if old not in safe + [preset_text(other).encode() for other in PRESETS]:
        backup = back_up(params)
    write_text(params, text)
    return backup


def back_up(file: Path) -> Path:
    names = (file.with_name(f"{file.name}.{number}.bak") for number in count(1))
    backup = next(path for path in names if not path.exists())
    backup.write_bytes(file.read_bytes())
    return backup
