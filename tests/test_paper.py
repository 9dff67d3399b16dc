"""The reproduced results: their records follow the paper's protocol, and the page follows them."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest, spearmanr

from benchmarks.paper import COMPARISON, KEYS, RESULTS
from featherbench.core.config import Config
from featherbench.pipeline.project import preset_text, write_study_files
from featherbench.profiling.records import Profile, wide
from featherbench.runs.records import load_run

RUNS = [load_run(RESULTS / str(key)) for key in KEYS]
PAGE = (Path(__file__).parents[1] / "docs/paper.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.model)
def test_a_record_has_the_paper_presets_recipe_and_the_published_schedule(run, tmp_path):
    write_study_files(tmp_path, preset_text("paper"))
    recipe = Config.load(tmp_path).recipe.model_dump(mode="json")
    assert run.recipe == {key: recipe[key] for key in run.recipe}
    assert (run.weights, run.seed, run.image_size, run.epochs, run.patience) == (
        None,
        42,
        224,
        20,
        5,
    )
    cosine = 3e-6 + (3e-4 - 3e-6) * (1 + np.cos(np.pi * np.arange(len(run.history)) / 20)) / 2
    assert [epoch.lr for epoch in run.history] == pytest.approx(cosine, rel=1e-4)
    assert run.val.top1 == max(epoch.val.top1 for epoch in run.history)
    assert f"| {run.test.top1:.2f} |" in PAGE


def test_the_pages_interval_follows_from_the_images_that_one_model_alone_gets_right():
    found = json.loads(COMPARISON.read_bytes())
    n, only_a, only_b = found["n"], found["only_a"], found["only_b"]
    diff = 100 * (only_a - only_b) / n
    assert (n, diff) == (10_000, pytest.approx(RUNS[0].test.top1 - RUNS[1].test.top1))
    reach = 196 * np.sqrt(only_a + only_b - (only_a - only_b) ** 2 / n) / n
    interval = found["ci_low"], found["ci_high"]
    assert interval == pytest.approx((diff - reach, diff + reach), abs=0.03)
    assert found["p"] == pytest.approx(binomtest(only_a, only_a + only_b).pvalue, rel=1e-4)
    assert "{:.2f} ({:.2f} to {:.2f})".format(diff, *interval) in PAGE


def test_the_page_gives_efficientnets_exact_interval():
    low, high = binomtest(round(100 * RUNS[2].test.top1), 10_000).proportion_ci()
    assert f"{100 * low:.2f} to {100 * high:.2f}" in PAGE


def test_the_pages_gpu_costs_are_the_profiles():
    costs = wide(Profile.load(RESULTS / "gpu_profile.json"))
    assert len(costs) == 9
    for model, own in costs.items():
        cells = (own[name] for name in ("gpu_ms", "peak_cuda_mib", "incremental_cuda_mib"))
        assert "| `{}` | {:.1f} | {:.1f} | {:.2f} |".format(model, *cells) in PAGE
    for pair in (("gmacs", "gpu_ms"), ("gmacs", "cpu_4t_ms"), ("params", "peak_cuda_mib")):
        rho = spearmanr([[own[name] for name in pair] for own in costs.values()]).statistic
        assert f"| {rho:.2f} |" in PAGE
