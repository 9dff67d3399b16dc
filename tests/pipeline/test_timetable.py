"""What `auto` does with the time that its search leaves.

The runs are tiny and take no time to speak of, so the estimates alone decide.
"""

import time

import pytest

from featherbench.core.config import Config
from featherbench.core.study import RunKey, Variant
from featherbench.pipeline import timetable
from featherbench.pipeline.resolve import resolve
from featherbench.pipeline.teaching import find_teacher
from featherbench.runs.records import load_run
from featherbench.runs.search import Search, Tally, Tried
from featherbench.search.cost_model import CostModel
from featherbench.search.run import SearchResult
from featherbench.search.trials import Trial
from featherbench.teacher.encoder import Encoder
from featherbench.training.loop import Training
from featherbench.training.stage import train_run
from tests.teacher.studies import TAUGHT, furnished
from tests.tiny import epochs_in, prepared_study, set_params

NAMES = ("first", "second")
VARIANT = Variant(model="tiny_nets:small", image_size=16)
STUDY = {
    "variants": {name: VARIANT.model_dump(exclude_defaults=True) for name in NAMES},
    "study.scratch": ["first"],
    "model": "first",
    "reference": "first",
    "image_size": 16,
    "runtimes": ["onnx", "onnx_w8", "onnx_int8"],
    "schedules.scratch.epochs": 1,
    "recipe.batch_size": 42,  # All the training images, so a step is a pass.
}
STEP, REAL_STEP_SECONDS = 1000, Trial.step_seconds


class Costs(CostModel):
    def export_seconds(self, *_):
        return 0


@pytest.fixture
def decide(tmp_path, monkeypatch):
    """Decide with time for so many steps. Return the study, its params and the word on teaching."""
    monkeypatch.setattr(timetable, "CostModel", lambda _: Costs(0))
    monkeypatch.setattr(Trial, "step_seconds", lambda _: STEP)

    def decided(steps, changes=None, scores=(100, 90), runtimes=("onnx", "onnx"), earlier=None):
        layout = prepared_study(furnished(tmp_path), TAUGHT | STUDY | (changes or {}))
        facts = {"image_size": 16, "licence": None, "imagenet_top1": None, "gmacs": 1}
        search = Search(
            **{"dataset": "toy", "schedule": "scratch", "score": "top1", "epochs": 1},
            **{"seconds": 0, "downloaded_mib": 0, "axis": "gmacs", "ruled_out": {}, "untried": {}},
            limits={},
            steps=[Tally(step="catalogue", tried=2, kept=2)],
            finalists=[
                Tried(name=n, model=n, listed_as=n, runtime=r, scores=[s], **facts)
                for n, r, s in zip(NAMES, runtimes, scores, strict=True)
            ],
            others=[],
            earlier_images=earlier,
        )
        result = SearchResult({}, {}, search, dict.fromkeys(NAMES, VARIANT))
        given = (layout, result, find_teacher(layout), time.monotonic(), steps * STEP)
        text = timetable.train_leader(*given).timetable.lesson.text
        resolve(layout)
        return layout, Config.load(tmp_path), text

    return decided


def test_the_leader_gets_the_time_and_the_study_then_trains_nothing(decide, capsys):
    layout, config, _ = decide(60)
    recipe, key = config.recipe_of("first"), RunKey("first", "toy", "scratch", 42)
    assert (config.study.scratch, config.runtimes_of("first")) == (["first"], ["onnx"])
    # The first run took no time in fact, so the refit has it all.
    assert (recipe.steps, recipe.refit_steps) == (20, 56)
    capsys.readouterr()
    train_run(layout, key)
    out = capsys.readouterr().out
    assert (epochs_in(out), "steps" in out) == ([], False)
    assert load_run(layout.run(key)).recipe["refit_steps"] == 56


def test_a_run_ends_at_75_passes_however_much_time_is_left(decide):
    recipe = decide(10_000)[1].recipe_of("first")
    assert (recipe.steps, recipe.refit_steps) == (75, 75 * 48 // 42)


def test_thresholds_keep_the_validation_photos_and_get_the_folds(decide):
    _, config, _ = decide(10_000, {"require.recall": {"class_0": 50}, "split.folds": 2})
    assert (config.study.seeds, config.recipe_of("first").refit_steps) == ([42, 43], None)


def test_a_length_that_the_user_set_stands(decide):
    recipe = decide(10_000, {"recipe.steps": 3})[1].recipe_of("first")
    assert (recipe.steps, recipe.refit_steps) == (3, None)


@pytest.mark.parametrize(("lead", "listed"), [(1, ["second"]), (9, ["first", "second"])])
def test_a_leader_that_needs_int8_must_lead_clearly_and_has_a_safe_one_beside_it(
    decide, lead, listed
):
    _, config, _ = decide(10, scores=(100, 100 - lead), runtimes=("onnx_int8", "onnx"))
    timed = [name for name in config.study.scratch if config.recipe_of(name).steps]
    assert sorted(name.removesuffix("_taught") for name in timed) == listed


def test_a_leader_that_is_only_too_large_gets_small_weights_and_no_int8(decide):
    config = decide(10, runtimes=("onnx_w8", "onnx"))[1]
    assert list(map(config.runtimes_of, config.study.scratch)) == [["onnx", "onnx_w8"]]


def test_one_finalist_is_trained_however_short_the_time(decide, capsys):
    _, config, said = decide(0)
    err = capsys.readouterr().err
    assert ("a short one ships" in err, "time does not allow" in said) == (True, True)
    assert (config.study.scratch, epochs_in(err)) == (["first"], [("first-toy-scratch-42", 1)])


def fail(*_):
    raise RuntimeError("broken")


def test_after_a_refit_that_fails_the_validated_run_ships(decide, monkeypatch, capsys):
    monkeypatch.setattr(Training, "refit", fail)
    layout, config, _ = decide(60)
    assert (config.recipe_of("first").steps, config.recipe_of("first").refit_steps) == (20, None)
    assert "stays as it was validated: Its refit failed" in capsys.readouterr().err
    train_run(layout, RunKey("first", "toy", "scratch", 42))
    assert epochs_in(capsys.readouterr().out) == []


def test_a_student_that_cannot_start_leaves_the_raced_run_and_no_word_of_teaching(
    decide, monkeypatch
):
    monkeypatch.setattr(Trial, "step_seconds", REAL_STEP_SECONDS)
    monkeypatch.setattr("featherbench.training.loop.DistillationTrainer.__init__", fail)
    _, config, said = decide(30, scores=(1, 0))
    assert (config.study.scratch, said.startswith("Nothing is taught")) == (["first"], True)


def test_a_better_teacher_teaches_the_leader(decide):
    _, config, said = decide(30, scores=(1, 0))
    assert "24 of 24 unlabelled" in said
    recipe = config.recipe_of("first_taught")
    assert ("first_taught" in config.study.scratch, recipe.distil) == (True, True)
    assert recipe.refit_steps


def test_a_teacher_that_is_no_better_embeds_no_unlabelled_photo(decide, monkeypatch):
    images, call = [], Encoder.__call__
    monkeypatch.setattr(Encoder, "__call__", lambda s, x: images.extend(x) or call(s, x))
    _, config, said = decide(10)
    assert ("no better" in said, config.study.scratch) == (True, ["first"])
    assert sum(image.any() for image in images) == 60


def test_a_users_own_distil_stands_and_its_run_is_the_studys(decide, capsys):
    layout, _, said = decide(10, {"recipe.distil": True})
    assert "as params.yaml says" in said
    train_run(layout, RunKey("first", "toy", "scratch", 42))
    assert epochs_in(capsys.readouterr().out) == []


def test_the_teacher_is_not_held_against_the_score_of_a_reused_search(decide):
    layout, config, text = decide(5, {"recipe.lr": 1e-9}, earlier=50)
    # The leader had 100 then, as the teacher has now. It learns nothing at this rate.
    assert config.study.scratch[0] == "first_taught"
    set_params(layout.root, {"variants.first": VARIANT.model_dump(exclude_defaults=True)})
    set_params(layout.root, {"study.scratch": ["first", "first_taught"]})
    resolve(layout)
    train_run(layout, key := RunKey("first", "toy", "scratch", 42))
    assert f"against {load_run(layout.run(key)).val.top1:.1f})" in text
