import json
import shutil

import pandas as pd
import pytest
from statsmodels.stats.contingency_tables import mcnemar

from featherbench import Study
from featherbench.analysis.stage import analyze
from featherbench.core.study import RunKey
from featherbench.runs.records import teacher_run
from tests.synthetic import TEACHER, write_study

DATASET = "fashion_sample"


def right(folder, split):
    return pd.read_csv(folder / f"{split}_predictions.csv").eval("label == prediction")


def test_select_gives_the_teachers_score_and_never_chooses_it(tmp_path, cli, monkeypatch):
    layout = write_study(tmp_path, models=["squeezenet"], seeds=3, folds=3, teacher=0.98)
    folders = [teacher_run(layout, DATASET, seed) for seed in (42, 43, 44)]
    monkeypatch.chdir(tmp_path)
    found = json.loads(cli("select", "--json").stdout)
    assert found["teacher"] == {
        "model": TEACHER,
        "doubt": None,
        "val_score": pytest.approx(100 * pd.concat(right(f, "val") for f in folders).mean()),
        "test_score": pytest.approx(100 * pd.concat(right(f, "test") for f in folders).mean()),
    }
    assert [each["model"] for each in found["candidates"]] == ["squeezenet"]
    cost = found["teacher"]["test_score"] - found["test_score"]
    assert f"{cost:.2f} points above the choice" in cli("select").stdout


def test_a_weak_teacher_is_doubted_and_a_stale_one_is_only_left_out(tmp_path):
    layout = write_study(tmp_path, models=["squeezenet"], teacher=0.3)
    assert "no better than squeezenet" in Study(tmp_path).select()["teacher"]["doubt"]
    shutil.rmtree(teacher_run(layout, DATASET, 42))
    found = Study(tmp_path).select()
    assert (found["model"], found["teacher"]) == ("squeezenet", None)
    assert any("teacher's score is left out" in text for text in found["warnings"])


def test_a_gain_is_against_the_untaught_twin_and_a_model_without_one_is_named(tmp_path):
    taught = {"pupil": "squeezenet", "loner": "mobilenetv2"}
    layout = write_study(tmp_path, models=["squeezenet", *taught], teacher=0.95, taught=taught)
    results = analyze(layout)
    (row,) = results.teaching_gains
    a, b = (
        right(layout.run(RunKey(model, DATASET, "scratch", 42)), "test")
        for model in ("pupil", "squeezenet")
    )
    assert (row.taught, row.untaught) == ("pupil", "squeezenet")
    assert row.diff == pytest.approx(100 * (a.mean() - b.mean()))
    assert row.p_holm == pytest.approx(mcnemar(pd.crosstab(a, b), exact=True).pvalue)
    assert any('gave "loner" is not measured' in text for text in results.notes)
    (teacher,) = results.teachers
    assert (teacher.unlabelled, len(teacher.suspects)) == (500, 1)
    assert {each.teacher.test.mean for each in results.decisions} == {teacher.test.mean}
