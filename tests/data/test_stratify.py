from collections import Counter, defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from featherbench import FeatherbenchError
from featherbench.core.config import SplitConfig
from featherbench.data.split import draw_splits
from featherbench.data.store import Example


def examples_of(sizes, split=""):
    return [
        Example(f"{split}/{label}/{index}", str(label), split)
        for label, size in enumerate(sizes)
        for index in range(size)
    ]


def draw(examples, duplicates=(), **config):
    splits = draw_splits(examples, list(duplicates), SplitConfig(**config))
    return dict(zip((example.id for example in examples), splits, strict=True))


def tally(examples, splits):
    return Counter((example.label, splits[example.id]) for example in examples)


def test_cifar_sized_data_gets_exact_counts_even_with_duplicates():
    examples = examples_of([5000] * 10, "train") + examples_of([10] * 10, "test")
    twins = [[f"train/0/{index}", f"train/{index % 2}/{index + 100}"] for index in range(100)]
    counts = tally(examples, draw(examples, twins))
    for label in map(str, range(10)):
        assert [counts[label, split] for split in ("train", "val", "test")] == [4500, 500, 10]


@given(st.lists(st.integers(3, 60), min_size=2, max_size=4), st.floats(0.01, 0.99))
def test_every_class_is_in_every_split_at_any_fraction(sizes, fraction):
    examples = examples_of(sizes)
    counts = tally(examples, draw(examples, test_fraction=fraction, val_fraction=fraction))
    assert len(counts) == 3 * len(sizes)
    for label, size in enumerate(sizes):
        wanted = min(max(fraction * size, 1), size - 2)
        assert counts[str(label), "test"] == pytest.approx(wanted, abs=0.5001)


def test_the_seed_decides_and_the_order_does_not():
    examples = examples_of([50, 50])
    assert draw(examples) == draw(examples[::-1])
    assert draw(examples) != draw(examples, seed=1)


def test_the_draw_is_the_same_in_every_release():
    splits = draw(examples_of([10]))
    assert [name for name, split in splits.items() if split != "train"] == ["/0/4", "/0/5", "/0/6"]


@given(st.integers(0, 1000), st.integers(1, 5))
def test_adding_images_moves_almost_no_others(seed, added):
    before = draw(examples_of([200, 150]), seed=seed)
    after = draw(examples_of([200 + added, 150]), seed=seed)
    assert sum(after[name] != split for name, split in before.items()) <= 2 * added


@given(st.integers(0, 1000), st.booleans())
def test_groups_and_duplicates_never_span_splits(seed, mixed):
    examples = [
        Example(f"{group}/{index}", str((group + index * mixed) % 3), group=f"patient {group}")
        for group in range(60)
        for index in range(1 + group % 7)
    ]
    twins = [["1/0", "2/0"], ["2/1", "30/0"]]
    splits = draw(examples, twins, seed=seed)
    of_group = defaultdict(set)
    for example in examples:
        of_group[example.group].add(splits[example.id])
    assert all(len(found) == 1 for found in of_group.values())
    assert splits["1/0"] == splits["2/0"] == splits["30/0"]
    assert len(tally(examples, splits)) == 9
    assert Counter(splits.values())["test"] / len(examples) == pytest.approx(0.2, abs=0.04)


def test_three_large_groups_fill_three_splits():
    examples = [Example(f"{g}/{i}", str(i % 2), group=g) for g in "abc" for i in range(40)]
    assert Counter(draw(examples).values()) == {"train": 40, "val": 40, "test": 40}
    with pytest.raises(FeatherbenchError, match=r'(?s)"0" is too small.*"1" is too small.*groups'):
        draw(examples[:80])


def test_the_twin_of_a_test_image_is_never_drawn_for_validation():
    examples = examples_of([10], "train") + examples_of([9], "test")
    splits = draw(
        examples, [[f"train/0/{index}", f"test/0/{index}"] for index in range(9)], official=True
    )
    assert [name for name, split in splits.items() if split == "val"] == ["train/0/9"]


def test_a_given_val_set_stays_and_the_test_set_comes_from_train():
    examples = examples_of([20], "train") + examples_of([3], "val")
    splits = draw(examples)
    assert Counter((e.split, splits[e.id]) for e in examples) == {
        ("train", "train"): 16,
        ("train", "test"): 4,
        ("val", "val"): 3,
    }


def test_a_row_without_a_split_follows_its_group():
    pair = [Example("given", "0", "test", "video"), Example("blank", "0", "", "video")]
    assert draw(examples_of([10]) + pair)["blank"] == "test"
