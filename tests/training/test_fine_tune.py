"""The probe, frozen layers and the rates of `recipe.fine_tune`, `frozen` and `warmup`."""

import copy
import sys

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression
from torch import nn

from featherbench.core.shape import InputShape
from featherbench.models.build import build_model
from featherbench.models.features import find_heads
from featherbench.models.linear_probe import USUAL_C, Examples
from featherbench.training.loop import starting_model
from featherbench.training.optim import freeze, parameter_groups
from featherbench.training.trainer import Trainer, probe_sample, set_head

DEEP_NETS = """
from torch import nn

HEAD_SCALE = 1


def deep(num_classes):
    def block(inputs, outputs):
        return [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]

    head = nn.Linear(32, num_classes)
    head.weight.data *= HEAD_SCALE
    return nn.Sequential(*block(3, 8), *block(8, 32), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
"""


@pytest.fixture
def tuned(bench, tmp_path, monkeypatch):
    """`tuned(changes)` is a run that fine-tunes a small network from the same weights each time."""
    (tmp_path / "deep_nets.py").write_text(DEEP_NETS)
    monkeypatch.syspath_prepend(tmp_path)
    torch.manual_seed(0)
    save_file(
        build_model("deep_nets:deep", 5, InputShape(32, 32)).state_dict(),
        tmp_path / "w.safetensors",
    )
    settings = {
        "study.pretrained": ["deep_nets:deep"],
        "weights": {"deep_nets:deep": str(tmp_path / "w.safetensors")},
        "schedules.pretrained.epochs": 3,
        "recipe.lr": 0.001,
        "recipe.fine_tune": True,
        "recipe.frozen": 0.5,
        "recipe.warmup": 0.3,
    }
    return lambda changes=None: bench(settings | (changes or {}), classes=6)


@pytest.mark.parametrize("probed", [True, False])
def test_how_a_head_is_initialized_changes_no_bit_once_it_is_probed(tuned, monkeypatch, probed):
    usual, loud = (tuned({"recipe.fine_tune": probed}) for _ in range(2))
    assert usual.train().test.top1 > 80 or not probed
    monkeypatch.setattr(sys.modules["deep_nets"], "HEAD_SCALE", 100)
    loud.train()
    assert (loud.results() == usual.results()) == probed


def test_frozen_layers_and_all_statistics_keep_the_checkpoints_values(tuned):
    study = tuned()
    study.train()
    before, after = load_file(study.files.weights), load_file(study.checkpoint)
    changed = {key for key in after if not torch.equal(before[key], after[key])}
    assert changed == {f"{layer}.{part}" for layer in (3, 4, 8) for part in ("weight", "bias")}


def test_a_resumed_run_is_not_probed_again(tuned):
    steady, broken = tuned(), tuned()
    steady.train()
    with pytest.raises(KeyboardInterrupt):
        broken.train(stop_after=1)
    broken.train()
    assert broken.results() == steady.results()


def test_scratch_runs_are_neither_probed_nor_frozen(bench):
    plain, keyed = bench(), bench({"recipe.fine_tune": True, "recipe.frozen": 0.9})
    plain.train()
    keyed.train()
    assert keyed.results() == plain.results()


def test_the_rate_rises_and_then_falls_as_torchs_schedulers_have_it(bench):
    trainer = bench({"recipe.warmup": 0.2}).trainer()
    recipe, total = trainer.recipe, 3 * trainer.steps_per_epoch
    rising = round(0.2 * total)
    optimizer, schedules = torch.optim.SGD([torch.zeros(1)], lr=recipe.lr), torch.optim.lr_scheduler
    parts = [
        schedules.LinearLR(optimizer, 1 / rising, total_iters=rising - 1),
        schedules.CosineAnnealingLR(optimizer, total - rising + 1, recipe.min_lr),
    ]
    schedule = schedules.SequentialLR(optimizer, parts, [rising - 1])
    for _ in (loss for epoch in (1, 2, 3) for loss in trainer.steps(epoch)):
        assert trainer.optimizer.param_groups[0]["lr"] == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


def test_the_rate_follows_the_size_of_the_weights():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2))
    head = list(model[1].parameters())
    before = [group["share"] for group in parameter_groups(model, head)]
    model[0].weight.data /= 10
    after = [10 * group["share"] for group in parameter_groups(model, head)]
    assert after == pytest.approx(before)


def test_the_probe_is_scikit_learns_logistic_regression():
    rng = np.random.default_rng(0)
    labels, shares = rng.integers(3, size=90), rng.uniform(0.5, 2, 90)
    features = 7 + 3 * (rng.normal(size=(90, 6)) + np.eye(3, 6)[labels])
    head, inputs = nn.Linear(6, 3), torch.tensor(features).float()
    set_head(head, Examples.of(features, labels, 3, weights=shares), 0)
    centred = features - features.mean(0)
    centred /= np.sqrt(np.square(centred).sum(1).mean())
    theirs = LogisticRegression(C=USUAL_C, tol=1e-8).fit(centred, labels, shares / shares.mean())
    assert head(inputs).softmax(1).detach().numpy() == pytest.approx(
        theirs.predict_proba(centred), abs=2e-3
    )


def test_a_probes_sample_holds_rare_classes_and_stands_for_all():
    labels = np.repeat([0, 1, 2], [5000, 800, 3])
    drawn, stands_for = probe_sample(labels, 0)
    assert len(set(drawn)) == 512
    assert np.bincount(labels[drawn])[2] == 3
    assert np.bincount(labels[drawn], stands_for) == pytest.approx([5000, 800, 3])


@pytest.mark.parametrize(
    ("name", "heads"), [("squeezenet", 1), ("repvit_m1", 2), ("mobilenetv3_small", 1)]
)
def test_heads_are_found_though_other_layers_are_as_wide(name, heads):
    model, wider = (build_model(name, classes, InputShape(32, 32)) for classes in (16, 17))
    assert [len(head.weight) for head in find_heads(model, wider)] == [16] * heads


class Unbiased(nn.Conv2d):
    def forward(self, features):
        return nn.functional.conv2d(features, self.weight)


@pytest.mark.parametrize(
    ("build", "folds"),
    [
        (lambda: build_model("resnet18", 3, InputShape(32, 32)), True),
        (lambda: timm.create_model("tf_efficientnet_lite0", num_classes=3), True),
        (lambda: nn.Sequential(Unbiased(3, 4, 1), nn.BatchNorm2d(4), nn.Conv2d(4, 9, 3)), False),
    ],
)
def test_freezing_changes_no_output_gradient_or_stored_tensor(build, folds):
    torch.manual_seed(0)
    plain, images = build(), torch.randn(8, 3, 32, 32)
    torch.optim.swa_utils.update_bn([images + 1], plain)
    frozen = copy.deepcopy(plain.eval())
    norms = freeze(frozen, images[:2], 0.5, [])
    assert norms
    assert all(("forward" in vars(norm)) == folds for norm in norms)
    torch.testing.assert_close(frozen.state_dict(), plain.state_dict(), rtol=0, atol=0)
    outputs = [model(images) for model in (frozen, plain)]
    torch.testing.assert_close(*outputs, rtol=1e-3, atol=1e-3)
    for output in outputs:
        output.sum().backward()
    first, *_, last = zip(frozen.parameters(), plain.parameters(), strict=True)
    assert first[0].grad is None
    torch.testing.assert_close(last[0].grad, last[1].grad)


@pytest.mark.parametrize("bias", [0, 10])
def test_squeezenets_head_starts_where_the_recipe_says(bench, bias):
    job = bench({"study.scratch": ["squeezenet"], "recipe.squeezenet_bias": bias}).job
    assert starting_model(job, 3, None).classifier[1].bias.tolist() == [bias] * 3


def test_a_model_with_no_linear_head_is_trained_with_a_note(tuned, capsys):
    study = tuned()
    even = study.trainer()
    pooled = nn.Sequential(nn.Conv2d(3, 6, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    trainer = Trainer(study.job, pooled, even.feed.images, even.labels, even.rows)
    trainer.probe()
    assert "no linear head to probe" in capsys.readouterr().err
    assert next(trainer.steps(1)).isfinite()


def test_batch_norm_and_the_head_have_rates_of_their_own():
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4), nn.Linear(4, 2))
    nn.init.constant_(model[0].weight, 0.07)
    groups = parameter_groups(model, list(model[2].parameters()))
    shares = {parameter: group["share"] for group in groups for parameter in group["params"]}
    assert [shares[each] for each in model.parameters()] == pytest.approx([0.5, 5, 5, 0.15, 0.15])
