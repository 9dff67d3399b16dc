import json
import shlex
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featherbench.analysis.candidates import load_exported, load_leaderboard
from featherbench.analysis.costs import Costs, gather
from featherbench.analysis.frontiers import frontiers
from featherbench.analysis.ranking import Criteria, choose, export_command
from featherbench.analysis.results import Cost, Point
from featherbench.analysis.select import select
from featherbench.analysis.stage import analyze
from featherbench.core.config import Config
from featherbench.core.layout import Layout
from featherbench.core.study import SCHEDULES
from featherbench.profiling.records import Profile, wide
from featherbench.stats.paired import against_the_best
from tests.synthetic import write_study

RUNTIMES = ["torch", "onnx", "onnx_int8"]
CRITERIA = Criteria("top1", "val", RUNTIMES, 100)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("plain"), targets=["pi"])


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    layout = write_study(tmp_path_factory.mktemp("deployed"), models=5, runtimes=RUNTIMES)
    params, exported = Config.load(layout.root), load_exported(layout, RUNTIMES)
    leaderboard = load_leaderboard(layout, params, "fashion_sample", "scratch", exported)
    profile = Profile.load(layout.profile())
    return leaderboard, gather(params.study.models, profile, exported, {})


@pytest.fixture
def run(plain, cli, monkeypatch):
    monkeypatch.chdir(plain.root)
    return lambda *arguments: cli("select", *arguments)


def top1(layout, split):
    files = layout.root.glob(f"data/study/runs/*-scratch-42/{split}_predictions.csv")
    return {
        path.parent.name.split("-")[0]: 100 * pd.read_csv(path).eval("label == prediction").mean()
        for path in files
    }


limits = st.dictionaries(
    st.sampled_from(["fp32_mib", "cpu_1t_ms", "file_mib", "peak_cpu_mib"]), st.floats(0.01, 20)
)


@given(limits, st.floats(1, 10))
def test_the_choice_fits_and_a_looser_budget_never_lowers_it(deployed, budget, slack):
    leaderboard, costs = deployed
    tight = choose(leaderboard, costs, budget, CRITERIA)
    loose = choose(leaderboard, costs, {name: v * slack for name, v in budget.items()}, CRITERIA)
    fitting = {
        candidate.point.label: 100 * candidate.val.correct.mean()
        for candidate in leaderboard.candidates
        if all((costs.of(candidate.point, n).value or 1e9) <= limit for n, limit in budget.items())
    }
    assert bool(tight.choice) == bool(fitting)
    if tight.choice:
        assert {c.label for c in [tight.choice, *tight.ties, *tight.beaten]} == set(fitting)
        assert fitting[tight.choice.label] == max(fitting.values())
        assert loose.choice.val.mean >= tight.choice.val.mean


@given(limits, st.randoms(use_true_random=False))
def test_shuffling_test_answers_among_models_changes_no_verdict(deployed, budget, random):
    leaderboard, costs = deployed
    tests = random.sample(
        [candidate.test for candidate in leaderboard.candidates], len(leaderboard.candidates)
    )
    shuffled = [
        replace(e, test=test) for e, test in zip(leaderboard.candidates, tests, strict=True)
    ]

    def verdict(candidates):
        found = choose(replace(leaderboard, candidates=candidates), costs, budget, CRITERIA)
        return [c and c.label for c in [found.choice, found.cheapest, *found.ties]]

    assert verdict(shuffled) == verdict(leaderboard.candidates)


def test_perfect_test_predictions_move_only_a_budget_table_that_chooses_on_test(tmp_path):
    params = {"analysis": {"choose_on": "test"}, "budgets": {"any": {"params": 1e12}}}
    layout = write_study(tmp_path, models=3, params=params)
    before, val = select(layout, {}).choice, top1(layout, "val")
    worst = min(val, key=val.get)
    (path,) = layout.root.glob(f"data/study/runs/{worst}-*-scratch-42/test_predictions.csv")
    pd.read_csv(path).assign(prediction=lambda table: table.label).to_csv(path, index=False)
    assert select(layout, {}).choice == before
    table = next(b for b in analyze(layout).budgets if (b.budget, b.schedule) == ("any", "scratch"))
    assert table.choice.model == worst != before.model


def test_the_budget_table_agrees_with_select(plain):
    rows = [row for row in analyze(plain).budgets if row.schedule == "scratch"]
    assert len(rows) == 3
    for row in rows:
        found = select(plain, row.limits, schedule="scratch")
        assert found == row.model_copy(update={"budget": None})


def test_json_gives_the_best_on_validation_its_test_score_and_its_ties(run, plain):
    costs, val = wide(Profile.load(plain.profile())), top1(plain, "val")
    fitting = [m for m in val if costs[m]["fp32_mib"] <= 15 and costs[m]["cpu_1t_ms"] <= 500]
    found = json.loads(run("--max", "fp32_mib=15", "--max", "cpu_1t_ms=500", "--json").stdout)
    assert 2 < len(fitting) < 9
    assert found["model"] == max(fitting, key=val.get)
    assert found["test_score"] == pytest.approx(top1(plain, "test")[found["model"]])
    others = found["candidates"][1:]
    worse = against_the_best([other["behind"]["p"] for other in others]) < 0.05
    assert 0 < worse.sum() < len(others)
    assert found["ties"] == [o["model"] for o, out in zip(others, worse, strict=True) if not out]
    tied = [found["model"], *found["ties"]]
    assert found["cheapest"] == min(tied, key=lambda model: costs[model]["fp32_mib"])


def test_the_output_ends_with_the_export_command(run, plain):
    val = top1(plain, "val")
    assert shlex.split(run().stdout.splitlines()[-1]) == [
        *("featherbench", "export", max(val, key=val.get), "--out", "bundle"),
        *("--dataset", "fashion_sample", "--schedule", "scratch"),
    ]


def test_only_an_int8_choice_is_exported_with_int8(deployed):
    choice = choose(*deployed, {}, CRITERIA).choice

    def command(runtime):
        return export_command(choice.model_copy(update={"runtime": runtime}), "photos")

    assert [command(runtime).endswith(" --int8") for runtime in RUNTIMES] == [False, False, True]
    assert command("onnx_w8").endswith(" --runtime onnx_w8")
    assert command("litert_int8").endswith(" --runtime litert --int8")


@pytest.mark.parametrize(("factor", "warned"), [(0.98, True), (1.02, True), (1.5, False)])
def test_a_latency_close_to_its_limit_is_warned_of(run, plain, factor, warned):
    latency = wide(Profile.load(plain.profile()))["resnet18"]["cpu_1t_ms"]
    told = run("--max", f"cpu_1t_ms={latency * factor}").stderr
    assert ("warning: resnet18 has cpu_1t_ms" in told) == warned


def test_a_cost_equal_to_its_limit_fits_and_one_above_is_the_nearest_miss(run, plain):
    sizes = {model: c["params"] for model, c in wide(Profile.load(plain.profile())).items()}
    smallest = sorted(sizes, key=sizes.get)[:3]
    least = sizes[smallest[0]]
    assert json.loads(run("--max", f"params={least}", "--json").stdout)["model"] == smallest[0]
    found = json.loads(run("--max", f"params={least - 1}", "--json").stdout)
    assert (found["model"], found["ties"]) == (None, [])
    assert [miss["model"] for miss in found["nearest"]] == smallest
    assert "Nothing fits" in run("--max", f"params={least - 1}").stdout


def test_of_misses_that_cost_the_same_the_best_is_the_nearest(deployed, monkeypatch):
    leaderboard, costs = deployed
    cost = costs.of(Point(model=next(iter(leaderboard.eager)), runtime="onnx"), "file_mib")
    monkeypatch.setattr(Costs, "of", lambda *_: cost)
    criteria = replace(CRITERIA, runtimes=["onnx"])
    nearest = choose(leaderboard, costs, {"file_mib": cost.value / 2}, criteria).nearest
    fitting = choose(leaderboard, costs, {"file_mib": cost.value}, criteria).candidates
    best = sorted((each.val.mean for each in fitting), reverse=True)[:3]
    assert [each.val.mean for each in nearest] == best


@pytest.mark.parametrize("name", ["gpu_ms", "cpu_8t_ms", "pi.gpu_ms"])
def test_a_cost_that_was_not_measured_never_passes(run, name):
    done = run("--max", f"{name}=1e9", "--json")
    assert json.loads(done.stdout)["model"] is None
    assert f"{name} was not measured" in done.stderr


def test_limits_apply_to_targets_and_to_p95(plain):
    pi = wide(Profile.load(plain.inputs / "targets" / "pi.json"))
    fastest = min(pi, key=lambda model: pi[model]["cpu_1t_ms"])
    median, p95 = pi[fastest]["cpu_1t_ms"], pi[fastest]["cpu_1t_p95_ms"]
    assert select(plain, {"pi.cpu_1t_ms": median}).choice.model == fastest
    assert select(plain, {"pi.cpu_1t_p95_ms": median}).choice is None
    assert select(plain, {"pi.cpu_1t_p95_ms": p95}).choice.model == fastest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--max", "cpu1t_ms=2"], 'Did you mean "cpu_1t_ms"'),
        (["--max", "pie.cpu_1t_ms=2"], 'Did you mean "pi"'),
        *((["--max", f"gmacs{rest}"], "plain number") for rest in ("", "=2ms", "=1,5", "=nan")),
        (["--dataset", "fashion"], 'Did you mean "fashion_sample"'),
        (["--schedule", "scrach"], 'Did you mean "scratch"'),
    ],
)
def test_a_mistake_exits_2_with_its_cause(run, arguments, message):
    done = run(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_several_datasets_need_one_named(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(write_study(tmp_path, models=1, datasets=2, examples=30).root)
    assert "Give --dataset" in cli("select").stderr
    assert (
        json.loads(cli("select", "--dataset", "cifar10", "--json").stdout)["dataset"] == "cifar10"
    )


@pytest.mark.parametrize("edit", [("image_size: 32", "image_size: 64"), ("- 42", "- 7")])
def test_runs_that_params_has_moved_past_are_refused(plain, tmp_path, cli, monkeypatch, edit):
    params = Layout(shutil.copytree(plain.root, tmp_path / "copy")).root / "params.yaml"
    params.write_text(params.read_text("utf-8").replace(*edit), "utf-8")
    monkeypatch.chdir(params.parent)
    done = cli("select")
    assert done.returncode == 2
    assert "dvc repro" in done.stderr


def test_the_default_schedule_does_not_hide_a_higher_score(tmp_path):
    layout = write_study(tmp_path, models=["resnet18", "squeezenet"], examples=3000)
    limits = {"params": 1e9}
    scores = {s: select(layout, limits, schedule=s).choice.val.mean for s in SCHEDULES}
    assert scores["pretrained"] > scores["scratch"]
    warned = [each.text.split(",")[0] for each in select(layout, limits).findings]
    assert warned == [f"With --schedule {s}" for s in SCHEDULES if scores[s] > scores["scratch"]]
    assert select(layout, limits, schedule="scratch").findings == []


def test_all_schedules_are_ranked_together(run, plain):
    own = {s: select(plain, {}, schedule=s).candidates for s in SCHEDULES}
    found = json.loads(run("--schedule", "all", "--json").stdout)
    scores = {(c.model, s): c.val.mean for s in SCHEDULES for c in own[s]}
    assert {(c["model"], c["schedule"]): c["val"]["mean"] for c in found["candidates"]} == scores
    best = max(scores, key=scores.get)
    assert (found["model"], found["choice_schedule"]) == best
    assert found["command"].endswith(f"--schedule {best[1]}")


def test_select_says_that_eager_times_overstate_only_where_there_are_no_others(plain, tmp_path):
    def told(layout, name):
        return any("overstates" in text for text in select(layout, {name: 1e9}).notes)

    assert [told(plain, name) for name in ("cpu_1t_ms", "pi.cpu_1t_ms", "params")] == [
        True,
        True,
        False,
    ]
    layout = write_study(tmp_path, models=2, runtimes=["onnx"], targets=["pi"])
    assert not told(layout, "cpu_1t_ms")
    assert told(layout, "pi.cpu_1t_ms")
    assert select(layout, {"pi.cpu_1t_ms": 1e9}).choice.runtime == "torch"
    both = select(layout, {"pi.cpu_1t_ms": 1e9, "file_mib": 1e9})
    assert both.choice is None
    assert any("featherbench kit" in text for text in both.notes)


def with_costs(costs, values):
    """Add rows of {(model, runtime): {resource: value}}."""
    rows = [
        Cost(model=model, runtime=runtime, resource=name, value=value)
        for (model, runtime), own in values.items()
        for name, value in own.items()
    ]
    return Costs([*costs.rows, *rows])


def test_a_targets_rows_in_no_runtime_of_ours_count_beside_those_in_one(deployed):
    leaderboard, costs = deployed
    a, b, *_ = leaderboard.eager
    timed = {(a, "onnx"): {"phone.latency_ms": 2.5}, (b, "torch"): {"phone.latency_ms": 1.0}}
    costs, exported = with_costs(costs, timed), ["onnx", "onnx_int8"]
    found = choose(
        leaderboard, costs, {"phone.latency_ms": 2}, replace(CRITERIA, runtimes=exported)
    )
    assert (found.choice.model, found.choice.runtime) == (b, "torch")
    *_, across = (
        each
        for each in frontiers(leaderboard, costs, "top1", exported, [])
        if each.resources == ["phone.latency_ms"]
    )
    assert {(point.model, point.runtime) for point in across.points} == set(timed)


@pytest.mark.parametrize(("mib", "runtime"), [(10.9, "onnx_int8"), (11.5, "onnx")])
def test_twice_the_speed_outweighs_a_file_that_is_hardly_larger(deployed, mib, runtime):
    leaderboard, _ = deployed
    first = leaderboard.in_runtimes(["onnx"])[0]
    model = first.point.model
    equals = [first, replace(first, point=Point(model=model, runtime="onnx_int8"))]
    values = {
        (model, "onnx"): {"file_mib": 10.8, "cpu_1t_ms": 0.7},
        (model, "onnx_int8"): {"file_mib": mib, "cpu_1t_ms": 0.35},
    }
    budget, costs = {"file_mib": 12, "cpu_1t_ms": 3}, with_costs(Costs([]), values)
    found = choose(replace(leaderboard, candidates=equals), costs, budget, CRITERIA)
    assert found.choice.runtime == found.cheapest.runtime == runtime


@pytest.mark.parametrize(
    ("budget", "ranked"),
    [
        ({"file_mib": 9}, [("onnx_int8", None), ("onnx", None)]),
        ({"file_mib": 2}, [("onnx_w8", None), ("onnx_int8", "needless")]),
        ({"file_mib": 2, "cpu_1t_ms": 0.5}, [("onnx_int8", None)]),
    ],
)
def test_small_weights_ship_where_only_the_size_binds(deployed, budget, ranked):
    leaderboard, _ = deployed
    first = leaderboard.in_runtimes(["onnx"])[0]
    model, forms = first.point.model, {"onnx": (6, 1), "onnx_w8": (1.8, 1), "onnx_int8": (1.6, 0.4)}
    equals = [replace(first, point=Point(model=model, runtime=each)) for each in forms]
    values = {(model, r): {"file_mib": mib, "cpu_1t_ms": ms} for r, (mib, ms) in forms.items()}
    criteria, costs = replace(CRITERIA, runtimes=list(forms)), with_costs(Costs([]), values)
    found = choose(replace(leaderboard, candidates=equals), costs, budget, criteria)
    assert [(row.runtime, row.flaw) for row in found.candidates] == ranked


def test_a_model_is_ranked_only_in_its_own_runtimes_without_a_word(tmp_path):
    variants = {"narrow": {"model": "squeezenet", "runtimes": ["onnx"]}}
    layout = write_study(
        tmp_path, ["squeezenet", "narrow"], runtimes=RUNTIMES, params={"variants": variants}
    )
    found = select(layout, {"cpu_1t_ms": 1e9})
    assert {(each.model, each.runtime) for each in found.candidates} == {
        *(("squeezenet", runtime) for runtime in RUNTIMES),
        ("narrow", "onnx"),
    }
    assert (found.unmeasured, found.warnings, analyze(layout).failures) == ([], [], [])


def test_a_miss_names_the_runtimes_that_its_variant_leaves_out(tmp_path):
    def notes(name, **own):
        variants = {"narrow": {"model": "squeezenet", **own}}
        params = {"variants": variants}
        layout = write_study(tmp_path / name, ["narrow"], runtimes=RUNTIMES, params=params)
        return " ".join(select(layout, {"file_mib": 1e-9}).notes)

    assert "narrow is not ranked in onnx_int8" in notes("some", runtimes=["onnx"])
    assert "not ranked" not in notes("all")


def test_a_miss_does_not_blame_a_variant_for_a_failed_export(tmp_path):
    layout = write_study(tmp_path, ["squeezenet"], runtimes=RUNTIMES, unexportable=["squeezenet"])
    found = select(layout, {"params": 1})
    assert (found.choice, found.pick.model) == (None, "squeezenet")
    assert "Delete `runtimes`" not in " ".join(found.notes)


def test_a_limit_that_only_eager_pytorch_has_says_to_list_it(tmp_path):
    found = select(write_study(tmp_path, models=2, runtimes=["onnx"]), {"gpu_ms": 5})
    assert (found.choice, found.verdict) == (None, "unfit")
    assert any("add torch to runtimes" in text for text in found.notes)


def test_the_verdict_is_the_first_line_and_is_in_the_json(run):
    limits = ("--max", "params=1")
    for flags, verdict in ((("--schedule", "all"), "fit"), (limits, "unfit")):
        found = json.loads(run(*flags, "--json").stdout)
        assert found["verdict"] == verdict
        assert run(*flags).stdout.splitlines()[0] == found["verdict_text"]
    assert found["findings"][0]["code"] == "over_limits"
