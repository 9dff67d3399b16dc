"""The report, ``select`` and a bundle show one selection."""

import html
import shlex

import pytest
from scipy.stats import binomtest

from featherbench import FeatherbenchError, Study
from featherbench.analysis.stage import analyze
from featherbench.core.config import Config
from featherbench.core.study import RunKey
from featherbench.export import exporter
from featherbench.export.stage import study_runtime
from featherbench.inference.bundle import load_bundle
from featherbench.inference.records import runtime_run_folder
from featherbench.pipeline.editing import editing_params
from featherbench.profiling.stage import profile
from featherbench.report.advice import advise
from featherbench.report.decision import load_decisions
from featherbench.report.results import StudyResults
from featherbench.runs import thresholds
from tests.export.studies import network, write_study

MODELS = (network("Biased"), network("Constant"))
LIMITS = {"file_mib": 50, "cpu_1t_ms": 5000}


@pytest.fixture(scope="module", params=[False, True], ids=["one split", "folds"])
def layout(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("ranked")
    layout = write_study(root, MODELS, seeds=(0, 1), runtimes=["onnx"], folds=request.param)
    with editing_params(root) as params:
        params.update(budgets={"edge": LIMITS}, require={"recall": {"class_0": 90}})
    profile(layout)
    study_runtime(layout, "onnx")
    return layout


def test_the_report_select_and_the_bundle_agree(layout, tmp_path, monkeypatch):
    results = analyze(layout)
    (decision,) = load_decisions(layout, results, None)
    advice, selected = advise(StudyResults(results), decision), Study(layout.root).select(LIMITS)
    for name in ("_fill", "time_exports"):
        monkeypatch.setattr(exporter, name, lambda *_: pytest.fail("The work was done again."))
    written = Study(layout.root).export(out=tmp_path, max=LIMITS)
    bundle = load_bundle(tmp_path)

    key = RunKey(written["model"], "hues", "scratch", written["seed"])
    assert decision.run.key == key == key._replace(model=selected["model"], seed=selected["seed"])
    ranked = runtime_run_folder(layout, "onnx", key) / "model.onnx"
    assert (tmp_path / "model.onnx").read_bytes() == ranked.read_bytes()
    assert written["selection"] == selected
    assert {name: written[name] for name in LIMITS} == selected["costs"] == decision.pick.costs

    assert bundle.rule.claims
    assert bundle.rule == decision.assessment.rule
    assert bundle.rule.model_dump(mode="json") == selected["candidates"][0]["rule"]
    assert {name: written[name] for name in selected["evaluation"]} == selected["evaluation"]
    assert written["top1"] == decision.evaluation.accuracy.value
    exact = binomtest(round(0.3 * written["top1"]), 30).proportion_ci()
    assert written["top1_interval"] == pytest.approx([100 * exact.low, 100 * exact.high])

    # Five or ten validation images of a class cannot show a recall of 90%.
    assert advice.verdict == selected["verdict"] == written["verdict"] == "unproven"
    assert written["findings"] == selected["findings"]
    first_line = (tmp_path / "README.md").read_text("utf-8").splitlines()[0]
    assert html.unescape(first_line.replace("\\", "")) == f"**{advice.trust}**"
    assert advice.trust == selected["verdict_text"] == written["verdict_text"]


def test_the_command_that_select_prints_gives_the_same_rule_and_verdict(layout, cli, monkeypatch):
    monkeypatch.chdir(layout.root)
    selected = Study().select(LIMITS)
    assert cli(*shlex.split(selected["command"])[1:]).returncode == 0
    bundle = load_bundle(layout.root / "bundle")
    assert bundle.rule.model_dump(mode="json") == selected["candidates"][0]["rule"]
    assert [each.text for each in bundle.findings] == [f["text"] for f in selected["findings"]]


def test_an_export_fits_no_rule_beyond_those_of_its_selection(layout, tmp_path, monkeypatch):
    fits, fit = [], thresholds.fit_rule
    monkeypatch.setattr(thresholds, "fit_rule", lambda *given: fits.append(1) or fit(*given))
    Study(layout.root).select(LIMITS)
    in_selecting = len(fits)
    Study(layout.root).export(out=tmp_path, max=LIMITS)
    assert len(fits) == 2 * in_selecting > 0


def test_over_a_limit_nothing_is_written(layout, tmp_path):
    with pytest.raises(FeatherbenchError, match=r"file_mib is .*over the limit of 1e-06"):
        Study(layout.root).export(out=tmp_path / "bundle", max={"file_mib": 1e-6})
    assert not list(tmp_path.iterdir())


def test_int8_can_be_asked_of_a_study_that_a_search_left_in_fp32(tmp_path):
    layout, runtimes = write_study(tmp_path / "study", runtimes=["onnx"]), ["onnx", "onnx_int8"]
    profile(layout)
    study_runtime(layout, "onnx")
    with editing_params(layout.root) as params:
        params.update(runtimes=runtimes, budgets={"search": {"file_mib": 0.001}})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Config, "runtimes_of", lambda *_: ["onnx"])
        study_runtime(layout, "onnx_int8")
        written = Study(layout.root).export(out=tmp_path / "bundle", int8=True)
    assert written["runtime"] == "onnx_int8"
    assert any("export with --max file_mib=0.001" in text for text in written["warnings"])
