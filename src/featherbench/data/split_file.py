"""The file that says which split each example of a store is in.

With ``split.folds``, it names a fold in place of train or val. A run validates on the fold of its
seed, counting round, and trains on the others.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from featherbench.core.errors import FeatherbenchError
from featherbench.data.store import Example, Store, read_examples, write_examples

SPLITS = ("train", "val", "test")
_FOLD = "fold "


def fold_name(fold: int) -> str:
    return f"{_FOLD}{fold}"


def fold_count(examples: Iterable[Example]) -> int:
    """How many folds the rows of a split file name: 0 for a plain split."""
    return len({example.split for example in examples if example.split.startswith(_FOLD)})


def for_seed(examples: list[Example], seed: int | None) -> list[Example]:
    """The rows of a split file, each in train, val or test. With no seed, fold 0 is val."""
    if not (count := fold_count(examples)):
        return examples
    roles = {fold_name(fold): "train" for fold in range(count)}
    roles[fold_name((seed or 0) % count)] = "val"
    return [replace(e, split=roles.get(e.split, e.split)) for e in examples]


def save_split(path: Path, store: Store, rows: Mapping[str, Iterable[int]]) -> None:
    """Save the rows of each split or fold. Every row of the store must be in exactly one."""
    placed = sorted((int(row), name) for name, part in rows.items() for row in part)
    if [row for row, _ in placed] != list(range(store.info.count)):
        raise ValueError("every row must be in exactly one split")
    write_examples(path, (replace(store.examples[row], split=name) for row, name in placed))


def load_split(path: Path, store: Store, seed: int | None = None) -> dict[str, NDArray[np.int64]]:
    """Return the store's rows, in ascending order, for each of a run's train, val and test."""
    examples = for_seed(read_examples(path), seed)
    if [(e.id, e.label) for e in examples] != [(e.id, e.label) for e in store.examples] or any(
        example.split not in SPLITS for example in examples
    ):
        raise FeatherbenchError(
            f'{path} does not match the dataset "{store.info.name}". Run `dvc repro`.'
        )
    return rows_by_split([example.split for example in examples])


def rows_by_split(names: list[str], parts: Iterable[str] = SPLITS) -> dict[str, NDArray[np.int64]]:
    column = np.array(names)
    return {name: np.flatnonzero(column == name).astype(np.int64) for name in parts}
