"""Changing a user's YAML files, with their comments kept."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, CommentedMap, CommentedSeq, RoundTripRepresenter
from ruamel.yaml.error import CommentMark
from ruamel.yaml.tokens import CommentToken

from featherbench.core.config import Config
from featherbench.core.files import write_text


class _Representer(RoundTripRepresenter):
    """A class of our own, since DVC writes its lock file with the parent's, in this process too."""


_Representer.add_representer(
    type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
)


def round_trip_yaml() -> YAML:
    """Return a YAML parser that writes what it has read in our files' style, with comments."""
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 10_000, True
    yaml.indent(sequence=4, offset=2)
    yaml.Representer = _Representer
    return yaml


def yaml_text(content: CommentedMap) -> str:
    text = io.StringIO()
    round_trip_yaml().dump(content, text)
    return text.getvalue()


@contextmanager
def editing_params(root: Path) -> Iterator[CommentedMap]:
    """Yield ``params.yaml`` for editing.

    The file is written only if the block changes it, and leaves it valid.
    """
    file = root / "params.yaml"
    params = round_trip_yaml().load(file.read_text(encoding="utf-8"))
    before = yaml_text(params)
    yield params
    if (text := yaml_text(params)) != before:
        Config.parse(YAML(typ="safe", pure=True).load(text))
        write_text(file, text)


def remove_item(items: CommentedSeq, item: str) -> None:
    """Remove an item from a YAML list.

    The comments beside and below an item belong to it, so they are handed to a neighbour.
    """
    position = items.index(item)
    token, *_ = items.ca.items.get(position, [None])
    del items[position]
    if token and items:
        notes = items.ca.items.setdefault(max(position - 1, 0), [None] * 4)
        below = token.value if token.value.startswith("\n") else f"\n{' ' * 6}{token.value}"
        if notes[0]:
            notes[0].value = notes[0].value.removesuffix("\n") + below
        else:
            notes[0] = CommentToken(below, CommentMark(0))


def section_of(params: CommentedMap, key: str) -> CommentedMap:
    if not params.get(key):
        params[key] = CommentedMap()
        # The blank line under a key's comment would part the key from its entries.
        for comment in filter(None, params.ca.items.get(key, [])[2:3]):
            comment.value = comment.value.rstrip("\n") + "\n"
        later = list(params)[list(params).index(key) + 1 :]
        if later:
            params.yaml_set_comment_before_after_key(later[0], before="\n")
    section: CommentedMap = params[key]
    return section


def one_line(content: dict[str, Any] | list[Any]) -> CommentedMap | CommentedSeq:
    node = CommentedMap(content) if isinstance(content, dict) else CommentedSeq(content)
    node.fa.set_flow_style()
    return node


STUDENT_SUFFIX = "_taught"
# The keys of a finalist's recipe that `auto` sets from the time.
TIMED_KEYS = ("steps", "refit_steps")


def add_students(params: CommentedMap, schedule: str, models: Iterable[str]) -> None:
    """List a taught variant after each model. The model stays, to show what teaching gave it."""
    listed = params["study"][schedule]
    for name in models:
        variants, student = section_of(params, "variants"), name + STUDENT_SUFFIX
        own = dict(variants.get(name) or {"model": name})
        own["recipe"] = dict(own.get("recipe") or {}) | {"distil": True}
        variants.setdefault(student, one_line(own))
        if student not in listed:
            listed.insert(listed.index(name) + 1, student)
