"""What earlier releases stored, and how each record is read from its older formats.

A record whose ``VERSION`` is raised to N needs a step here under N. A step gets the JSON of version
N - 1, and changes it in place; the file itself never changes. A new field with a default needs no
step. A study as a whole is carried over by ``pipeline/upgrade``.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Content = dict[str, Any]

UPGRADE_FIRST = (
    "This study is from an earlier release. Run `featherbench upgrade` once, and then "
    "`dvc repro`. Finished runs are kept."
)

# The module that dvc.yaml once ran with `python -m`, and the stage that took its place.
OLD_MODULES = {
    "pipeline.resolve": "resolve",
    "data.prepare": "prepare",
    "data.split": "split",
    "teacher.stage": "teacher",
    "training.stage": "train",
    "profiling.stage": "profile",
    "deploy.stage": "runtime",
    "analysis.stage": "analyze",
    "report.stage": "report",
    "analysis.focus": "focus",
}
# The interpreter may have a path, a version or -u, or be a variable.
_PYTHON = r"""[^\s'"]*(?:python[\d.]*(?:\.exe)?|\})(?: -u)?"""
OLD_COMMAND = re.compile(rf"{_PYTHON} -m featherbench\.({'|'.join(map(re.escape, OLD_MODULES))})\b")

_RETIRED_KEYS = [
    ("data_rules",),
    ("recipe", "shortcuts"),
    ("compute", "resident_data"),
    ("compute", "cuda_graph"),
]


def is_outdated(params: Mapping[str, Any], pipeline: str) -> bool:
    """Say whether a study with this ``params.yaml`` and ``dvc.yaml`` text needs an upgrade."""
    commands = re.sub(r"(?m)(^|\s)#.*", "", pipeline)
    return any(retired_keys(params)) or bool(OLD_COMMAND.search(commands))


def retired_keys(params: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    """Yield the path of each key in ``params.yaml`` that no longer exists."""
    variants = params.get("variants")
    names = variants if isinstance(variants, Mapping) else ()
    for path in [*_RETIRED_KEYS, *(("variants", name, "recipe", "shortcuts") for name in names)]:
        section: Any = params
        for key in path[:-1]:
            section = section.get(key) if isinstance(section, Mapping) else None
        if isinstance(section, Mapping) and path[-1] in section:
            yield path


def _defaults_suffice(content: Content) -> None:
    """Leave a record as it is, for a version that only added fields with defaults.

    A file of the version before may hold those fields already: one release wrote the oldest
    version that an older reader would not misread.
    """


def _size_for_each_model(results: Content) -> None:
    for row in results["models"]:
        row["image_size"] = results["image_size"]


def _no_rule_without_probabilities(results: Content) -> None:
    """Drop the stand-in rule of each candidate whose run had kept no probabilities."""
    pending = [results.get("budgets"), results.get("decisions")]
    while pending:
        part = pending.pop()
        if isinstance(part, dict) and part.get("adjustable") is False:
            part["rule"] = None
        elif isinstance(part, dict | list):
            pending += part.values() if isinstance(part, dict) else part


def _in_onnx(bundle: Content) -> None:
    bundle.setdefault("runtime", "onnx_int8" if bundle["precision"] == "int8" else "onnx")


def _colours_as_stored(bundle: Content) -> None:
    """Keep a bundle's answers: it was trained and checked on photos whose profile was ignored."""
    bundle["preprocessing"]["to_srgb"] = False


STEPS: dict[str, dict[int, Callable[[Content], None]]] = {
    "Bundle": {
        2: _defaults_suffice,
        3: _in_onnx,
        4: _defaults_suffice,
        5: _defaults_suffice,
        6: _colours_as_stored,
    },
    "Results": {2: _size_for_each_model, 3: _no_rule_without_probabilities},
    "Run": {2: _defaults_suffice, 3: _defaults_suffice, 4: _defaults_suffice},
}


def migrate(record: str, content: Content, found: int, wanted: int) -> None:
    """Bring the JSON of a record from the version ``found`` to the version ``wanted``."""
    for version in range(found + 1, wanted + 1):
        STEPS[record][version](content)
