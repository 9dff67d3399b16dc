"""Checks on what a caller passes to ``compare``, where a wrong array gives a plausible number."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featherbench.core.errors import FeatherbenchError, some

_SHAPES = "Pass booleans, True for a right answer, as [examples] or [seeds, examples]."
_MOST_PLAUSIBLE_SEEDS = 20


def paired_runs(a: ArrayLike, b: ArrayLike) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Both models' correctness as ``[seeds, examples]``, over the same number of examples."""
    runs_a, runs_b = _runs("a", a), _runs("b", b)
    if runs_a.shape[1] != runs_b.shape[1]:
        raise FeatherbenchError(
            f"a has {runs_a.shape[1]} examples and b has {runs_b.shape[1]}. A paired comparison "
            "needs the same examples in the same order, along the last axis."
        )
    index_a, index_b = _example_index(a), _example_index(b)
    if index_a is not None and index_b is not None and not index_a.equals(index_b):
        raise FeatherbenchError(
            "a and b have different pandas indexes, and examples are paired by position. "
            "Align them first, or pass .to_numpy() if their order is already the same."
        )
    return runs_a, runs_b


def unit_numbers(groups: ArrayLike | None, examples: int) -> NDArray[np.intp]:
    """Number the independent units from 0. An example with "", None or NaN is one of its own."""
    if groups is None:
        return np.arange(examples)
    names = np.asarray(groups, dtype=object)
    if names.shape != (examples,):
        raise FeatherbenchError(
            f"groups has the shape {names.shape}. Give one group for each of {examples} examples."
        )
    numbers: dict[object, int] = {}
    try:
        keys = [object() if name in (None, "") or name != name else name for name in names]
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    except (TypeError, ValueError):
        raise FeatherbenchError(
            'groups must hold names or numbers, with "" for an example that is in no group.'
        ) from None


def check_whole(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, int | np.integer) or not least <= int(value) <= most:
        raise FeatherbenchError(
            f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}."
        )


def _example_index(values: Any) -> Any:
    """The labels along the last axis of a pandas object, without importing pandas."""
    return values.axes[-1] if hasattr(values, "iloc") else None


def _runs(name: str, values: ArrayLike) -> NDArray[np.bool_]:
    if np.ma.is_masked(values):
        raise FeatherbenchError(f"{name} has masked values. Leave those examples out of a and b.")
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = np.array(array.tolist())
    except (TypeError, ValueError, RuntimeError) as error:
        raise FeatherbenchError(f"{name} cannot be read as an array ({error}). {_SHAPES}") from None
    if array.ndim not in (1, 2) or array.size == 0:
        raise FeatherbenchError(f"{name} has the shape {array.shape}. {_SHAPES}")
    if array.dtype.kind not in "biuf":
        raise FeatherbenchError(f"{name} holds text or missing values. {_SHAPES}")
    if array.dtype != bool and len(others := array[(array != 0) & (array != 1)]):
        raise FeatherbenchError(
            f"{name} holds {some(np.unique(others), 3)}, where only 0 and 1 can be. {_SHAPES} "
            "From classes, that is `predictions == labels`."
        )
    runs = np.atleast_2d(array).astype(bool, copy=False)
    seeds, examples = runs.shape
    if seeds > examples and (examples == 1 or seeds > _MOST_PLAUSIBLE_SEEDS):
        raise FeatherbenchError(
            f"{name} has the shape {runs.shape}, which means more seeds than examples. "
            "Transpose it to [seeds, examples]."
        )
    return runs
