"""Work that any later search of this study can use again."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import json_sha256
from featherbench.core.layout import Layout
from featherbench.core.records import Record

R = TypeVar("R", bound=Record)


def place_of(layout: Layout, kind: str, key: object) -> Path:
    return layout.scratch / "search" / kind / json_sha256(key)[:24]


def remembered(
    kind: type[R], file: Path, make: Callable[[], R], holds: Callable[[R], bool] = bool
) -> R:
    with suppress(FeatherbenchError):
        if holds(earlier := kind.load(file)):
            return earlier
    (made := make()).save(file)
    return made
