"""The analyze stage, checked against the stored files with pandas, scipy and scikit-learn."""

import json
import shutil
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, spearmanr
from sklearn import metrics
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from featherbench.analysis.results import RESULTS_FILE, Results
from featherbench.analysis.stage import analyze, focus
from featherbench.analysis.summary import print_summary
from featherbench.core.errors import FeatherbenchError
from featherbench.core.study import RunKey
from featherbench.inference.records import load_runtime
from featherbench.models.catalogue import CATALOGUE
from featherbench.profiling.records import Profile, wide
from tests.synthetic import write_study

DATASET = "fashion_sample"


def predictions_path(layout, model, schedule="scratch", seed=42, runtime="torch", dataset=DATASET):
    key = RunKey(model, dataset, schedule, seed)
    folder = layout.run(key) if runtime == "torch" else layout.runtime(runtime) / "runs" / str(key)
    return folder / "test_predictions.csv"


def stored(layout, *args, **kwargs):
    return pd.read_csv(predictions_path(layout, *args, **kwargs))


def accuracy(layout, *args, **kwargs):
    table = stored(layout, *args, **kwargs)
    return 100 * metrics.accuracy_score(table.label, table.prediction)


def read_metrics(layout, name):
    return json.loads((layout.metrics / f"{name}.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def one_seed(tmp_path_factory):
    layout = write_study(
        tmp_path_factory.mktemp("one"),
        datasets=2,
        gpu=True,
        params={"analysis": {"all_pairs": True, "replicates": 1000}},
    )
    return layout, analyze(layout)


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    layout = write_study(
        tmp_path_factory.mktemp("deployed"),
        models=4,
        seeds=3,
        runtimes=["torch", "onnx", "onnx_int8"],
        targets=["pi", "table_npu"],
        unexportable=["mobilenetv2"],
    )
    return layout, analyze(layout)


def test_study_metrics_equal_scikit_learn(one_seed):
    layout, _ = one_seed
    tree = read_metrics(layout, "study")
    assert list(tree) == [DATASET, "cifar10"]
    assert list(tree[DATASET]) == ["pretrained", "scratch", "scratch_long"]
    assert list(tree[DATASET]["scratch"]) == list(CATALOGUE)
    for model, found in tree[DATASET]["scratch"].items():
        assert found.pop("test_set").startswith("300-")
        table = stored(layout, model)
        expected = {
            "top1": accuracy(layout, model),
            "top5": 100 * (table.label_rank <= 5).mean(),
            "macro_f1": 100 * metrics.f1_score(table.label, table.prediction, average="macro"),
        }
        assert found == pytest.approx(expected, abs=1e-4)


def test_resource_metrics_keep_counts_whole_and_unmeasured_null(deployed):
    layout, _ = deployed
    profile, found = wide(Profile.load(layout.profile())), read_metrics(layout, "resources")
    assert found.keys() == profile.keys()
    for model, costs in found.items():
        assert type(costs["params"]) is int
        assert {costs.pop(name) for name in ("gpu_ms", "peak_cuda_mib", "cpu_4t_ms")} == {None}
        assert costs == pytest.approx({name: profile[model][name] for name in costs}, rel=1e-5)


def test_frontiers_match_brute_force_and_never_mix_schedules(one_seed):
    layout, results = one_seed
    profile = wide(Profile.load(layout.profile()))
    assert {tuple(f.resources) for f in results.frontiers} >= {
        *((n,) for n in ("params", "gmacs", "gpu_ms", "cpu_1t_ms", "cpu_4t_ms", "peak_cuda_mib")),
        ("fp32_mib", "cpu_1t_ms"),
    }
    for frontier in (f for f in results.frontiers if f.dataset == DATASET):
        models = list(CATALOGUE) if frontier.schedule == "scratch" else ["resnet18"]
        loss = {
            m: np.array(
                [-accuracy(layout, m, frontier.schedule)]
                + [profile[m][name] for name in frontier.resources]
            )
            for m in models
        }
        expected = {
            m: not any((o <= own).all() and (o < own).any() for o in loss.values())
            for m, own in loss.items()
        }
        assert {point.model: point.on_frontier for point in frontier.points} == expected


def test_the_cheapest_model_always_has_full_support_and_close_calls_do_not(one_seed):
    frontier = next(
        f for f in one_seed[1].frontiers if (f.schedule, f.resources) == ("scratch", ["params"])
    )
    assert min(frontier.points, key=lambda point: point.costs).support == 1
    assert any(0.05 < point.support < 0.95 for point in frontier.points)


def test_all_pairs_match_statsmodels_mcnemar_and_holm(one_seed):
    layout, results = one_seed
    own = [row for row in results.pairs if row.dataset == DATASET]
    assert sorted(sorted((r.a, r.b)) for r in own) == sorted(
        map(sorted, combinations(CATALOGUE, 2))
    )
    assert sum(row.listed for row in own) == 4
    right = {m: stored(layout, m).eval("label == prediction") for m in CATALOGUE}
    for row in own:
        assert row.diff == pytest.approx(100 * (right[row.a].mean() - right[row.b].mean()))
        table = metrics.confusion_matrix(right[row.a], right[row.b])
        assert row.p == pytest.approx(mcnemar(table, exact=True).pvalue)
    expected = multipletests([row.p for row in results.pairs], method="holm")[1]
    assert [row.p_holm for row in results.pairs] == pytest.approx(expected)
    undone = [row for row in results.pairs if row.p < 0.05 <= row.p_holm]
    assert undone
    assert all(row.better is None for row in undone)


def test_the_leader_beats_all_that_holm_over_all_pairs_allows_and_no_unclear_pair(one_seed):
    _, results = one_seed
    for leader in (x for x in results.leaders if x.schedule == "scratch"):
        own = [row for row in results.pairs if row.dataset == leader.dataset]
        p_holm = multipletests([row.p for row in own], method="holm")[1]
        for row, adjusted in zip(own, p_holm, strict=True):
            if leader.model in (row.a, row.b):
                beaten = bool({row.a, row.b} & set(leader.beats))
                assert (adjusted < 0.05) <= beaten <= (row.p < 0.05)
        assert len(leader.beats + leader.ties) == 8


def test_every_spearman_family_matches_scipy(one_seed):
    layout, results = one_seed
    columns = pd.DataFrame(wide(Profile.load(layout.profile()))).T.loc[list(CATALOGUE)]
    columns["year"] = [entry.year for entry in CATALOGUE.values()]
    for dataset in (DATASET, "cifar10"):
        columns[dataset] = [accuracy(layout, m, dataset=dataset) for m in CATALOGUE]
    assert len({row.family for row in results.correlations if row.rho is not None}) == 5
    for row in results.correlations:
        if row.schedule in (None, "scratch"):
            assert row.rho == pytest.approx(spearmanr(columns[row.x], columns[row.y])[0])
        else:
            assert (row.rho, row.reason[:11]) == (None, "not defined")


def test_schedules_are_compared_with_their_training_time(one_seed):
    layout, results = one_seed
    rows = {(r.a, r.b): r for r in results.schedule_gains if r.dataset == DATASET}
    assert len(rows) == 3
    row = rows["scratch_long", "scratch"]
    gain = accuracy(layout, "resnet18", "scratch_long") - accuracy(layout, "resnet18")
    assert (row.diff, row.time_ratio) == pytest.approx((gain, 2))


def test_classes_and_confident_mistakes_match_the_predictions(one_seed):
    layout, results = one_seed
    found = next(d for d in results.diagnoses if d.best and d.schedule == "scratch")
    table = stored(layout, found.model)
    precision, recall, _, images = metrics.precision_recall_fscore_support(
        table.label, table.prediction, labels=[row.name for row in found.classes]
    )
    assert [row.precision.mean for row in found.classes] == pytest.approx(100 * precision)
    assert [row.recall.mean for row in found.classes] == pytest.approx(100 * recall)
    assert [row.images for row in found.classes] == list(images)
    worst = table.query("label != prediction").nlargest(12, "confidence")
    assert [mistake.id for mistake in found.mistakes] == list(worst.id)


def test_only_a_single_seed_is_said_to_leave_out_training_noise(one_seed, deployed):
    assert any("training noise is not covered" in text for text in one_seed[1].limits)
    assert not any("training noise" in text for text in deployed[1].limits)


def test_each_runtime_has_its_own_accuracy_over_seeds_and_its_own_latency(deployed):
    layout, results = deployed
    frontier = next(
        f
        for f in results.frontiers
        if (f.schedule, f.resources) == ("scratch", ["cpu_1t_ms"]) and len(f.runtimes) == 3
    )
    assert len(frontier.points) == 4 + 3 + 3
    for point in frontier.points:
        by_seed = [
            accuracy(layout, point.model, seed=seed, runtime=point.runtime) for seed in (42, 43, 44)
        ]
        assert point.score.mean == pytest.approx(np.mean(by_seed))
        assert point.score.sd == pytest.approx(np.std(by_seed, ddof=1))
        profile = load_runtime(layout, point.runtime).profile or Profile.load(layout.profile())
        assert point.costs == [wide(profile)[point.model]["cpu_1t_ms"]]
    assert {f.label for f in results.failures} == {"mobilenetv2 (onnx)", "mobilenetv2 (onnx_int8)"}


def test_a_runtime_that_changes_no_answer_carries_no_seed_noise(deployed):
    rows = [row for row in deployed[1].runtime_changes if row.runtime == "onnx"]
    assert {(row.diff, row.ci_low, row.ci_high, row.p) for row in rows} == {(0, 0, 0, 1)}


def test_targets_join_the_frontiers_and_the_ranks(deployed):
    _, results = deployed
    for name in ("pi.cpu_1t_ms", "table_npu.latency_ms"):
        assert any(f.resources == [name] and len(f.points) == 4 for f in results.frontiers)
        (ranks,) = (r for r in results.latency_ranks if r.resource == name)
        assert sorted(ranks.ranks, key=ranks.ranks.get) == sorted(
            ranks.latency_ms, key=ranks.latency_ms.get
        )


def test_what_was_not_measured_is_on_no_frontier(deployed):
    _, results = deployed
    assert {len(f.points) for f in results.frontiers if f.resources == ["gpu_ms"]} == {0}
    assert {c.reason for c in results.correlations if c.y == "gpu_ms"} == {"not measured"}


def test_results_are_saved_whole_and_ignore_the_order_of_predictions(deployed, tmp_path):
    layout, results = deployed
    assert Results.load(layout.analysis / RESULTS_FILE) == results
    copy = type(layout)(shutil.copytree(layout.root, tmp_path / "copy"))
    stored(copy, "resnet18")[::-1].to_csv(predictions_path(copy, "resnet18"), index=False)
    assert analyze(copy) == results


def test_predictions_for_other_examples_are_refused(tmp_path):
    layout = write_study(tmp_path, models=1, examples=30)
    stored(layout, "squeezenet")[1:].to_csv(predictions_path(layout, "squeezenet"), index=False)
    with pytest.raises(FeatherbenchError, match=r"test_predictions\.csv holds other examples"):
        analyze(layout)


def test_absent_names_are_skipped_with_a_note(tmp_path):
    pairs = [{"a": "resnet81", "b": "squeezenet"}, {"a": "resnet18", "b": "squeezenet"}]
    params = {
        "analysis": {"pairs": pairs, "joint": ["params", "gpu_ms"]},
        "budgets": {"edge": {"pi.cpu_1t_ms": 5}, "gpu": {"gpu_ms": 1000}},
    }
    results = analyze(write_study(tmp_path, models=2, examples=30, params=params))
    pair, budget, joint = results.notes
    assert 'Did you mean "resnet18"' in pair
    assert '"edge" is skipped' in budget
    assert "gpu_ms was not measured" in joint
    assert [(row.a, row.schedule) for row in results.pairs] == [("resnet18", "scratch")]
    assert {b.choice for b in results.budgets if b.budget == "gpu"} == {None}


def test_five_classes_have_no_top5_and_the_chosen_score_ranks(tmp_path):
    params = {"score": "balanced_accuracy"}
    layout = write_study(tmp_path, models=2, classes=5, examples=103, params=params)
    frontier = next(f for f in analyze(layout).frontiers if f.schedule == "scratch")
    table = stored(layout, "squeezenet")
    expected = 100 * metrics.balanced_accuracy_score(table.label, table.prediction)
    assert frontier.points[0].score.mean == pytest.approx(expected, abs=1e-8)
    found = read_metrics(layout, "study")[DATASET]["scratch"]["squeezenet"]
    assert found["balanced_accuracy"] == pytest.approx(expected, abs=1e-4)
    assert found["top5"] is None
    assert focus(layout)["top5"] is None


def test_focus_has_the_same_keys_for_any_model_even_the_reference(tmp_path):
    found = {}
    for model in ("squeezenet", "resnet18"):
        layout = write_study(tmp_path / model, models=2, params={"model": model})
        focus(layout)
        found[model] = read_metrics(layout, "focus")
        assert found[model]["model_name"] == model
        assert found[model]["top1"] == pytest.approx(accuracy(layout, model), abs=1e-4)
        gap = accuracy(layout, model) - accuracy(layout, "resnet18")
        assert found[model]["diff"] == pytest.approx(gap, abs=1e-4)
    assert list(found["squeezenet"]) == list(found["resnet18"])
    assert "val_top1" in found["resnet18"]
    assert found["resnet18"]["p"] == 1


def test_the_reference_in_focus_does_not_differ_from_itself_over_seeds(tmp_path):
    found = focus(write_study(tmp_path, models=2, seeds=2, params={"model": "resnet18"}))
    assert [found[key] for key in ("diff", "ci_low", "ci_high", "p")] == [0, 0, 0, 1]


def test_without_eager_timings_the_metrics_take_those_of_an_exported_runtime(tmp_path):
    layout = write_study(tmp_path, models=2, examples=30, runtimes=["onnx", "onnx_int8"])
    analyze(layout)
    timed = wide(load_runtime(layout, "onnx").profile)
    for model, costs in read_metrics(layout, "resources").items():
        assert costs["timed_in"] == "onnx"
        assert costs["cpu_1t_ms"] == pytest.approx(timed[model]["cpu_1t_ms"], rel=1e-5)


def test_the_summary_gives_each_datasets_verdict_model_and_score(one_seed, capsys):
    layout, results = one_seed
    print_summary(layout)
    blocks = capsys.readouterr().out.split("\n\n")
    assert blocks[-1].endswith("Report: plots/report.html\n")
    for block, dataset in zip(blocks, (DATASET, "cifar10"), strict=True):
        model = results.leading(dataset).choice.model
        top1 = accuracy(layout, model, dataset=dataset)
        low, high = binomtest(round(3 * top1), 300).proportion_ci()
        assert block.startswith("Fit to ship")
        assert f"Model:  {model} in" in block
        assert f"{top1:.1f}% (95% interval {100 * low:.1f} to {100 * high:.1f})" in block
