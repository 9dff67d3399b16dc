"""How each stored record is read from its older formats. The files themselves never change.

A record whose ``VERSION`` is raised to N needs a step here under N. A step gets the JSON of version
N - 1, and changes it in place.
"""

from collections.abc import Callable
from typing import Any

Content = dict[str, Any]


def _size_for_each_model(results: Content) -> None:
    for row in results["models"]:
        row["image_size"] = results["image_size"]


def _stretched_in_one_step(content: Content) -> None:
    content.update(image_fit="stretch", stored_size=None)


def _in_onnx(bundle: Content) -> None:
    bundle.setdefault("runtime", "onnx_int8" if bundle["precision"] == "int8" else "onnx")


STEPS: dict[str, dict[int, Callable[[Content], None]]] = {
    "Bundle": {
        2: lambda bundle: _stretched_in_one_step(bundle["preprocessing"]),
        3: _in_onnx,
        4: lambda bundle: bundle.setdefault("rule", None),
        5: lambda bundle: bundle["preprocessing"].setdefault("levels", None),
    },
    "Results": {2: _size_for_each_model},
    "Run": {2: _stretched_in_one_step, 3: lambda run: run.setdefault("levels", None)},
}


def migrate(record: str, content: Content, found: int, wanted: int) -> None:
    for version in range(found + 1, wanted + 1):
        STEPS[record][version](content)
