"""What a reader of a score should know of its test set: which one it is, and whether it leaks."""

from collections import defaultdict

import numpy as np

from featherbench.core.errors import some
from featherbench.core.files import json_sha256
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.data.copies import copy_sets, signature
from featherbench.data.store import HASHES_FILE, Store, open_store, read_examples


class _Copies(Record):
    sets: list[list[str]]


def identity(layout: Layout, dataset: str) -> str | None:
    """It changes when a test image comes, goes or is relabelled, and not when one is renamed."""
    if not (file := layout.dataset(dataset) / HASHES_FILE).exists():
        return None
    by_class = defaultdict(list)
    examples = read_examples(layout.split(dataset))
    for example, pixels in zip(examples, file.read_text().split(), strict=True):
        if example.split == "test":
            by_class[example.label].append(pixels)
    count = sum(map(len, by_class.values()))
    return f"{count}-{json_sha256(sorted(map(sorted, by_class.values())))[:8]}"


def leak_warning(layout: Layout, dataset: str) -> str | None:
    """A sentence to set beside the score, if some test images have a copy on another side."""
    store, examples = open_store(layout.dataset(dataset)), read_examples(layout.split(dataset))
    test = {example.id for example in examples if example.split == "test"}
    spanning = (ids for ids in _copies(layout, store) if not test.issuperset(ids))
    if not (leaked := sorted({name for ids in spanning for name in ids if name in test})):
        return None
    remedy = "Set data_rules: 2 in params.yaml to keep copies together, which trains again."
    if store.info.source.rules > 1 or any(example.split == "test" for example in store.examples):
        remedy = "The source's own splits put them there; `featherbench inspect` lists them."
    return (
        f"{len(leaked):,} of the {len(test):,} test images of {dataset}, such as "
        f"{some(leaked[:2])}, have a copy or near-copy outside the test set. That can flatter "
        f"the test score by up to {100 * len(leaked) / len(test):.1f} points. {remedy}"
    )


def _copies(layout: Layout, store: Store) -> list[list[str]]:
    """An older store lists no near-copies, so they are sought in its pixels, once."""
    info = store.info
    if info.source.rules > 1:
        return info.copies
    memo = layout.scratch / "checked" / f"copies-{json_sha256([info.text, store.ids])[:16]}.json"
    if not memo.exists():
        signatures = np.stack([signature(pixels) for pixels in store.images])
        found = copy_sets(signatures, [example.label for example in store.examples])
        _Copies(sets=[[store.ids[row] for row in rows] for rows in found]).save(memo)
    return info.duplicates + _Copies.load(memo).sets
