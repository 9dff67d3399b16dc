"""What `auto` does with the time that its finalists leave."""

import time

import pytest

from featherbench.core.config import Config
from featherbench.pipeline.auto import Extras, Timetable, find_teacher
from featherbench.runs.search import Search, Tried
from tests.teacher.studies import TAUGHT, furnished
from tests.tiny import prepared_study

VARIANTS = {name: {"model": "tiny_nets:small"} for name in ("first", "second")}


def decide(root, seconds, score=50.0, changes=None):
    """Each finalist's run takes 42 s, or one for each training image, and 21 s to check."""
    own = {"variants": VARIANTS, "study.scratch": list(VARIANTS)}
    layout = prepared_study(furnished(root), TAUGHT | own | (changes or {}))
    facts = {"image_size": 16, "licence": None, "imagenet_top1": None, "gmacs": 1}
    finalists = [
        Tried(name=n, model=n, listed_as=n, scores=[score], epoch_seconds=42, **facts)
        for n in VARIANTS
    ]
    search = Search.model_construct(
        dataset="toy", schedule="scratch", score="top1", epochs=1, finalists=finalists
    )
    extras = Extras(layout, search, Timetable(time.monotonic() + seconds, 0, 1))
    said = extras.teach(find_teacher(layout))
    extras.fold()
    return said, Config.load(root)


def test_with_ample_time_every_finalist_is_taught_and_folds_are_used(tmp_path):
    said, settings = decide(tmp_path, 10_000)
    assert "24 of 24 unlabelled" in said
    assert settings.study.scratch == ["first", "first_taught", "second", "second_taught"]
    assert [settings.recipe_of(name).distil for name in settings.study.scratch] == [False, True] * 2
    assert (settings.split.folds, settings.study.seeds) == (5, [42, 43, 44, 45, 46])


def test_with_little_time_the_leader_alone_gets_some_of_the_photos(tmp_path):
    _, settings = decide(tmp_path, 2 * 63 + 230)
    assert settings.study.scratch == ["first", "first_taught", "second"]
    assert 0 < settings.teacher.most_unlabelled < 24
    assert settings.split.folds is None


@pytest.mark.parametrize(
    ("seconds", "score", "reason"), [(130, 50, "time does not allow"), (10_000, 100, "no better")]
)
def test_the_teacher_is_left_out_with_the_reason(tmp_path, seconds, score, reason):
    said, settings = decide(tmp_path, seconds, score)
    assert (reason in said, settings.study.scratch) == (True, ["first", "second"])


def test_a_users_own_distil_stands_though_the_teacher_is_no_better(tmp_path):
    said, settings = decide(tmp_path, 10_000, 100, {"recipe.distil": True})
    assert ("as params.yaml says" in said, settings.recipe_of("first").distil) == (True, True)
