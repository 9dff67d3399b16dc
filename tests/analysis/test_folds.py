"""Studies whose seeds validate on different folds."""

import pandas as pd
import pytest
from sklearn import metrics

from featherbench import FeatherbenchError, Study
from featherbench.analysis.stage import analyze, focus
from featherbench.core.study import RunKey
from tests.synthetic import write_study

MODEL = "squeezenet"


def folder(layout, seed):
    return layout.run(RunKey(MODEL, "fashion_sample", "scratch", seed))


def val(layout, seed):
    return pd.read_csv(folder(layout, seed) / "val_predictions.csv")


def write(root, seeds, **params):
    return write_study(root, 2, seeds, examples=61, classes=4, folds=3, params=params)


@pytest.mark.filterwarnings("ignore:There is no dvc.lock")
def test_the_score_is_of_the_pooled_answers_and_each_seed_keeps_its_own(tmp_path):
    layout = write(tmp_path, [7, 5, 6], score="macro_f1", model=MODEL)
    tables = {seed: val(layout, seed) for seed in (7, 5, 6)}

    def f1(table):
        return 100 * metrics.f1_score(table.label, table.prediction, average="macro")

    pooled, by_seed = f1(pd.concat(tables.values())), {s: f1(t) for s, t in tables.items()}
    found = Study(tmp_path).select()
    (own,) = (each for each in found["candidates"] if each["model"] == MODEL)
    assert own["val"]["mean"] == pytest.approx(pooled)
    assert own["seed"] == max(by_seed, key=by_seed.get)
    assert found["candidates"][1]["behind"]["n"] == 122
    assert focus(layout)["val_macro_f1"] == pytest.approx(pooled, abs=1e-4)
    frame = Study(tmp_path).results().query("model == @MODEL")
    assert dict(zip(frame.seed, frame.val_macro_f1, strict=True)) == pytest.approx(by_seed)


@pytest.mark.parametrize(
    ("seeds", "said"),
    [
        ([4], "add 0, 2 to study.seeds"),
        ([1, 4], "from 1 of the 3 folds"),
        ([0, 2], "add 1 to study.seeds"),
        ([0, 1, 2, 3], "share a fold"),
        ([0, 3, 6, 1, 4], "share a fold"),
    ],
)
def test_each_image_that_a_seed_holds_out_counts_once(tmp_path, seeds, said):
    layout = write(tmp_path, seeds)
    table = pd.concat(val(layout, seed) for seed in seeds).eval("right = label == prediction")
    by_image, results = table.groupby("id").right.mean(), analyze(layout)
    (row,) = (row for row in results.scores if row.model == MODEL)
    assert row.val.top1.mean == pytest.approx(100 * by_image.mean())
    assert (results.datasets[0].val, results.datasets[0].folds) == (len(by_image), 3)
    assert any(said in text for text in results.decisions[0].notes)
    assert any(said in text for text in results.limits)


def test_predictions_on_another_fold_are_refused(tmp_path):
    layout = write(tmp_path, [0, 1, 2])
    val(layout, 0).to_csv(folder(layout, 1) / "val_predictions.csv", index=False)
    with pytest.raises(FeatherbenchError, match="holds other examples"):
        Study(tmp_path).select()


@pytest.mark.parametrize(("seeds", "images"), [([4], 41), ([0, 1], 82)])
def test_with_fewer_seeds_than_folds_the_rule_rests_on_their_folds_alone(tmp_path, seeds, images):
    write(tmp_path, seeds)
    found = Study(tmp_path).select(recall={"class 0": 99})
    assert found["candidates"][0]["rule"]["images"] == images
    (unshown,) = (each for each in found["findings"] if each["code"] == "requirement_not_shown")
    assert "all 3 folds" in unshown["remedy"]
