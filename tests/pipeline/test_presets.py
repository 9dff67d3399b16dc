import json
import re
from collections import Counter

import pytest
from ruamel.yaml import YAML

from featherbench.core.config import Config
from featherbench.models.catalogue import CATALOGUE
from featherbench.pipeline.project import PRESETS, preset_text, write_study_files
from tests.tiny import commit, epochs_in, run, set_params


def settings_of(name):
    return Config.parse(YAML(typ="safe").load(preset_text(name)))


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_is_valid_comments_every_key_and_focuses_on_its_own_runs(name):
    settings = settings_of(name)
    assert set(settings.focus_runs) <= set(settings.study.runs)
    keys = [line for line in preset_text(name).splitlines() if re.match(r" *\w+:", line)]
    assert [line for line in keys if " # " not in line] == []


def test_the_paper_preset_holds_the_published_protocol():
    paper = settings_of("paper")
    assert (paper.image_size, paper.score, paper.weights) == (224, "top1", {})
    assert paper.study.model_dump() == {
        "datasets": ["cifar10", "cifar100", "tiny_imagenet"],
        "seeds": [42],
        "pretrained": list(CATALOGUE),
        "scratch": ["efficientnet_b0", "mobilenetv3_small", "mobilenetv4"],
        "scratch_long": ["efficientnet_b0"],
    }
    assert paper.recipe.model_dump(mode="json") == {
        "lr": 3e-4,
        "min_lr": 3e-6,
        "weight_decay": 1e-4,
        "betas": [0.9, 0.999],
        "eps": 1e-8,
        "clip_norm": 1.0,
        "label_smoothing": 0.1,
        **dict.fromkeys(["class_weights", "oversample", "live_batch_norm", "probe_only"], False),
        **dict.fromkeys(["steps", "refit_steps"]),
        "batch_size": 32,
        "eval_batch_size": 64,
        "refresh_batch_norm": False,
        "normalization": "imagenet",
        "warmup": None,
        "fine_tune": False,
        "frozen": 0,
        "squeezenet_bias": 0,
        "distil": False,
        "augment": {"crop_scale": [0.8, 1.0], "crop_ratio": [0.9, 1.1], "flip": 0.5, "hue": 0.05}
        | dict.fromkeys(["brightness", "contrast", "saturation"], 0.15)
        | dict.fromkeys(["vertical_flip", "quarter_turn"], 0),
    }
    assert [(s.epochs, s.patience) for _, s in paper.schedules] == [(20, 5), (20, 5), (100, 15)]
    assert list(paper.profile.model_dump().values()) == [200, [1, 4], 30, 3, 100, 50, 500]
    assert (paper.split.val_fraction, paper.analysis.replicates) == (0.1, 50_000)
    assert (len(paper.analysis.pairs), paper.analysis.choose_on) == (5, "test")


def test_dvc_expands_the_paper_preset_to_39_runs(tmp_path):
    write_study_files(tmp_path, preset_text("paper"))
    commit(tmp_path)
    names = run(tmp_path, "dvc", "stage", "list", "--name-only").stdout.split()
    groups = Counter(name.partition("@")[0] for name in names)
    assert [groups[name] for name in ("train", "scratch", "scratch_long")] == [27, 9, 3]


def test_this_repository_holds_the_files_that_init_writes(tmp_path, pytestconfig):
    write_study_files(tmp_path, "")
    for path in [tmp_path / "dvc.yaml", *tmp_path.glob("plots/templates/*")]:
        assert (pytestconfig.rootpath / path.relative_to(tmp_path)).read_text() == path.read_text()


def test_preset_backs_up_only_what_git_does_not_have(tmp_path, monkeypatch, cli):
    write_study_files(tmp_path, "committed: true\n")
    commit(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert [cli("preset", name).returncode for name in ("paper", "quick", "papr")] == [0, 0, 2]
    assert not list(tmp_path.glob("*.bak"))
    for number in (1, 2):
        (tmp_path / "params.yaml").write_text(f"mine: {number}\n")
        assert f"params.yaml.{number}.bak" in cli("preset", "paper").stdout
    assert [path.read_text() for path in sorted(tmp_path.glob("*.bak"))] == [
        "mine: 1\n",
        "mine: 2\n",
    ]
    assert (tmp_path / "params.yaml").read_text() == preset_text("paper")


@pytest.mark.slow
def test_the_paper_preset_narrowed_runs_at_224_px_on_the_three_subsets(tmp_path, unzipped):
    write_study_files(tmp_path, preset_text("paper"))
    names = ["cifar10", "cifar100", "tiny_imagenet"]
    narrowed = {
        "schedule": "scratch",
        "study.pretrained": ["resnet18"],
        "study.scratch": ["mobilenetv3_small", "mobilenetv4"],
        "study.scratch_long": [],
        "weights": {"resnet18": "timm/resnet18.a1_in1k"},
        "schedules.pretrained.epochs": 1,
        "schedules.scratch.epochs": 1,
    }
    set_params(
        tmp_path, narrowed | {f"datasets.{n}.path": str(unzipped(f"{n}_subset")) for n in names}
    )
    commit(tmp_path)
    assert len(epochs_in(run(tmp_path, "dvc", "repro").stdout)) == 9
    scores = json.loads((tmp_path / "metrics" / "study.json").read_text())
    assert list(scores) == names
    assert scores["cifar10"]["pretrained"]["resnet18"]["top1"] > 20
    assert "published" in (tmp_path / "plots" / "report.html").read_text()
