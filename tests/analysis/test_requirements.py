"""``select`` under requirements, checked against the stored probabilities."""

import json
import shlex
import shutil

import numpy as np
import pytest

from featherbench import FeatherbenchError, Study
from featherbench.analysis.ranking import shortfall
from featherbench.analysis.select import select
from featherbench.analysis.stage import analyze
from featherbench.core.requirements import RequireConfig
from featherbench.core.study import RunKey
from featherbench.inference.records import runtime_run_folder
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import load_predictions, predictions_file
from featherbench.runs.rule import decide
from tests.synthetic import write_study

CLASSES = ["broken glass", "can", "paper"]
GLASS = CLASSES[0]
MODELS = ["squeezenet", "mobilenetv2"]


def key(model, seed=42):
    return RunKey(model, "fashion_sample", "scratch", seed)


def rewrite(layout, model, logits_of):
    for split in ("val", "test"):
        old = load_predictions(layout.run(key(model)), split, CLASSES)
        new = Predictions.from_logits(CLASSES, old.ids, old.labels, logits_of(old.labels))
        new.save(predictions_file(layout.run(key(model)), split))


@pytest.fixture
def rivals(tmp_path):
    """The first is more accurate, but blind to some glass. The second is only shy of it."""
    layout, rng = write_study(tmp_path, models=MODELS, classes=CLASSES), np.random.default_rng(0)

    def blind(labels):
        logits = 9 * np.eye(3)[labels] + rng.normal(size=(len(labels), 3))
        logits[::15, 0] = -20
        return logits

    rewrite(layout, MODELS[0], blind)
    rewrite(layout, MODELS[1], lambda y: 9 * np.eye(3)[y] + rng.normal([-9, 0, 0], 1, (len(y), 3)))
    return layout


def test_models_are_ranked_under_their_thresholds(rivals, cli, monkeypatch):
    monkeypatch.chdir(rivals.root)
    assert Study().select()["model"] == MODELS[0]
    found = json.loads(cli("select", "--recall", f"{GLASS}=95", "--json").stdout)
    assert found["model"] == MODELS[1]
    assert shlex.split(found["command"])[-2:] == ["--recall", f"{GLASS}=95"]
    assert "is shown, at 90% confidence" in cli("select", "--recall", f"{GLASS}=95").stdout


def test_a_precision_that_helped_to_choose_the_model_is_said_to_be_flattered(rivals):
    def said(**required):
        return any("best of 2 models" in t for t in Study(rivals.root).select(**required)["notes"])

    assert said(precision={GLASS: 80})
    assert not said(recall={GLASS: 80})


def test_a_class_that_is_missed_is_a_finding_until_a_threshold_finds_it(rivals):
    rewrite(rivals, MODELS[0], lambda labels: 9 * np.eye(3)[labels] - [20, 0, 0])
    rewrite(rivals, MODELS[1], lambda labels: 9 * np.eye(3)[labels] - [20, 0, 0])
    for recall in ({}, {GLASS: 90}):
        findings = select(rivals, {}, asked=RequireConfig(recall=recall)).findings
        assert any(f'misses most of "{GLASS}"' in each.text for each in findings) == (not recall)


def test_needing_a_hundred_times_the_images_ranks_with_being_out_of_reach(rivals):
    choice = select(rivals, {}, asked=RequireConfig(precision={GLASS: 80})).choice

    def rank(status, more):
        promise = choice.rule.promises[0].model_copy(update={"status": status, "more": more})
        rule = choice.rule.model_copy(update={"promises": [promise]})
        return shortfall(choice.model_copy(update={"rule": rule}))

    assert rank("shown", None) < rank("too_few", 300) < rank("too_few", 30_000)
    assert rank("too_few", 30_000) == rank("out_of_reach", None)


def test_thresholds_for_a_run_without_probabilities_ask_for_the_upgrade(rivals):
    for path in rivals.run(key(MODELS[0])).glob("*.npy"):
        path.unlink()
    with pytest.raises(FeatherbenchError, match="featherbench upgrade"):
        Study(rivals.root).select(recall={GLASS: 95})


def test_too_few_images_are_counted_and_a_miss_on_the_test_set_is_warned_of(rivals):
    (wanted,) = Study(rivals.root).select(recall={GLASS: 99})["requirements"]
    needed = int(np.ceil(np.log(0.1) / np.log(0.99)))
    assert (wanted["shown"], wanted["more"]) == (False, needed - 100)

    before = Study(rivals.root).select(recall={GLASS: 95})
    blind, shy = (rivals.run(key(model)) for model in MODELS)
    for path in blind.glob("test_*"):
        shutil.copy(path, shy)
    after = Study(rivals.root).select(recall={GLASS: 95})
    assert (after["model"], after["val_score"]) == (before["model"], before["val_score"])
    assert any("On the test set" in text and "missed" in text for text in after["warnings"])


@pytest.mark.parametrize("folds", [None, 3])
def test_the_check_is_of_the_run_and_runtime_that_ship(tmp_path, folds):
    params = {"require": {"recall": {GLASS: 90}}}
    layout = write_study(
        tmp_path, MODELS, 3, classes=CLASSES, runtimes=["onnx_int8"], folds=folds, params=params
    )
    found = Study(tmp_path).select()
    choice, (wanted,) = found["candidates"][0], found["requirements"]
    folder = runtime_run_folder(layout, "onnx_int8", key(choice["model"], choice["seed"]))
    test = load_predictions(folder, "test", CLASSES)
    answers = decide(np.log(test.probabilities), choice["rule"])[0]
    assert wanted["test"]["hits"] == np.sum(answers[test.labels == 0] == 0)
    assert wanted["test"]["hits"] > np.sum(test.predicted[test.labels == 0] == 0)
    assert wanted["images"] == (200 if folds else 100)
    own_score = choice["test"]["by_seed"][choice["seed"] - 42]
    assert own_score == pytest.approx(100 * np.mean(answers == test.labels))
    assert analyze(layout).decisions[-1].choice.rule.model_dump(mode="json") == choice["rule"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"recall": {"broken glas": 95}}, 'Did you mean "broken glass"'),
        ({"precision": {"can": 0.95}}, "write 95"),
        ({"recall": 95}, "expected keys and values"),
        *(({"margin": value}, "--margin") for value in (-1, float("nan"), "2")),
    ],
)
def test_a_mistaken_argument_is_refused_with_its_cause(rivals, arguments, message):
    with pytest.raises(FeatherbenchError, match=message):
        Study(rivals.root).select(**arguments)
