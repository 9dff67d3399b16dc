"""The file that says which split each example of a store is in."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from featherbench.core.errors import FeatherbenchError
from featherbench.data.store import Store, read_examples, write_examples

SPLITS = ("train", "val", "test")


def save_split(path: Path, store: Store, rows: Mapping[str, Iterable[int]]) -> None:
    """Save what ``load_split`` returns. Every row of the store must be in exactly one split."""
    placed = sorted((int(row), name) for name in SPLITS for row in rows[name])
    if [row for row, _ in placed] != list(range(store.info.count)):
        raise ValueError("every row must be in exactly one split")
    write_examples(path, (replace(store.examples[row], split=name) for row, name in placed))


def load_split(path: Path, store: Store) -> dict[str, NDArray[np.int64]]:
    """Return the store's rows, in ascending order, for each of train, val and test."""
    examples = read_examples(path)
    if [(e.id, e.label) for e in examples] != [(e.id, e.label) for e in store.examples] or any(
        example.split not in SPLITS for example in examples
    ):
        raise FeatherbenchError(
            f'{path} does not match the dataset "{store.info.name}". Run `dvc repro`.'
        )
    return rows_by_split([example.split for example in examples])


def rows_by_split(names: list[str]) -> dict[str, NDArray[np.int64]]:
    column = np.array(names)
    return {name: np.flatnonzero(column == name).astype(np.int64) for name in SPLITS}
