"""The training and validation images of a search. No test image or label gets past this."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.data.config import DataParams
from featherbench.data.ledger import Ledger
from featherbench.data.resolution import fit_images
from featherbench.data.split_file import load_split, rows_by_split
from featherbench.data.store import Store, open_store
from featherbench.data.stratify import draw_splits

Rows = NDArray[np.int64]

MOST_VALIDATION = 1000


@dataclass(frozen=True)
class Sample:
    """``train`` and ``val`` are rows of ``store``. ``share`` is that of the training images."""

    store: Store
    train: Rows
    val: Rows
    share: float
    sha256: str
    _resized: dict[InputShape, Store] = field(default_factory=dict)

    @classmethod
    def draw(cls, layout: Layout, dataset: str, most: int) -> Self:
        whole = open_store(layout.dataset(dataset))
        split = load_split(layout.split(dataset), whole)
        if (config := DataParams.load(layout.root).split).folds:
            # The test set is the same, and so turning folds on does not start a search again.
            ledger = Ledger.open(layout, whole)
            split = rows_by_split(draw_splits(whole.examples, whole.info.copies, config, ledger))
        train = thinned(split["train"], whole.labels, most)
        rows = np.concatenate([train, thinned(split["val"], whole.labels, MOST_VALIDATION)])
        store = Store(
            whole.info,
            np.asarray(whole.images[rows]),
            [whole.ids[row] for row in rows],
            whole.labels[rows],
            [whole.groups[row] for row in rows],
            [whole.examples[row] for row in rows],
        )
        digest = hashlib.sha256(store.images.data)
        digest.update(repr((store.labels.tolist(), len(train), len(whole.info.classes))).encode())
        own_train, own_val = np.split(np.arange(len(rows)), [len(train)])
        return cls(store, own_train, own_val, len(train) / len(split["train"]), digest.hexdigest())

    def at(self, shape: InputShape) -> Store:
        if shape not in self._resized:
            self._resized[shape] = replace(self.store, images=fit_images(self.store.images, shape))
        return self._resized[shape]


def thinned(rows: Rows, labels: Rows, most: int) -> Rows:
    """About ``most`` of the rows, in order, with the classes' proportions and none lost."""
    own = labels[rows]
    places = np.empty(len(rows))
    for label in np.unique(own):
        count = np.count_nonzero(own == label)
        places[own == label] = np.random.default_rng(int(label)).permutation(count) / count
    return rows[places < most / len(rows)]
