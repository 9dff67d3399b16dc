"""The changes that a user makes to the table, as steps that can be taken back."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from featherbench.core.errors import FeatherbenchError
from featherbench.data.label_values import missing_labels, usual_spellings
from featherbench.data.listing import portable
from featherbench.labelling.table import SKIPPED, Row, Rows

# Each changed photo's row before, if it had one, and after.
Step = dict[str, tuple[Row | None, Row]]

_LONGEST_NAME = 100
_NO_TEXT = re.compile(r"[\x00-\x1f\x7f\ufffd]")
_SEVERAL = re.compile(r"^[\[{]|[|;]")


@dataclass(frozen=True)
class Change:
    """A new label for a photo, or a skip. It holds only if the label still is what it ``was``."""

    path: str
    was: str
    label: str
    skip: bool = False

    def is_stale(self, rows: Rows) -> bool:
        return rows.get(self.path, Row()).label != self.was


def labelling(rows: Rows, changes: Sequence[Change], side_of: Callable[[str], str]) -> Step:
    """Return the step that makes the changes. A photo that has a split keeps it."""
    names, step = _classes(rows), Step()
    for change in (each for each in changes if not each.is_stale(rows)):
        row = (before := rows.get(change.path)) or Row()
        if change.skip:
            row = replace(row, label="", split=SKIPPED)
        else:
            names.add(name := class_name(change.label, names))
            is_new = row.split == SKIPPED or not (row.label or row.split)
            row = replace(row, label=name, split=side_of(change.path) if is_new else row.split)
        if row != before:
            step[change.path] = before, row
    return step


def renaming(rows: Rows, old: str, new: str) -> Step:
    """Return the step that renames a class, which merges it if there is one of that name."""
    name = class_name(new, _classes(rows) - {old})
    own = {path: row for path, row in rows.items() if old and row.label == old != name}
    return {path: (row, replace(row, label=name)) for path, row in own.items()}


def take_back(rows: Rows, step: Step) -> list[str]:
    """Undo a step. Return the photos that it leaves, whose labels have been changed since."""
    left = []
    for path, (before, after) in step.items():
        if (now := rows.get(path, Row())).label != after.label:
            left.append(path)
        elif before:
            split = now.split if before.split == after.split else before.split
            rows[path] = replace(now, label=before.label, split=split)
        elif any(now.others.values()):
            rows[path] = replace(now, label="")
        else:
            rows.pop(path, None)
    return left


def class_name(typed: str, known: set[str]) -> str:
    """Return the class that a typed name means, if a study would read it back as that class."""
    if typed in known:
        return typed
    name = portable(" ".join(typed.split()))
    if not name or len(name) > _LONGEST_NAME or _NO_TEXT.search(name):
        raise FeatherbenchError(f"A class's name is 1 to {_LONGEST_NAME} characters of text.")
    if name == "-1" or name in missing_labels({*known, name}):
        raise FeatherbenchError(f'In a table, "{name}" means no label. Name it otherwise, or skip.')
    if _SEVERAL.search(name):
        raise FeatherbenchError(f'In a table, "{name}" reads as several labels. Name it otherwise.')
    usual = usual_spellings([*known, name])
    return next((each for each in known if usual.get(each) == usual.get(name, "")), name)


def _classes(rows: Rows) -> set[str]:
    return {row.label for row in rows.values()} - {""}
