"""Stores of the last release, which have hashes, set against their photos."""

from dataclasses import replace

import numpy as np
from PIL import Image

from featherbench.core.config import Config
from featherbench.data.store import (
    IMAGES_FILE,
    open_store,
    read_examples,
    read_hashes,
    write_index,
)
from featherbench.pipeline.upgrade.datasets import convert_store, has_copies_across
from tests.data.deep import deepen
from tests.data.test_ledger import sides
from tests.tiny import tiny_study


def as_the_last_release_stored_it(layout, scale=1):
    """With no near-copies and no levels. Returns the converted store, and the finding."""
    folder, config = layout.dataset("toy"), Config.load(layout.root)
    store = open_store(folder)
    unknown = {"near_duplicates": [], "source": store.info.asked, "found_levels": False}
    examples = [replace(example, group="") for example in store.examples]
    write_index(folder, store.info.model_copy(update=unknown), examples, read_hashes(folder))
    (np.array(store.images) // scale).tofile(folder / IMAGES_FILE)
    work = layout.root / "work"
    found = convert_store(folder, work, config.image_size, config.dataset("toy"), layout)
    return open_store(found.folder), found.finding


def test_images_that_needed_levels_are_prepared_again_and_known_to_the_ledger(tmp_path):
    layout = tiny_study(tmp_path, per_class=5)
    deepen(tmp_path / "images")
    sides(layout)
    store, finding = as_the_last_release_stored_it(layout, scale=16)
    assert ("read wrongly" in finding, store.info.source.fingerprint) == (True, "")
    assert read_hashes(tmp_path / "work/converted") == read_hashes(layout.dataset("toy"))


def test_a_turned_copy_makes_a_split_wrong_only_if_it_is_on_another_side(tmp_path):
    layout = tiny_study(tmp_path, per_class=5)
    Image.open(tmp_path / "images/class_0/000.png").rotate(90).save(
        tmp_path / "images/class_0/z.png"
    )
    sides(layout)
    store, finding = as_the_last_release_stored_it(layout)
    split = read_examples(layout.split("toy"))
    assert (finding, has_copies_across(store, split)) == (None, False)
    other = "val" if split[0].split == "test" else "test"
    assert has_copies_across(store, [replace(split[0], split=other), *split[1:]])
