"""What `auto` does with the time that its search leaves.

The runs are tiny and take no time to speak of, so the estimates alone decide.
"""

import time

from featherbench.core.config import Config
from featherbench.core.study import RunKey, Variant
from featherbench.pipeline import timetable
from featherbench.pipeline.resolve import resolve
from featherbench.pipeline.search import write_finalists
from featherbench.pipeline.timetable import Timetable, find_teacher
from featherbench.runs.search import Search, Tally, Tried
from featherbench.search.cost_model import CostModel
from featherbench.search.run import SearchResult
from featherbench.search.state import SearchData
from featherbench.teacher.encoder import Encoder
from featherbench.teacher.stage import score_teacher
from featherbench.training.stage import train_run
from tests.teacher.studies import TAUGHT, furnished
from tests.tiny import epochs_in, prepared_study

NAMES = ("first", "second")
VARIANT = Variant(model="tiny_nets:small", image_size=16)
STUDY = {
    "variants": {name: VARIANT.model_dump(exclude_defaults=True) for name in NAMES},
    "study.scratch": ["first"],
    "model": "first",
    "reference": "first",
    "image_size": 16,
    "runtimes": ["onnx", "onnx_int8"],
    "recipe.lr": 1e-6,  # So that the teacher is the better one.
    "schedules.scratch.epochs": 1,
}
# With 42 training images, a run is taken to need 1,000 s for each of them.
RUN = 42_000


class Costs(CostModel):
    def export_seconds(self, *_):
        return 0


def decide(root, seconds, changes=None, runtimes=("onnx", "onnx")):
    layout = prepared_study(furnished(root), TAUGHT | STUDY | (changes or {}))
    facts = {"image_size": 16, "licence": None, "imagenet_top1": None, "gmacs": 1}
    data = SearchData.open(layout, Config.load(root), "toy")
    epoch_seconds = 1000 * data.train_images
    finalists = [
        Tried(name=n, model=n, listed_as=n, runtime=r, epoch_seconds=epoch_seconds, **facts)
        for n, r in zip(NAMES, runtimes, strict=True)
    ]
    search = Search(
        **{"dataset": "toy", "schedule": "scratch", "score": "top1", "epochs": 1, "limits": {}},
        **{"seconds": 0, "downloaded_mib": 0, "axis": "gmacs", "ruled_out": {}, "untried": {}},
        steps=[Tally(step="catalogue", tried=2, kept=2)],
        finalists=finalists,
        others=[],
    )
    table = Timetable(layout, data, Costs(0), time.monotonic(), seconds, find_teacher(layout))
    result = table.train_finalists(SearchResult({}, {}, search, dict.fromkeys(NAMES, VARIANT)))
    write_finalists(layout, result.search, result.variants, {})
    return table, result.search, table.teach(result.search)


def test_with_ample_time_all_are_taught_on_every_fold_and_the_study_trains_nothing(
    tmp_path, monkeypatch, capsys
):
    def train_all(layout, *_):
        resolve(layout)
        for key in Config.load(tmp_path).study.runs:
            if not layout.run(key).exists():
                train_run(layout, key)

    monkeypatch.setattr(timetable, "repro", train_all)
    table, _, said = decide(tmp_path, 100 * RUN, {"split.folds": 3}, ("onnx", "onnx_int8"))
    table.add_folds()
    config = Config.load(tmp_path)
    assert "24 of 24 unlabelled" in said
    assert config.study.scratch == ["first", "first_taught", "second", "second_taught"]
    assert [config.recipe_of(name).distil for name in config.study.scratch] == [False, True] * 2
    assert [len(config.runtimes_of(name)) for name in config.study.scratch] == [1, 1, 2, 2]
    assert config.study.seeds == [42, 43, 44]
    train_all(table.layout)
    out, err = capsys.readouterr()
    assert (epochs_in(out), len(epochs_in(err))) == ([], 12)


def test_with_less_time_a_student_gets_only_some_of_the_photos(tmp_path):
    # A student is shown each image three times, at 1.3 times the cost: 3,900 s for each.
    _, _, said = decide(tmp_path, 3900 * (42 + 10.5))
    assert Config.load(tmp_path).teacher.most_unlabelled == 10
    assert "reads 10 of 24" in said


def test_a_finalist_that_there_is_no_time_for_is_left_out_with_the_reason(tmp_path):
    _, search, said = decide(tmp_path, 1.2 * RUN)
    assert Config.load(tmp_path).study.scratch == ["first"]
    assert [(each.name, "longer --time" in each.out) for each in search.others] == [
        ("second", True)
    ]
    assert "time does not allow" in said


def test_one_finalist_is_trained_however_short_the_time(tmp_path, capsys):
    decide(tmp_path, 0)
    err = capsys.readouterr().err
    assert "longer than --time allows" in err
    assert epochs_in(err) == [(str(RunKey("first", "toy", "scratch", 42)), 1)]


def test_a_teacher_that_is_no_better_embeds_no_unlabelled_photo(tmp_path, monkeypatch):
    images, call = [], Encoder.__call__
    monkeypatch.setattr(Encoder, "__call__", lambda s, x: images.extend(x) or call(s, x))
    learns = {"recipe.lr": 0.02, "schedules.scratch.epochs": 6}
    table, _, said = decide(tmp_path, 1000 * RUN, learns)
    assert ("no better" in said, Config.load(tmp_path).study.scratch) == (True, list(NAMES))
    resolve(table.layout)
    assert score_teacher(table.layout, "toy").model == "tiny_nets:wide"
    assert sum(image.any() for image in images) == 60


def test_a_users_own_distil_stands_and_its_run_is_the_studys(tmp_path, capsys):
    table, _, said = decide(tmp_path, 100 * RUN, {"recipe.distil": True})
    assert "as params.yaml says" in said
    resolve(table.layout)
    train_run(table.layout, RunKey("first", "toy", "scratch", 42))
    assert epochs_in(capsys.readouterr().out) == []
