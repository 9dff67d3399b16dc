"""What a source holds, before any image is decoded."""

import json
import os
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from featherbench.core.errors import FeatherbenchError, some
from featherbench.data.config import DatasetConfig, Role
from featherbench.data.store import Example

Content = Path | NDArray[np.uint8]


@dataclass(frozen=True)
class Listing:
    """Each example with its file or pixels. ``classes`` adds those named without any image.

    ``how`` says in a line how the source was read. ``copies`` holds the sets of ids whose names
    show one original.
    """

    kind: str
    items: Sequence[tuple[Example, Content]]
    classes: Sequence[str] = ()
    notes: Sequence[str] = ()
    derived_from_imagenet: bool = False
    how: str = ""
    copies: Sequence[list[str]] = ()

    @property
    def summary(self) -> str:
        return f"Read as {self.how or self.kind}."


@dataclass(frozen=True)
class Reading:
    """How to read a source: the study's ``data_rules``, and the keys under ``datasets.<name>``."""

    rules: int = 2
    labels: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    name: str = "<name>"

    @classmethod
    def of(cls, name: str, config: DatasetConfig, rules: int) -> "Reading":
        reading = cls(rules, config.labels, {str(k): v for k, v in config.columns.items()}, name)
        if rules == 1 and reading.keys:
            raise FeatherbenchError(
                f"params.yaml: datasets.{name}.{min(reading.keys)} needs `data_rules: 2`. Add that "
                "line, which prepares and splits the data anew and trains every run again."
            )
        return reading

    @classmethod
    def from_flags(cls, labels: str | None, columns: Sequence[str] | None) -> "Reading":
        """From ``--labels`` and each ``--column ROLE=NAME``."""
        pairs = [text.partition("=") for text in columns or ()]
        for role, _, title in pairs:
            if role not in get_args(Role) or not title:
                raise FeatherbenchError(
                    f'--column: "{role}" is not ROLE=NAME, such as label=species. The roles are '
                    f"{some(get_args(Role))}."
                )
        return cls(labels=labels, columns={role: title for role, _, title in pairs})

    @property
    def keys(self) -> dict[str, object]:
        """Those that are set, as ``params.yaml`` has them."""
        keys = {"labels": self.labels, "columns": dict(self.columns)}
        return {key: value for key, value in keys.items() if value}

    def option(self, key: str, value: str) -> str:
        """The flag and the key that set ``labels``, or the column for a role such as ``label``."""
        text = value if value.replace(".", "").isidentifier() else json.dumps(value)
        if key == "labels":
            flag = f"--labels {shlex.quote(value)}"
        else:
            flag, key = f"--column {shlex.quote(f'{key}={value}')}", f"columns.{key}"
        return f"`{flag}` (in params.yaml, `datasets.{self.name}.{key}: {text}`)"

    def choices(self, meanings: Mapping[str, str]) -> str:
        """A line for each value of ``labels``, with what it would give."""
        return "".join(f"\n  {what}: {self.option('labels', v)}" for v, what in meanings.items())


AS_FOUND = Reading()


def unlabelled_note(ids: Sequence[str]) -> list[str]:
    if not ids:
        return []
    count = (
        "1 image has no label, and is"
        if len(ids) == 1
        else f"{len(ids):,} images have no label, and are"
    )
    return [f"{count} left out: {some(ids)}."]


def portable(name: str) -> str:
    """Spell a name alike on every system: macOS splits accents, and Linux allows any bytes."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)


def example_id(path: Path, root: Path) -> str:
    return portable(Path(os.path.relpath(path, root)).as_posix())
