"""The ``split`` stage: put each example of a store in train, val or test, or in a fold."""

import sys
from pathlib import Path

from featherbench.core.errors import exit_on_error, note
from featherbench.core.layout import Layout
from featherbench.data.config import DataParams
from featherbench.data.ledger import Ledger
from featherbench.data.split_file import rows_by_split, save_split
from featherbench.data.store import open_store
from featherbench.data.stratify import draw_folds, draw_splits


def split(layout: Layout, name: str) -> None:
    config = DataParams.load(layout.root).split
    store = open_store(layout.dataset(name))
    ledger = Ledger.open(layout, store)
    is_new = not ledger.entries
    if config.folds:
        names = draw_folds(store.examples, store.info.copies, config, ledger)
        rows = rows_by_split(names, sorted(set(names), key=lambda n: (n == "test", len(n), n)))
        if any(example.split == "val" for example in store.examples):
            note(
                f"note: split.folds pools the val set that came with {name} with its training "
                "images. Set it to null to validate on that set alone."
            )
    else:
        rows = rows_by_split(draw_splits(store.examples, store.info.copies, config, ledger))
    if ledger.entries:
        ledger.save()
        if is_new:
            note(f"{name}: commit ledger/{name}.csv. It keeps each image on its side of the split.")
    save_split(layout.split(name), store, rows)
    sizes = (f"{len(part):,} {'in ' * bool(config.folds)}{key}" for key, part in rows.items())
    note(f"{name}: {', '.join(sizes)}.")


def main() -> None:
    with exit_on_error():
        split(Layout(Path.cwd()), sys.argv[1])


if __name__ == "__main__":
    main()
