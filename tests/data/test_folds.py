from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featherbench import FeatherbenchError
from featherbench.core.config import SplitConfig
from featherbench.core.layout import Layout
from featherbench.data.split import draw_folds, draw_splits, split
from featherbench.data.store import Example, load_split, write_store
from featherbench.pipeline.project import preset_text


def examples_of(sizes, split=""):
    return [
        Example(f"{split}/{label}/{index}", str(label), split)
        for label, size in enumerate(sizes)
        for index in range(size)
    ]


def draw(examples, duplicates=(), folds=5, **config):
    names = draw_folds(examples, list(duplicates), SplitConfig(folds=folds, **config))
    return dict(zip((example.id for example in examples), names, strict=True))


@given(st.lists(st.integers(9, 60), min_size=2, max_size=4), st.integers(2, 7))
def test_folds_share_each_class_evenly_and_leave_the_test_set_alone(sizes, folds):
    examples = examples_of(sizes)
    names = draw(examples, folds=folds)
    plain = draw_splits(examples, [], SplitConfig())
    assert [name == "test" for name in names.values()] == [name == "test" for name in plain]
    for label in map(str, range(len(sizes))):
        counts = Counter(names[e.id] for e in examples if e.label == label)
        del counts["test"]
        assert len(counts) == folds
        assert max(counts.values()) - min(counts.values()) <= 1


@given(st.integers(0, 1000), st.booleans())
def test_groups_and_duplicates_never_span_folds(seed, mixed):
    examples = [
        Example(f"{group}/{index}", str((group + index * mixed) % 3), group=f"patient {group}")
        for group in range(60)
        for index in range(1 + group % 7)
    ]
    names = draw(examples, [["1/0", "2/0"], ["2/1", "30/0"]], seed=seed)
    of_group = defaultdict(set)
    for example in examples:
        of_group[example.group].add(names[example.id])
    assert all(len(found) == 1 for found in of_group.values())
    assert names["1/0"] == names["2/0"] == names["30/0"]
    assert len({(example.label, names[example.id]) for example in examples}) == 3 * 6


def test_one_more_image_moves_few_others():
    before, after = draw(examples_of([200, 150])), draw(examples_of([201, 150]))
    assert sum(after[name] != fold for name, fold in before.items()) <= 10


def test_a_given_val_set_joins_the_folds_and_the_twin_of_a_test_image_joins_none():
    examples = examples_of([6], "train") + examples_of([5], "val") + examples_of([2], "test")
    names = draw(examples, [["train/0/0", "test/0/0"]])
    assert names["train/0/0"] == "unused"
    assert Counter(names.values()) == {"unused": 1, "test": 2} | {f"fold {k}": 2 for k in range(5)}


def test_a_class_with_fewer_images_than_folds_is_named():
    with pytest.raises(FeatherbenchError, match=r'5 folds cannot each hold an image of "1".*has 4'):
        draw(examples_of([30, 5]))


def test_consecutive_seeds_validate_on_every_image_once(tmp_path):
    layout = Layout(tmp_path)
    pixels = np.zeros((60, 1, 1, 3), np.uint8)
    store = write_store(layout.dataset("d"), pixels, np.arange(60) % 2, "ab")
    (tmp_path / "params.yaml").write_text(preset_text("quick").replace("folds: null", "folds: 3"))
    split(layout, "d")
    runs = [load_split(layout.split("d"), store, seed) for seed in (41, 42, 43)]
    assert sorted([*runs[0]["test"], *(r for run in runs for r in run["val"])]) == list(range(60))
    for run in runs:
        assert sorted(np.concatenate(list(run.values()))) == list(range(60))
        assert run["test"].tolist() == runs[0]["test"].tolist()
    assert load_split(layout.split("d"), store)["val"].tolist() == runs[1]["val"].tolist()
