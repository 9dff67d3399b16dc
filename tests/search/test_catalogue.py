import csv
from dataclasses import replace

import numpy as np
import pytest
import torchvision

from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.core.study import Variant
from featherbench.models.build import architecture_of
from featherbench.models.checkpoints import licence_of, published
from featherbench.models.weights import own_checkpoint
from featherbench.search.budget import Budget
from featherbench.search.counts import count
from featherbench.search.planner import Planner
from featherbench.search.prior import by_size
from featherbench.search.run import rule_out
from featherbench.search.space import read_space
from tests.search.studies import params_with

LISTED = {each.model: each for each in published()}


@pytest.fixture
def field(tmp_path, hub):
    return lambda search, **keys: read_space(params_with(search, **keys), Layout(tmp_path))


def test_every_torchvision_checkpoint_is_listed_with_the_figures_that_it_publishes():
    for name in torchvision.models.list_models(torchvision.models):
        for weights in torchvision.models.get_model_weights(name):
            if weights.name == "IMAGENET1K_FEATURES":
                continue
            listed = LISTED[f"torchvision/{name}.{weights.name}"]
            assert own_checkpoint(architecture_of(listed.model))[0] == listed.source == weights.url
            assert listed.top1 == weights.meta["_metrics"]["ImageNet-1K"]["acc@1"]
            # SqueezeNet's head runs at 13 x 13 places, so its thousand classes count.
            gmacs = weights.meta["_ops"] - 13 * 13 * 512 * 998 / 1e9 * ("squeeze" in name)
            assert listed.counts.gmacs == pytest.approx(gmacs, rel=0.08, abs=0.004), listed
            assert listed.counts.params < weights.meta["num_params"]


def test_the_counts_agree_with_timms_own_table(real_data):
    ours = {(e.architecture, e.counts.side): e.counts.gmacs for e in published()}
    with (real_data / "timm_cpu_latency.csv").open() as file:
        ratios = [
            ours[key] / float(row["infer_gmacs"])
            for row in csv.DictReader(file)
            if (key := (f"timm/{row['model']}", int(row["infer_img_size"]))) in ours
            and float(row["infer_gmacs"] or 0) > 0.2
        ]
    assert len(ratios) > 500
    assert sum(0.85 < ratio < 1.1 for ratio in ratios) > 0.95 * len(ratios)


def test_over_a_thousand_checkpoints_have_names_that_a_variant_takes_and_that_differ(field):
    entries, _ = field({"non_commercial": True})
    assert sum(not entry.whole for entry in entries) == len(LISTED) > 1000
    assert len({entry.name_at(entry.shapes[0]) for entry in entries}) == len(entries)
    assert all(Variant(model=entry.variant.model) and not entry.on_disk for entry in entries)


@pytest.mark.parametrize(
    "name",
    [
        "timm/mobileone_s0.apple_in1k",
        "timm/deit_tiny_patch16_224.fb_in1k",
        "timm/lcnet_050.ra2_in1k",
    ],
)
@pytest.mark.parametrize("side", [32, 112])
def test_the_least_costs_at_other_sizes_are_under_the_real_counts_and_near_them(name, side):
    shape, budget = InputShape.of(side), Budget({"gmacs": 1, "params": 1}, ["onnx"], (1, 1))
    real, least = count(name, shape), budget.least(LISTED[name].counts, shape, "onnx")
    assert 0.45 * real.gmacs < least["gmacs"] <= real.gmacs
    assert 0.7 * real.params < least["params"] <= real.params


def test_a_non_commercial_checkpoint_is_left_out_unless_asked_for(field):
    name, search = "timm/convnextv2_atto.fcmae_ft_in1k", {"models": ["convnext*_atto"]}
    entries, left_out = field(search)
    assert name not in {entry.name for entry in entries}
    assert "cc-by-nc-4.0" in left_out[name]
    assert name in {entry.name for entry in field(search | {"non_commercial": True})[0]}
    scratch, _ = field(search | {"schedule": "scratch"})
    assert [entry.name for entry in scratch] == ["timm/convnext_atto", "timm/convnextv2_atto"]
    assert licence_of(f"hf-hub:{name}") == "cc-by-nc-4.0"
    assert licence_of("weights/mine.pt") is None


def test_weights_whose_terms_would_bind_the_model_are_left_out(field):
    entries, left_out = field({"models": ["gcvit_*", "convnext_tiny.*"]})
    assert "gcvit" not in {entry.family for entry in entries}
    assert "cc-by-nc-sa-4.0" in left_out["timm/gcvit_xxtiny.in1k"]
    name = "timm/convnext_tiny.dinov3_lvd1689m"
    assert "would bind" in left_out[name]
    assert [entry.name for entry in field({"models": [name], "cuts": []})[0]] == [name]


def test_size_alone_predicts_the_published_scores():
    errors = [by_size(each.counts) - each.top1 for each in published()[::5] if each.top1]
    assert np.median(np.abs(errors)) < 2


def test_checkpoints_with_no_published_score_take_their_place_in_the_queue(field):
    entries, _ = field({"non_commercial": True})
    prior = {entry.name.removeprefix("timm/"): entry.prior for entry in entries}
    assert prior["mobilenetv3_large_100.miil_in21k"] > prior["mobilenetv3_large_100.ra_in1k"]
    assert prior["emo2_2m.dist_in1k"] > prior["emo2_2m.in1k"] > prior["emo2_1m.in1k"] > 70
    assert prior["convnextv2_atto.fcmae"] < prior["convnextv2_atto.fcmae_ft_in1k"]
    unpublished = [each for each in picks(entries, 1, 14) if each.imagenet_top1 is None]
    assert 2 <= len(unpublished) <= 12


@pytest.mark.parametrize(
    ("search", "names"),
    [
        ({"models": ["ResNet18.A1_in1k"]}, ["timm/resnet18.a1_in1k"]),
        ({"models": ["squeezenet"]}, ["torchvision/squeezenet1_1.IMAGENET1K_V1"]),
        ({"models": ["lcnet_*"], "exclude": ["*_0??"]}, ["timm/lcnet_100.ra2_in1k"]),
        ({"models": ["resnet18"], "schedule": "scratch"}, ["timm/resnet18"]),
    ],
)
def test_patterns_narrow_the_field(field, search, names):
    assert [entry.name for entry in field(search | {"cuts": []})[0]] == names


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"models": ["lcnett_050"]}, 'matches no published checkpoint. Did you mean "lcnet_050"'),
        ({"models": []}, "leaves no candidate"),
        ({"models": ["convnextv2_atto"]}, "search.non_commercial"),
        ({"candidates": ["torchvision/resnet19"]}, 'search.candidates: no model "torchvision/res'),
    ],
)
def test_a_field_that_cannot_be_searched_is_refused(field, search, message):
    with pytest.raises(FeatherbenchError, match=message):
        field(search)


def test_the_default_sizes_keep_the_studys_proportions_and_never_pass_its_size(field):
    ((entry,), _) = field({"models": ["lcnet_050"], "cuts": []}, image_size=[60, 80])
    assert [shape.size for shape in entry.shapes] == [(24, 32), (36, 48), (48, 64), (60, 80)]


def test_a_file_size_rules_out_by_the_smallest_file_among_the_runtimes(field):
    entries, _ = field({"models": ["resnet18.a1_in1k"], "cuts": []})  # 42.6 MiB, and 10.7 in int8.
    fp32, both = (
        rule_out(entries, Budget({"file_mib": 11}, runtimes, (1, 1)))
        for runtimes in (["onnx"], ["onnx", "onnx_int8"])
    )
    assert "file_mib is at least" in fp32.reasons["timm/resnet18.a1_in1k"]
    assert (len(fp32.pairs), len(both.ruled_out)) == (0, 0)


def picks(entries, slower, most, runtimes=("onnx",)):
    """What the planner tries on a machine whose timings are so many times its estimates."""
    budget, tried = Budget({"cpu_1t_ms": 3}, list(runtimes), (0.05, 0.1)), []
    planner = Planner(budget, rule_out(entries, budget).entries, lambda *_: True)
    while len(tried) < most and (pick := planner.next(tried, bool)):
        entry, shape = pick
        ms = slower * budget.milliseconds(entry.counts, shape)
        measured = {"timings": {"onnx": {"cpu_1t_ms": ms}}, "runtime": "onnx"}
        tried.append(entry.blank(shape).model_copy(update=measured | {"out": "x" * (ms > 3)}))
    return tried


@pytest.mark.parametrize("slower", [0.5, 3])
def test_the_planner_learns_the_machine_and_spreads_over_families_and_sizes(field, slower):
    entries, _ = field({})
    tried = picks(entries, slower, 14)
    assert sum(bool(each.out) for each in tried) <= 1
    assert sum(each.costs["cpu_1t_ms"] > 1.5 for each in tried) >= 10
    assert len({LISTED[each.model].family for each in tried}) >= 6
    assert len({each.image_size for each in tried}) >= 3


def test_small_weights_promise_the_planner_no_speed(field):
    entries, _ = field({"models": ["mobilenet*"]})
    assert picks(entries, 3, 6, ["onnx", "onnx_w8"]) == picks(entries, 3, 6)


def test_checkpoints_on_disk_are_tried_first_however_poor_or_alike(field):
    poor = {"timm/resnet18.tv_in1k", "timm/resnet18.a3_in1k", "timm/test_byobnet.r160_in1k"}
    entries = [replace(entry, on_disk=entry.name in poor) for entry in field({"cuts": []})[0]]
    assert {each.listed_as for each in picks(entries, 1, 3)} == poor


def test_a_cut_is_tried_after_its_whole_and_at_a_larger_size(field):
    whole, cut = picks(field({"models": ["resnet18.a1_in1k"]})[0], 1, 2)
    assert (whole.cut, cut.cut, cut.model) == (None, 1, whole.model)
    assert cut.image_size > whole.image_size
