"""The ``split`` stage: put each example of a store in train, val or test."""

import sys
from pathlib import Path

from featherbench.core.errors import exit_on_error, note
from featherbench.core.layout import Layout
from featherbench.data.config import DataParams
from featherbench.data.split_file import rows_by_split, save_split
from featherbench.data.store import open_store
from featherbench.data.stratify import draw_splits


def split(layout: Layout, name: str) -> None:
    config = DataParams.load(layout.root).split
    store = open_store(layout.dataset(name))
    rows = rows_by_split(draw_splits(store.examples, store.info.duplicates, config))
    save_split(layout.split(name), store, rows)
    note(f"{name}: " + ", ".join(f"{len(part):,} {key}" for key, part in rows.items()) + ".")


def main() -> None:
    with exit_on_error():
        split(Layout(Path.cwd()), sys.argv[1])


if __name__ == "__main__":
    main()
