"""Putting unlabelled photos and taught students into ``params.yaml``."""

from collections.abc import Iterable

from ruamel.yaml import CommentedMap

from featherbench.pipeline.editing import one_line, section_of

SUFFIX = "_taught"


def add_students(params: CommentedMap, schedule: str, models: Iterable[str]) -> None:
    """List a taught variant after each model. The model stays, to show what teaching gave it."""
    listed = params["study"][schedule]
    for name in models:
        variants, student = section_of(params, "variants"), name + SUFFIX
        own = dict(variants.get(name) or {"model": name})
        own["recipe"] = dict(own.get("recipe") or {}) | {"distil": True}
        variants.setdefault(student, one_line(own))
        if student not in listed:
            listed.insert(listed.index(name) + 1, student)
