import subprocess
import sys

import pytest
from sklearn.metrics import accuracy_score

from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.deploy.records import load_runtime, runtime_run_folder
from featherbench.deploy.stage import study_runtime
from featherbench.profiling.records import wide
from featherbench.runs.records import load_predictions, load_run
from tests.deploy.studies import SMALL, network, write_study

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


def test_the_eager_stage_needs_neither_torch_nor_the_extra(tmp_path):
    (tmp_path / "params.yaml").write_text("runtimes: [torch]")
    code = (
        "import runpy, sys; sys.modules.update(torch=None, onnx=None, onnxruntime=None);"
        "runpy.run_module('featherbench.deploy.stage', run_name='__main__')"
    )
    subprocess.run([sys.executable, "-c", code, "torch"], cwd=tmp_path, check=True)
    assert load_runtime(Layout(tmp_path), "torch").runs == []


def test_an_onnx_stage_without_the_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(FeatherbenchError, match=r"featherbench\[onnx\]"):
        study_runtime(Layout(tmp_path), "onnx_int8")
