"""The runtime stage, the one export behind it, and the focus model's profile."""

import json
import shutil
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from ruamel.yaml import YAML
from safetensors.torch import load_file, save_file
from sklearn.metrics import accuracy_score

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.study import RunKey
from featherbench.export import quantize, trained
from featherbench.export.exporter import export_run, with_costs
from featherbench.export.kit import write_kit
from featherbench.export.stage import profile_focus, study_runtime
from featherbench.inference import runtimes
from featherbench.inference.records import load_runtime, runtime_run_folder
from featherbench.profiling.records import Profile, wide
from featherbench.profiling.stage import profile
from featherbench.runs.records import RUN_FILE, load_predictions, load_run
from tests.export.studies import SMALL, network, run_without, write_study

BROKEN, FRAGILE = network("Unsupported"), network("Fragile")
RUNTIMES = ("onnx", "onnx_int8")
KEY = RunKey(SMALL, "hues", "scratch", 0)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Three models, ranked in two runtimes. Do not write to it."""
    root = tmp_path_factory.mktemp("study")
    layout = write_study(root, (BROKEN, SMALL, FRAGILE), runtimes=RUNTIMES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantize, "_MOST_DRIFT", 1)  # So that int8 ruins the fragile one.
        for runtime in RUNTIMES:
            study_runtime(layout, runtime)
    return layout


@pytest.fixture
def copy(study, tmp_path):
    return Layout(shutil.copytree(study.root, tmp_path / "study"))


def edit(layout, models=None, **keys):
    content = YAML().load(layout.root / "params.yaml") | keys
    content["study"]["scratch"] = models or content["study"]["scratch"]
    YAML().dump(content, layout.root / "params.yaml")


def add_twin(layout, **settings):
    """A variant of SMALL, with its weights."""
    key = KEY._replace(model="twin")
    shutil.copytree(layout.run(KEY), layout.run(key))
    shutil.copy(layout.checkpoint(KEY), layout.checkpoint(key))
    run = load_run(layout.run(KEY)).model_copy(update={"model": "twin", "variant_of": SMALL})
    run.save(layout.run(key) / RUN_FILE)
    edit(layout, [SMALL, FRAGILE, "twin"], variants={"twin": {"model": SMALL, **settings}})
    return key


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_model_that_cannot_be_exported_is_recorded_and_the_rest_go_on(study, runtime):
    results = load_runtime(study, runtime)
    broken, small, _ = results.runs
    assert "lgamma" in broken.failure
    assert broken.test is broken.val is small.failure is None
    costs = wide(results.profile)
    assert set(costs[BROKEN].values()) == {None}
    assert costs[SMALL]["cpu_1t_ms"] > 0
    assert costs[SMALL]["cpu_4096t_ms"] is None
    assert all(row.runtime == runtime for row in results.profile.measurements)
    assert all(row.reason for row in results.profile.measurements if row.value is None)


def test_each_runtime_has_its_own_accuracy_and_file(study):
    fp32, int8 = load_runtime(study, "onnx"), load_runtime(study, "onnx_int8")
    run = load_run(study.run(fp32.runs[2].key))
    assert (fp32.runs[2].val, fp32.runs[2].test) == (run.val, run.test)
    assert int8.runs[2].test.top1 < run.test.top1 - 20
    assert int8.runs[2].int8.calibration_images == 30
    assert wide(int8.profile)[SMALL]["file_mib"] < 0.6 * wide(fp32.profile)[SMALL]["file_mib"]
    for split in ("val", "test"):
        found = load_predictions(
            runtime_run_folder(study, "onnx_int8", run.key), split, run.classes
        )
        assert found.ids == load_predictions(study.run(run.key), split, run.classes).ids
        expected = 100 * accuracy_score(found.labels, found.predicted)
        assert getattr(int8.runs[2], split).top1 == pytest.approx(expected)


def test_seeds_with_other_blocks_in_float_have_their_own_costs(tmp_path, monkeypatch, work):
    layout, blocks = write_study(tmp_path, seeds=(0, 1, 2), runtimes=RUNTIMES), [(), (0,), ()]
    monkeypatch.setattr(quantize, "blocks_that_matter", lambda *_: blocks.pop())
    study_runtime(layout, "onnx_int8")
    exports = [export_run(layout, KEY._replace(seed=seed), "onnx_int8") for seed in range(3)]
    own = [wide(each.costs)[SMALL] for each in exports]
    assert work["timed"] == [3]
    assert own[0]["cpu_1t_ms"] == own[2]["cpu_1t_ms"] != own[1]["cpu_1t_ms"]
    ranked = wide(load_runtime(layout, "onnx_int8").profile)[SMALL]
    assert all(ranked[n] == max(each[n] for each in own) for n in ("cpu_1t_ms", "file_mib"))


def test_scoring_on_several_cores_keeps_the_order_with_one_thread_in_each_pass(study, monkeypatch):
    for module in (trained, runtimes):
        monkeypatch.setattr(module, "usable_cores", lambda: 3)
    monkeypatch.setattr(trained, "batch_size", lambda shape: 4)
    session, run = export_run(study, KEY, "onnx").open(), trained.Trained.open(study, KEY)
    assert session._session.get_session_options().intra_op_num_threads == 1
    found, expected = (
        run.predict(session, "test"),
        load_predictions(study.run(KEY), "test", run.run.classes),
    )
    np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-4)


def test_a_stage_with_nothing_to_convert_needs_no_torch(copy):
    code = (
        "from pathlib import Path; from featherbench.core.layout import Layout;"
        "from featherbench.export.stage import study_runtime;"
        "study_runtime(Layout(Path(sys.argv[1])), 'onnx_int8')"
    )
    shutil.rmtree(copy.runtime("onnx_int8"))
    done = run_without(["torch", "timm"], code, str(copy.root))
    assert done.returncode == 0, done.stderr
    assert len(list(copy.runtime("onnx_int8").rglob("heat_maps.json"))) == 3


def test_a_stage_without_its_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pnnx", None)
    with pytest.raises(FeatherbenchError, match=r"needs pnnx.*pip install 'ncnn"):
        study_runtime(Layout(tmp_path), "ncnn")


def test_only_a_changed_run_is_converted_again_and_once_for_both_precisions(copy, work):
    weights = load_file(copy.checkpoint(KEY))
    save_file(weights | {"head.bias": weights["head.bias"] + 1}, copy.checkpoint(KEY))
    for runtime in RUNTIMES:
        study_runtime(copy, runtime)
    assert work["converted"] == ["Small"]


@pytest.mark.parametrize("order", [RUNTIMES, RUNTIMES[::-1]])
def test_all_runtimes_share_their_turns_and_running_the_stages_again_times_again(copy, work, order):
    for repeat in (1, 2):
        before = load_runtime(copy, "onnx").profile
        for runtime in order:
            study_runtime(copy, runtime)
        assert work["timed"] == [4] * repeat
        assert load_runtime(copy, "onnx").profile != before
        assert export_run(copy, KEY, "onnx_int8").fp32.costs == export_run(copy, KEY, "onnx").costs


def test_twins_share_one_figure_and_a_variant_is_only_in_its_own_runtimes(copy, work):
    key = add_twin(copy, runtimes=["onnx"])
    for runtime in RUNTIMES:
        study_runtime(copy, runtime)
    assert work["timed"] == [4]
    costs, int8 = wide(load_runtime(copy, "onnx").profile), load_runtime(copy, "onnx_int8")
    assert costs["twin"] == costs[SMALL] != costs[FRAGILE]
    assert [run.model for run in int8.runs] == list(wide(int8.profile)) == [SMALL, FRAGILE]
    assert not runtime_run_folder(copy, "onnx_int8", key).exists()
    records = (json.loads(path.read_text()) for path in copy.scratch.glob("exports/*/export.json"))
    assert sum(record["runtime"] == "onnx_int8" for record in records) == 2


def test_a_clone_without_the_cache_gets_the_ranked_file_and_its_figures(copy, work, tmp_path):
    shutil.rmtree(copy.scratch)
    exported = with_costs(copy, Config.load(copy.root), export_run(copy, KEY, "onnx_int8"))
    exported.copy_files(tmp_path / "out")
    assert work == {"converted": [], "timed": []}
    ranked = runtime_run_folder(copy, "onnx_int8", KEY) / "model.onnx"
    assert [file.read_bytes() for file in (tmp_path / "out").iterdir()] == [ranked.read_bytes()]
    assert wide(exported.costs)[SMALL] == wide(load_runtime(copy, "onnx_int8").profile)[SMALL]
    assert exported.fp32.test.scores == exported.torch_test.scores == exported.run.test

    ranked.write_bytes(b"cut short")
    with pytest.raises(FeatherbenchError, match="missing or damaged"):
        export_run(copy, KEY, "onnx_int8").copy_files(tmp_path / "out")


def test_a_run_that_changed_since_it_was_ranked_is_converted_and_timed(copy, work):
    ranked, weights = export_run(copy, KEY, "onnx"), load_file(copy.checkpoint(KEY))
    save_file(weights | {"head.bias": weights["head.bias"] + 1}, copy.checkpoint(KEY))
    exported = with_costs(copy, Config.load(copy.root), export_run(copy, KEY, "onnx"))
    assert work == {"converted": ["Small"], "timed": [1]}
    assert exported.record.model_sha256 != ranked.record.model_sha256


def test_the_focus_takes_the_studys_figures_and_times_only_what_the_study_lacks(copy, work):
    variants = {"twin": {"model": SMALL}, "smaller": {"model": SMALL, "image_size": 16}}
    edit(copy, model="twin", reference="smaller", variants=variants)
    profile(copy)
    for _ in range(2):
        profile_focus(copy)
    assert work == {"converted": ["Small"], "timed": [1, 1]}
    focus = Profile.load(copy.profile("focus"))
    costs, ranked = wide(focus), wide(load_runtime(copy, "onnx").profile)[SMALL]
    assert len({(row.model, row.resource) for row in focus.measurements}) == len(focus.measurements)
    assert {name: costs["twin"][name] for name in ranked} == ranked
    assert costs["smaller"]["cpu_1t_ms"] > 0
    assert 0 < costs["smaller"]["peak_cpu_mib"] < costs["twin"]["peak_cpu_mib"]
    assert {row.runtime for row in focus.measurements if row.rounds} == {"onnx"}


def test_a_kit_packs_and_times_twins_once_and_keeps_to_a_variants_runtimes(copy, work, tmp_path):
    add_twin(copy, runtimes=["onnx"])
    edit(copy, [SMALL, "twin"], profile={"threads": [1], "warmup": 1, "rounds": 1, "passes": 3})
    config, out = Config.load(copy.root), tmp_path / "kit"
    entries = write_kit(copy, out, config, config.profile).entries
    assert [(e.model, e.runtime) for e in entries] == [
        *product([SMALL], RUNTIMES),
        ("twin", "onnx"),
    ]
    assert (len(list(out.rglob("model.onnx"))), work["converted"]) == (2, [])
    command = [sys.executable, out / "run.py", "--time", "--out", tmp_path / "pi.json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr.count("Round 1 of 1") == 2
    rows = Profile.load(tmp_path / "pi.json").measurements
    ms = {(row.model, row.runtime): row.value for row in rows if row.threads}
    assert ms["twin", "onnx"] == ms[SMALL, "onnx"] > 0


def test_an_int8_form_that_does_not_exist_is_refused_with_the_cause():
    with pytest.raises(FeatherbenchError, match=r"runtimes: .*ncnn has no int8 form"):
        Config.parse({"runtimes": ["onnx", "ncnn_int8"]})
