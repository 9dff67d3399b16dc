import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.data.store import read_examples
from featherbench.pipeline.resolve import resolve
from featherbench.pipeline.stages import prepare_dataset
from tests.tiny import commit, prepared_study, set_params, tiny_study


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"imagesize": 32}, 'imagesize: no such key. Did you mean "image_size"'),
        ({"recipe.augment.flipp": 0}, 'recipe.augment.flipp: no such key. Did you mean "flip"'),
        ({"datasets.toy.pth": "x"}, 'datasets.toy.pth: no such key. Did you mean "path"'),
        ({"schedules.scratch.epoch": 1}, 'Did you mean "epochs"'),
        ({"schedule": "scrach"}, 'schedule: .*Did you mean "scratch"'),
        ({"study.scratch": ["mobilenet4"]}, 'study.scratch: no model "mobilenet4".*"mobilenetv4"'),
        ({"model": "resnet81"}, 'model: no model "resnet81". Did you mean "resnet18"'),
        ({"weights": {"resnet81": "w.pt"}}, 'weights: no model "resnet81"'),
        ({"study.datasets": ["cifar1O"]}, 'study.datasets: .*Did you mean "cifar10"'),
        ({"study.seeds": [1, 1]}, 'study.seeds: "1" is listed twice'),
        ({"study.scratch": ["a; touch b"]}, "study.scratch.0: .* cannot be a name"),
        ({"study.seeds": 42}, r"study.seeds: expected a list in brackets, such as \[42\]"),
        ({"study.pretrained": None}, r"study.pretrained: .*Write \[\]"),
        ({"analysis.pairs": [{"a": "resnet81", "b": "repvit_m1"}]}, 'pairs: no model "resnet81"'),
        ({"study.scratch": []}, "all empty"),
        ({"recipe.lr": "fast"}, "recipe.lr: should be a valid number"),
        ({"recipe.lr": True}, "recipe.lr: .*number"),
        ({"schedules.scratch.epochs": 0}, "schedules.scratch.epochs: should be greater"),
        ({"require": {"recall": {"clas_1": 90}}}, '"clas_1", which is not a class.*"class_1"'),
        ({"require": {"precision": {"cat": 90}}}, '"cat", which is not a class'),
        ({"budgets": {"a": {"gmac": 1}}}, 'budgets.a.gmac: .*"gmacs"'),
        (
            {
                "study.pretrained": ["squeezenet", "tiny_nets:small"],
                "weights": {"squeezenet": "gone.pth"},
            },
            "weights.squeezenet: there is no weights file.*\n.*small.* has no pretrained",
        ),
    ],
)
def test_a_mistake_in_params_names_its_key_and_the_nearest_name(tmp_path, changes, message):
    with pytest.raises(FeatherbenchError, match=message):
        prepared_study(tmp_path, changes)
    assert not (tmp_path / "data" / "inputs").exists()


def test_a_required_class_that_has_gone_stops_a_repro_and_a_search_before_training(tmp_path):
    layout = prepared_study(tmp_path, {"require": {"recall": {"class_2": 90}}})
    commit(tmp_path)
    (tmp_path / "images/class_2").rename(tmp_path / "images/other")
    for start in (resolve, lambda layout: prepare_dataset(layout, "toy")):
        with pytest.raises(FeatherbenchError, match='"class_2", which is not a class'):
            start(layout)


def test_a_lost_ledger_is_written_again_so_that_no_photo_changes_sides(tmp_path):
    layout = tiny_study(tmp_path)
    commit(tmp_path)
    prepare_dataset(layout, "toy")
    before = {each.id: each.split for each in read_examples(layout.split("toy"))}
    layout.ledger("toy").unlink()
    for index in range(30):
        noise = np.random.default_rng(index).integers(0, 256, (16, 16, 3), np.uint8)
        Image.fromarray(noise).save(tmp_path / f"images/class_{index % 3}/new_{index}.png")
    prepare_dataset(layout, "toy")
    after = {each.id: each.split for each in read_examples(layout.split("toy"))}
    assert before.items() < after.items()


def test_weights_apply_to_the_pretrained_schedule_alone(tmp_path):
    import torch

    layout = prepared_study(tmp_path)
    scratch = layout.model_input("tiny_nets:small", "scratch").read_text()
    torch.save(sys.modules["tiny_nets"].small(5).state_dict(), tmp_path / "w.pt")
    set_params(
        tmp_path, {"study.pretrained": ["tiny_nets:small"], "weights": {"tiny_nets:small": "w.pt"}}
    )
    resolve(layout)
    assert "w.pt" in layout.model_input("tiny_nets:small", "pretrained").read_text()
    assert layout.model_input("tiny_nets:small", "scratch").read_text() == scratch


def test_resolving_known_models_again_imports_no_torch(tmp_path):
    prepared_study(
        tmp_path,
        dict.fromkeys(["model", "reference"], "squeezenet") | {"study.scratch": ["squeezenet"]},
    )
    script = (
        "import sys, featherbench.pipeline.resolve as r; r.resolve(r.Layout.find());"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split() == [
        b"False"
    ]


def test_params_saved_on_windows_read_the_same(tmp_path):
    prepared_study(tmp_path)
    expected, params = Config.load(tmp_path), tmp_path / "params.yaml"
    params.write_text(params.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Config.load(tmp_path) == expected
