import shutil
import subprocess
import sys

import pytest
from ruamel.yaml import YAML
from safetensors.torch import load_file, save_file
from sklearn.metrics import accuracy_score

from featherbench.core.config import Config, ProfileConfig
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.export import stage
from featherbench.export.stage import study_runtime
from featherbench.export.timing import blank_row
from featherbench.inference.records import load_runtime, runtime_run_folder
from featherbench.profiling.records import wide
from featherbench.profiling.timing import with_timing
from featherbench.runs.records import load_predictions, load_run
from tests.export.studies import SMALL, network, write_study

BROKEN, FRAGILE = network("Unsupported"), network("Fragile")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    layout = write_study(tmp_path_factory.mktemp("study"), (BROKEN, SMALL, FRAGILE))
    study_runtime(layout, "onnx")
    study_runtime(layout, "onnx_int8")
    return layout


@pytest.mark.parametrize("runtime", ["onnx", "onnx_int8"])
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
    assert wide(int8.profile)[SMALL]["file_mib"] < wide(fp32.profile)[SMALL]["file_mib"] / 2
    for split in ("val", "test"):
        found = load_predictions(
            runtime_run_folder(study, "onnx_int8", run.key), split, run.classes
        )
        assert found.ids == load_predictions(study.run(run.key), split, run.classes).ids
        expected = 100 * accuracy_score(found.labels, found.predicted)
        assert getattr(int8.runs[2], split).top1 == pytest.approx(expected)


def test_the_eager_stage_needs_no_runtime_and_no_torch_for_maps_that_it_has(study, tmp_path):
    shutil.copytree(study.root, tmp_path, dirs_exist_ok=True)
    code = (
        "import runpy, sys; sys.modules.update(torch=None, onnx=None, onnxruntime=None);"
        "runpy.run_module('featherbench.export.stage', run_name='__main__')"
    )
    subprocess.run([sys.executable, "-c", code, "torch"], cwd=tmp_path, check=True)
    assert load_runtime(Layout(tmp_path), "torch").runs == []
    assert len(list(Layout(tmp_path).runtime("torch").rglob("heat_maps.json"))) == 3


def test_a_stage_without_its_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pnnx", None)
    with pytest.raises(FeatherbenchError, match=r"needs pnnx.*featherbench\[ncnn\]"):
        study_runtime(Layout(tmp_path), "ncnn")


def test_work_is_done_again_only_for_a_new_model_a_new_checkpoint_or_another_speed(
    tmp_path, monkeypatch
):
    converted, timed, speed = [], [], [1.0]
    convert, time = stage._convert, stage.latency_rows
    monkeypatch.setattr(
        stage, "_convert", lambda t, *a: converted.append(t.run.model) or convert(t, *a)
    )
    monkeypatch.setattr(stage, "yardstick_ms", lambda: speed[0])

    def steady(folders, *rest):
        timed.extend(row.model for row in folders.values())
        found = time(folders, *rest).items()
        return {at: [row.model_copy(update={"noisy": False}) for row in rows] for at, rows in found}

    def work(*models):
        params = YAML().load(tmp_path / "params.yaml")
        params["study"]["scratch"] = list(models)
        YAML().dump(params, tmp_path / "params.yaml")
        del converted[:], timed[:]
        shutil.rmtree(layout.runtime("onnx"), ignore_errors=True)
        study_runtime(layout, "onnx")
        return converted, timed

    monkeypatch.setattr(stage, "latency_rows", steady)
    layout = write_study(tmp_path, (SMALL, BROKEN, FRAGILE))
    assert work(SMALL, BROKEN) == ([SMALL, BROKEN], [SMALL])
    before = load_runtime(layout, "onnx")
    speed[0] = 1.05
    assert work(SMALL, BROKEN, FRAGILE) == ([FRAGILE], [FRAGILE])
    after = load_runtime(layout, "onnx")
    assert (after.runs[:2], wide(after.profile)[SMALL]) == (
        before.runs,
        wide(before.profile)[SMALL],
    )
    assert (runtime_run_folder(layout, "onnx", after.runs[0].key) / "val_predictions.csv").exists()
    speed[0] = 1.3
    assert work(SMALL, FRAGILE) == ([], [SMALL, FRAGILE])
    weights = load_file(layout.checkpoint(after.runs[0].key))
    save_file(
        weights | {"head.bias": weights["head.bias"] + 1}, layout.checkpoint(after.runs[0].key)
    )
    assert work(SMALL, FRAGILE) == ([SMALL], [SMALL])


def test_variants_whose_steady_timings_disagree_are_timed_again(study, monkeypatch, tmp_path):
    timed, config = [], ProfileConfig()
    machine = load_runtime(study, "onnx").profile.machine
    run = load_run(study.run(load_runtime(study, "onnx").runs[0].key))
    row = blank_row(run, "onnx", machine).model_copy(update={"resource": "cpu_1t_ms"})
    folders = {tmp_path / name: row.model_copy(update={"model": name}) for name in "abc"}
    ms, networks = {"a": 1.0, "b": 1.3, "c": 2.0}, {"a": "one", "b": "one", "c": "other"}

    def steady(wanted, *_):
        timed.append([row.model for row in wanted.values()])
        return {at: [with_timing(row, [[ms[row.model]]] * 3)] for at, row in wanted.items()}

    monkeypatch.setattr(stage, "latency_rows", steady)
    monkeypatch.setattr(stage, "yardstick_ms", lambda: 1.0)
    for _ in range(3):
        stage.RuntimeCache(study, "onnx", machine).timed(folders, config, networks.get)
        ms["b"] = 1.02
    assert timed == [["a", "b", "c"], ["a", "b"], []]


def test_an_int8_form_that_does_not_exist_is_refused_with_the_cause():
    with pytest.raises(FeatherbenchError, match=r"runtimes: .*ncnn has no int8 form"):
        Config.parse({"runtimes": ["onnx", "ncnn_int8"]})
