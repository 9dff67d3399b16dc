import errno
import json
import os
import re
import shutil
import sys

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.study import RunKey
from featherbench.data.prepare import prepare
from featherbench.data.split import split
from featherbench.data.store import load_split, open_store
from featherbench.pipeline.editing import editing_params
from featherbench.pipeline.resolve import resolve, shared_inputs
from featherbench.runs.records import load_run
from featherbench.runs.search import Search
from featherbench.search.state import Clock, OutOfTime
from featherbench.search.trials import Trial
from featherbench.training.loop import thinned
from featherbench.training.stage import train_run
from tests.search.studies import OWN, found_by, searchable
from tests.tiny import NETS, epochs_in, prepared_study, run, set_params

NO_HURRY = Clock(float("inf"))


@pytest.fixture
def search(cli, tmp_path, monkeypatch):
    """Searches the study in `tmp_path / "study"`, with its data prepared without DVC."""

    def prepare_here(layout, name):
        for file, record in shared_inputs(Config.load(layout.root), layout).items():
            record.save(file)
        prepare(layout, name)
        split(layout, name)

    def run_search(*flags, root=tmp_path / "study"):
        monkeypatch.chdir(root)
        return cli("search", "--json", *flags)

    monkeypatch.setattr("featherbench.pipeline.search.prepare_dataset", prepare_here)
    return run_search


def curves(found):
    return {each["name"]: each["scores"] for each in found["finalists"] + found["others"]}


def test_finalists_fit_by_real_counts_and_a_second_search_changes_nothing(tmp_path, search):
    layout = searchable(tmp_path / "study")
    # With batch norm, tiny_nets:small has 27 * 8 + 8 + 16 + 27 parameters, and the wide one 531.
    first = search("--max", "params=500")
    found = found_by(first)
    assert {(e["model"], e["image_size"], e["costs"]["params"]) for e in found["finalists"]} == {
        ("tiny_nets:small", 8, 267),
        ("tiny_nets:small", 16, 267),
    }
    assert "tiny_nets:wide is out. 8 px: " in first.stderr
    assert "params is 531" in found_by(search("--why", "*wide"))["tiny_nets:wide"][0]
    settings = Config.load(layout.root)
    assert settings.study.scratch == [e["name"] for e in found["finalists"]] + ["tiny_nets:small"]
    assert settings.budgets["search"] == {"params": 500}
    assert len(epochs_in(first.stderr)) == sum(map(len, curves(found).values()))

    written = [(layout.root / name).read_bytes() for name in ("params.yaml", "search.json")]
    again = search("--max", "params=500")
    assert (found_by(again), epochs_in(again.stderr)) == (found, [])
    assert [(layout.root / name).read_bytes() for name in ("params.yaml", "search.json")] == written

    wider = search("--max", "params=600")
    assert not set(epochs_in(wider.stderr)) & set(epochs_in(first.stderr))
    assert set(Config.load(layout.root).variants) == {
        e["name"] for e in found_by(wider)["finalists"]
    }


def test_why_takes_a_finalists_own_name_and_needs_only_what_git_holds(tmp_path, search):
    layout = searchable(tmp_path / "study")
    best = found_by(search())["finalists"][0]
    shutil.rmtree(layout.scratch)
    line = f"{best['image_size']} px: It is a finalist, as {best['name']}."
    assert found_by(search("--why", best["name"])) == {best["model"]: [line]}
    assert 'built no model "resnet18"' in search("--why", "resnet18").stderr


def test_the_nearest_miss_counts_int8_however_far_off_the_limit_is(tmp_path, search):
    config = OWN | {"candidates": ["squeezenet"], "sizes": [32]}
    searchable(tmp_path / "study", config, {"runtimes": ["onnx", "onnx_int8"], "image_size": 32})
    # SqueezeNet 1.1 has 0.72 million parameters here: 0.69 MiB at a byte each, and 2.8 in FP32.
    miss = re.search(r"file_mib is (\S+) in ONNX int8", search("--max", "file_mib=0.01").stderr)
    assert 0.69 < float(miss[1]) < 1


@pytest.mark.slow
@pytest.mark.parametrize(("mib", "tried"), [(9, ["onnx"]), (2, ["onnx", "onnx_w8"])])
def test_a_file_that_is_too_large_gets_small_weights_before_int8(tmp_path, search, mib, tried):
    config = OWN | {"candidates": ["squeezenet"], "sizes": [32]}
    changes = {"runtimes": ["onnx_int8", "onnx_w8", "onnx"], "image_size": 32}
    layout = searchable(tmp_path / "study", config, changes)
    found_by(search("--max", f"file_mib={mib}"))
    (only,) = Search.load(layout.search).finalists
    assert (list(only.timings), only.runtime) == (tried, tried[-1])


def test_a_stopped_search_goes_on_and_trains_no_epoch_twice(tmp_path, search, monkeypatch):
    for name in ("whole", "study"):
        searchable(tmp_path / name)
    whole, train_epoch, turns = found_by(search(root=tmp_path / "whole")), Trial.train_epoch, []

    def stopping(*arguments):
        turns.append(0)
        if len(turns) == 4:
            raise KeyboardInterrupt
        return train_epoch(*arguments)

    monkeypatch.setattr(Trial, "train_epoch", stopping)
    stopped, resumed = search(), search()
    assert (stopped.returncode, len(epochs_in(stopped.stderr))) == (130, 3)
    assert "The work so far is kept" in stopped.stderr
    epochs = epochs_in(stopped.stderr + resumed.stderr)
    assert len(epochs) == len(set(epochs)) > 3
    for name, scores in curves(found_by(resumed)).items():
        assert scores[:2] == curves(whole)[name][:2]


def test_the_study_takes_up_a_trial_and_ends_as_if_it_had_trained_it_all(tmp_path, capsys):
    variants = {"v": {"model": "tiny_nets:small", "image_size": 12, "recipe": {"lr": 0.01}}}
    changes = {"search": OWN, "variants": variants, "study.scratch": ["v"], "image_size": 16}
    whole, raced = (prepared_study(tmp_path / name, changes) for name in ("whole", "raced"))
    train_run(whole, key := RunKey("v", "toy", "scratch", 42))
    config, lines = Config.load(raced.root), []
    for _ in range(2):
        curve = Trial(raced, config, key).train_epoch(NO_HURRY, lines.append)
    with pytest.raises(OutOfTime):
        Trial(raced, config, key).train_epoch(Clock(0), lines.append)
    capsys.readouterr()
    train_run(raced, key)
    assert [epoch for _, epoch in epochs_in(" ".join(lines) + capsys.readouterr().out)] == [1, 2, 3]
    assert raced.checkpoint(key).read_bytes() == whole.checkpoint(key).read_bytes()
    scores = [epoch.val.top1 for epoch in load_run(whole.run(key)).history]
    assert (curve.scores, Trial(raced, config, key).curve().scores) == (scores[:2], scores)


def test_a_large_dataset_is_raced_on_a_sample_that_the_study_does_not_take_up(tmp_path, search):
    layout = searchable(tmp_path / "study", OWN | {"train_images": 20})
    name = found_by(search())["finalists"][0]["name"]
    resolve(layout)
    key = RunKey(name, "toy", "scratch", 42)
    assert Trial(layout, Config.load(layout.root), key, 20).curve().scores
    assert not Trial(layout, Config.load(layout.root), key).curve().scores


def test_the_probe_is_near_scikit_learns_on_the_same_features(tmp_path):
    import torch
    from safetensors.torch import save_file

    source = "def flat(num_classes):\n    return nn.Sequential(nn.Conv2d(3, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, num_classes))\n"  # noqa: E501
    layout = prepared_study(tmp_path, {"search": OWN | {"schedule": "pretrained"}}, classes=4)
    (tmp_path / "probe_nets.py").write_text(NETS + source)
    # Only the blue channel gets through, which is alike in two of the four classes.
    kernel = torch.zeros(3, 3, 1, 1).index_fill(1, torch.tensor([2]), 1)
    save_file({"0.weight": kernel, "0.bias": torch.zeros(3)}, tmp_path / "blue.safetensors")
    set_params(tmp_path, {"weights": {"probe_nets:flat": "blue.safetensors"}})
    key = RunKey("probe_nets:flat", "toy", "pretrained", 42)
    ours, store = (
        Trial(layout, Config.load(tmp_path), key).probe(NO_HURRY),
        open_store(layout.dataset("toy")),
    )
    rows = load_split(layout.split("toy"), store)["train"]
    blue = store.images[rows, ..., 2].mean(axis=(1, 2))[:, None]
    scaled, labels = (blue - blue.mean()) / blue.std(), store.labels[rows]
    theirs = 100 * cross_val_score(LogisticRegression(C=5), scaled, labels).mean()
    assert 35 < theirs < 70
    assert ours == pytest.approx(theirs, abs=12)


def test_other_test_labels_change_nothing(tmp_path, search):
    for name in ("study", "swapped"):
        searchable(tmp_path / name, splits=True)
    test = tmp_path / "swapped" / "images" / "test"
    for old, new in (("class_0", "x"), ("class_1", "class_0"), ("x", "class_1")):
        (test / old).rename(test / new)
    runs = [search(root=tmp_path / name) for name in ("study", "swapped")]
    losses = [dict(re.findall(r"(\S+ epoch [12])/3 +(loss .*?) +\S+ s", r.stderr)) for r in runs]
    assert len(losses[0]) == 8
    assert losses[0] == losses[1]


def test_thinning_keeps_proportions_and_every_class():
    labels = np.repeat([0, 1, 2], [900, 99, 1])
    assert np.bincount(labels[thinned(np.arange(1000), labels, 100)]).tolist() == [90, 10, 1]


def test_downloads_that_fail_are_listed_and_leave_their_places_to_others(
    tmp_path, search, hub, monkeypatch
):
    names = [f"timm/test_{n}.r160_in1k" for n in ("resnet", "byobnet", "efficientnet", "nfnet")]
    for name in names[:3]:
        hub.publish(name)
    hub.broken.add(names[2])
    config = {"models": names, "sizes": [32], "finalists": 3, "cuts": []}
    searchable(tmp_path / "study", config, {"image_size": 32, "schedules.pretrained.epochs": 2})
    found = found_by(search("--max", "cpu_1t_ms=1000"))
    assert {each["model"] for each in found["finalists"]} == set(names[:2])
    assert {each["model"] for each in found["unavailable"]} == set(names[2:])
    assert all("403" in each["reason"] for each in found["unavailable"])
    assert [(s["step"], s["kept"]) for s in found["steps"]] == [
        ("catalogue", 4),
        ("timing", 2),
        ("probe", 2),
        ("race", 2),
    ]

    # The whole catalogue, offline: what is on disk is the field.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    set_params(tmp_path / "study", {"search.models": ["*"]})
    hub.requests.clear()
    offline = found_by(done := search("--max", "cpu_1t_ms=1000"))
    assert re.search("checkpoints cannot be had, .* HF_HUB_OFFLINE is set", done.stderr)
    assert {each["model"] for each in offline["finalists"]} == set(names[:2])
    assert (len(offline["unavailable"]) > 1000, hub.requests) == (True, [])
    shutil.rmtree(tmp_path / "hub")
    assert "No candidate's checkpoint can be had" in search().stderr


def test_the_hub_is_asked_first_for_what_transfers_best_with_or_without_a_score(
    tmp_path, search, hub
):
    in21k, in1k = (f"timm/mobilenetv3_large_100.{tag}" for tag in ("miil_in21k", "ra_in1k"))
    distilled, plain = (f"timm/emo2_1m.{tag}" for tag in ("dist_in1k", "in1k"))
    weak = "timm/test_resnet.r160_in1k"  # Of the others, only `in1k` has a published score.
    hub.publish(weak)
    config = {"models": [weak, plain, distilled, in1k, in21k], "sizes": [32], "cuts": []}
    searchable(tmp_path / "study", config, {"image_size": 32, "schedules.pretrained.epochs": 1})
    assert [each["model"] for each in found_by(search())["finalists"]] == [weak]
    asked = list(dict.fromkeys(name for _, name in hub.requests))
    assert (asked[0], asked[-1]) == (in21k, weak)
    assert asked.index(distilled) < asked.index(plain)


def test_a_candidate_that_fails_is_out_with_its_cause_and_the_rest_go_on(tmp_path, search):
    variants = {"wild": {"model": "tiny_nets:wide", "image_size": 16, "recipe": {"lr": 1e30}}}
    searchable(
        tmp_path / "study",
        OWN | {"candidates": ["wild", "tiny_nets:small"]},
        {"variants": variants},
    )
    found = found_by(search())
    assert {each["model"] for each in found["finalists"]} == {"tiny_nets:small"}
    assert "not finite" in found["others"][0]["out"]


def test_a_study_of_eager_pytorch_is_searched_in_that(tmp_path, search):
    searchable(tmp_path / "study", changes={"runtimes": ["torch"]})
    found = found_by(search("--max", "cpu_1t_ms=1000", "--max", "peak_cpu_mib=100"))
    assert {each["runtime"] for each in found["finalists"]} == {"torch"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            ["--max", "params=100"],
            "Nothing fits params <= 100. The nearest miss is tiny_nets:small",
        ),
        (["--max", "cpu_1t_ms=0.00001"], "The nearest miss is tiny_nets:"),
        (["--max", "cpu_999t_ms=3"], "cannot be measured here"),
        (["--max", "latency_ms=3"], "give cpu_1t_ms"),
        (["--max", "pi.file_mib=3"], "Give file_mib"),
        (["--max", "size=3"], 'no resource "size"'),
        (["--time", "20"], "with its unit"),
        (["--time", "soon"], "with its unit"),
        (["--time", "1s"], "The time ran out"),
        (["--why", "resnet18"], "Run `featherbench search` first"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_params_alone(tmp_path, search, flags, message):
    params = searchable(tmp_path / "study").root / "params.yaml"
    before, done = params.read_bytes(), search(*flags)
    assert (done.returncode, done.stdout, params.read_bytes()) == (2, "", before)
    assert message in done.stderr


def test_a_size_above_the_stored_one_is_refused_if_it_would_enlarge_thumbnails(tmp_path, search):
    searchable(tmp_path / "study", OWN | {"sizes": [24]}, size=32)
    assert "stored at 16 px" in search().stderr


@pytest.mark.slow
def test_a_limit_on_a_target_goes_by_the_devices_own_timings(tmp_path, search):
    root = searchable(tmp_path / "study").root
    waiting = search("--max", "pi.cpu_1t_ms=20")
    assert (found_by(waiting)["finalists"], found_by(waiting)["kit"]) == ([], str(root / "kit"))
    assert "python run.py --time --out ../pi.json" in waiting.stderr
    run(root / "kit", sys.executable, "run.py", "--time", "--out", "../pi.json")

    timings = json.loads((root / "pi.json").read_text())
    for row in timings["measurements"]:
        row["value"] = 19 if row["model"] == "tiny_nets_wide_8px" else 21
    (root / "pi.json").write_text(json.dumps(timings))
    (finalist,) = found_by(search("--max", "pi.cpu_1t_ms=20"))["finalists"]
    assert (finalist["name"], finalist["costs"]) == ("tiny_nets_wide_8px", {"pi.cpu_1t_ms": 19})
    assert Config.load(root).targets == {"pi": "pi.json"}
    assert "pi.cpu_1t_ms is 19" in search("--max", "pi.cpu_1t_ms=5").stderr


def test_a_finalist_that_the_user_deleted_does_not_come_back(tmp_path, search):
    layout = searchable(tmp_path / "study")
    first, second = (each["name"] for each in found_by(search())["finalists"])
    with editing_params(layout.root) as params:
        params["study"]["scratch"].remove(first)
        del params["variants"][first]
    for flags in ([], ["--max", "params=1000"], ["--time", "30m"]):
        names = [each["name"] for each in found_by(search(*flags))["finalists"]]
        assert second in names
        assert first not in [*names, *Config.load(layout.root).variants]

    run(layout.root, "git", "checkout", "params.yaml")
    layout.search.unlink()
    assert first in [each["name"] for each in found_by(search("--max", "params=999"))["finalists"]]


@pytest.mark.parametrize("text", ['{"query": "cats"}', "[1, 2]", '{"format_version": 99}'])
def test_a_search_json_of_another_program_is_not_overwritten(tmp_path, search, text):
    layout = searchable(tmp_path / "study")
    layout.search.write_text(text)
    done = search()
    assert (done.returncode, layout.search.read_text()) == (2, text)
    assert "would overwrite" in done.stderr


@pytest.mark.parametrize(
    "target",
    [
        "featherbench.training.loop.Training.train_epoch",
        "featherbench.export.convert.write_fp32",
    ],
)
@pytest.mark.parametrize("kind", [RuntimeError, FeatherbenchError])
def test_a_full_disk_ends_the_search_and_puts_no_candidate_out(
    tmp_path, search, monkeypatch, target, kind
):
    def full(*_):
        raise kind(f"write failed: {os.strerror(errno.ENOSPC)}")

    searchable(tmp_path / "study", OWN | {"candidates": ["tiny_nets:small"], "sizes": [8]})
    with monkeypatch.context() as patch:
        patch.setattr(target, full)
        done = search("--max", "file_mib=1")
    assert (done.returncode, "The disk is full" in done.stderr) == (2, True), done.stderr
    (finalist,) = found_by(search("--max", "file_mib=1"))["finalists"]
    assert finalist["scores"]
