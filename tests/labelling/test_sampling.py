"""What is chosen and what is drawn, on made-up features whose classes are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ks_2samp
from sklearn.linear_model import LogisticRegression

from featherbench.labelling.album import Album
from featherbench.labelling.curve import learning_curve
from featherbench.labelling.pool import Pool
from featherbench.labelling.sampling import Sampler
from featherbench.labelling.sheets import next_sheet
from featherbench.labelling.sides import held_out_due
from featherbench.labelling.table import Row
from tests.labelling.folders import paths_of


def blobs(sizes, spread, seed=0, units=None):
    """Return a pool with no labels, and each photo's class. A photo's path is its number."""
    rng, truth = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    features = np.eye(16)[truth] + rng.normal(0, spread, (len(truth), 16))
    paths, units = (
        list(map(str, range(len(truth)))),
        np.arange(len(truth)) if units is None else units,
    )
    album = Album(paths, features.astype(np.float32), units, *rng.random((2, len(truth))), True)
    return Pool(album, Sampler(album), {}, set(paths), None), truth


def labelled(pool, truth, sheets):
    for _ in range(sheets):
        at = list(map(int, paths_of(next_sheet(pool))))
        new = {str(n): Row(f"c{truth[n]}", str(pool.sides[n])) for n in at}
        pool = replace(pool, rows=pool.rows | new)
    return pool


def numbers(pool, *splits):
    return pool.positions(pool.labels_in(*splits))


def test_chosen_labels_teach_more_than_as_many_random_ones():
    scores = []
    for seed in range(3):
        pool, truth = blobs([600, 300, 60, 30, 15, 15], 0.22, seed)
        chosen = numbers(labelled(pool, truth, 3), "train")
        drawn = np.random.default_rng(seed).permutation(len(truth))[: len(chosen)]
        fresh, answers = blobs([100] * 6, 0.22, 100)
        fitted = (
            LogisticRegression(C=10).fit(pool.album.features[at], truth[at])
            for at in (chosen, drawn)
        )
        scores.append([each.score(fresh.album.features, answers) for each in fitted])
    chosen, drawn = np.mean(scores, axis=0)
    assert chosen > drawn + 0.1


def test_held_out_photos_are_as_hard_as_any_however_late_they_are_drawn():
    pool, truth = blobs([400, 400], 0.5)
    ease = np.abs(pool.album.features[:, 0] - pool.album.features[:, 1])
    done = labelled(pool, truth, 14)
    assert (len(done.training), len(numbers(done, "val", "test"))) == (280, 120)
    assert len(numbers(done, "test")) == 72
    late = np.setdiff1d(
        numbers(done, "val", "test"), numbers(labelled(pool, truth, 6), "val", "test")
    )
    rest = np.setdiff1d(np.arange(800), numbers(done, "train"))
    assert ks_2samp(ease[late], ease).pvalue > 0.05
    # A draw from what the choosing left would have been too easy, and the chosen ones are hard.
    assert ease[numbers(done, "train")].mean() < ease.mean() - 0.2 < ease[rest].mean() - 0.3


def test_neither_the_draw_nor_the_choice_depends_on_the_test_labels():
    pool, truth = blobs([200] * 3, 0.4)
    pool = labelled(pool, truth, 4)
    spoilt = {p: replace(r, label="c0") if r.split == "test" else r for p, r in pool.rows.items()}
    other = replace(pool, rows=spoilt)
    assert other.rows != pool.rows
    assert (other.chosen(40), other.random(20)) == (pool.chosen(40), pool.random(20))
    assert next_sheet(other) == next_sheet(pool)
    assert learning_curve(other, {}) == learning_curve(pool, {})


@pytest.mark.parametrize("clips", [6, 150])
def test_related_photos_share_a_side_and_each_side_has_some(clips):
    for seed in range(3):
        pool, truth = blobs([150, 150], 0.3, seed, units=np.arange(300) // (300 // clips))
        rows = labelled(pool, truth, 6).rows
        sides = {(pool.album.units[int(path)], row.split) for path, row in rows.items()}
        assert len(sides) == len({unit for unit, _ in sides})
        assert {split for _, split in sides} == {"train", "val", "test"}


def test_a_new_kind_of_photo_is_in_the_next_sheet_and_stands_apart():
    pool, truth = blobs([300, 300, 300, 12], 0.1)
    before = labelled(replace(pool, offered=set(pool.album.paths[:900])), truth, 4)
    sheet = next_sheet(replace(before, offered=pool.offered))
    assert sheet.sections[0].label is None
    assert [truth[int(tile.path)] for tile in sheet.sections[0].photos].count(3) >= 2


def test_a_class_that_was_only_drawn_for_the_test_is_sought_for_training():
    pool, truth = blobs([400, 400, 4], 0.15)
    pool = labelled(replace(pool, offered=set(pool.album.paths[:800])), truth, 4)
    pool = replace(pool, rows=pool.rows | {"800": Row("c2", "test")}, offered=set(pool.album.paths))
    assert truth[pool.chosen(1)] == 2


def test_the_curve_is_of_the_labels_in_the_order_that_they_came():
    pool, truth = blobs([300, 300, 300], 0.1)
    at = np.r_[0:30, 300:330, 600:620]
    rows = {str(n): Row(f"c{truth[n]}", "train") for n in at}
    rows |= {str(n): Row(f"c{truth[n]}", "val") for n in (*range(100, 900, 40), 899) if n not in at}
    curve = learning_curve(replace(pool, rows=rows), {str(n): step for step, n in enumerate(at, 1)})
    val = [row.label for row in rows.values() if row.split == "val"]
    without_the_last = 100 * (1 - val.count("c2") / len(val))
    assert [(p.labels, p.score) for p in curve.points] == [
        (40, pytest.approx(without_the_last)),
        (60, pytest.approx(without_the_last)),
        (80, 100),
    ]
    assert curve.points[-1].low == pytest.approx(100 * 0.025 ** (1 / len(val)))


@pytest.mark.parametrize(("spread", "stopped"), [(0.1, True), (0.6, False)])
def test_labels_have_stopped_helping_only_where_the_classes_are_learnt(spread, stopped):
    curve = learning_curve(labelled(*blobs([250] * 4, spread), 6), {})
    assert curve.stopped == ("stopped helping" in curve.text) == stopped


@pytest.mark.parametrize(("train", "among", "due"), [(0, 10, 3), (0, 400, 120), (500, 40, 20)])
def test_three_in_ten_are_random_and_a_table_that_lacks_them_catches_up(train, among, due):
    assert held_out_due({str(n): Row("a", "train") for n in range(train)}, among) == due
