import copy
import sys
from functools import partial

import numpy as np
import pytest
import timm
import torch
from scipy.special import expit
from torch import nn

from featherbench.training.shortcuts import Shortcuts, norm_passes, winograd
from tests.tiny import run

KNOWN = {"Winograd", "Depthwise", "Norm", "Activated", "Sum", "Unfold"}
FUSED = "Norm Activated"


def depthwise(side, **options):
    return nn.Conv2d(6, 6, side, groups=6, **{"padding": side // 2} | options)


def norm(channels=6, live=True, **options):
    layer = nn.BatchNorm2d(channels, **options)
    for tensor in [*layer.parameters(), *layer.buffers()]:
        if tensor.ndim:
            tensor.data.uniform_(0.5, 4)
    return layer.train(live)


class After(nn.Module):
    """A batch norm, and then a function of its result."""

    def __init__(self, then, **options):
        super().__init__()
        self.norm, self.then = norm(**options), then

    def forward(self, features):
        return self.then(self.norm(features))


def ignoring(features):
    """Relies on the activation working in place."""
    nn.functional.silu(features, inplace=True)
    return features.add_(1)


def results(layer, features, dtype):
    layer, inputs = copy.deepcopy(layer).to(dtype), features.to(dtype).requires_grad_()
    with Shortcuts():
        output = layer(inputs)
    trained = [each for each in layer.parameters() if each.requires_grad]
    gradients = torch.autograd.grad(output.sin().sum(), [inputs, *trained])
    return [output, *gradients, *layer.buffers()]


def maps(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def steps_of(node):
    if node is None:
        return set()
    name = type(node).__name__.partition("Backward")[0]
    return {name}.union(*(steps_of(parent) for parent, _ in node.next_functions))


@pytest.mark.parametrize(
    ("layer", "shape", "shortcuts"),
    [
        (lambda: nn.Conv2d(64, 72, 3, padding=1, bias=False), (32, 64, 8, 8), "Winograd"),
        (lambda: nn.Conv2d(72, 64, 3, padding=1), (16, 72, 7, 14), "Winograd"),
        (lambda: nn.Conv2d(64, 64, 3, padding=1), (64, 64, 2, 4), "Winograd"),
        (lambda: nn.Conv2d(64, 64, 3, 1, 1).requires_grad_(False), (9, 64, 9, 9), "Winograd"),
        (lambda: nn.Conv2d(64, 64, 3, padding=1, stride=2), (32, 64, 8, 8), ""),
        (lambda: nn.Conv2d(64, 64, 3, padding=1, groups=2), (32, 64, 8, 8), ""),
        (lambda: nn.Conv2d(64, 64, 3), (32, 64, 8, 8), ""),
        (lambda: depthwise(5, bias=False), (3, 6, 9, 16), "Depthwise"),
        (lambda: depthwise(5, stride=2), (3, 6, 9, 16), "Depthwise"),
        (lambda: depthwise(3, stride=2, padding=0), (3, 6, 9, 17), "Depthwise"),
        (lambda: depthwise(4, stride=3, padding=5), (3, 6, 9, 7), "Depthwise"),
        (lambda: depthwise(5), (3, 6, 2, 2), "Depthwise"),
        (lambda: depthwise(13), (3, 6, 3, 2), "Depthwise"),
        (lambda: depthwise(3, stride=(1, 2)), (3, 6, 9, 9), ""),
        (lambda: depthwise(5, dilation=2), (3, 6, 9, 9), ""),
        (lambda: depthwise(5, padding="same"), (3, 6, 9, 9), ""),
        (lambda: nn.Conv2d(5, 7, 3, padding=1), (4, 5, 2, 3), "Unfold"),
        (lambda: nn.Conv2d(5, 7, 5, padding=2, stride=2), (4, 5, 5, 6), "Unfold"),
        (norm, (3, 6, 5, 7), "Norm"),
        (norm, (16, 6, 64, 64), "Norm"),
        (partial(norm, 300, momentum=None), (4, 300, 1, 1), "Norm"),
        (partial(norm, live=False), (4, 6, 4, 5), "Norm"),
        (partial(norm, affine=False), (4, 6, 4, 5), ""),
        (partial(norm, track_running_stats=False), (4, 6, 4, 5), ""),
        *(
            (partial(After, activation(inplace=inplace), live=live), (4, 6, 4, 5), FUSED)
            for activation in (nn.ReLU, nn.ReLU6, nn.Hardswish, nn.SiLU)
            for inplace, live in [(True, True), (False, True), (True, False)]
        ),
        (partial(After, ignoring), (4, 6, 4, 5), FUSED),
        (partial(After, lambda y: y * torch.relu(y)), (4, 6, 4, 5), FUSED),
        (partial(After, lambda y: y * 2 + nn.ReLU(True)(y)), (4, 6, 4, 5), FUSED),
        (partial(After, lambda y: torch.relu(y.sub_(1))), (4, 6, 4, 5), "Norm"),
        (partial(After, lambda y: torch.relu(y - 1)), (4, 6, 4, 5), "Norm"),
        (partial(After, nn.Hardtanh(0, 2)), (4, 6, 4, 5), "Norm"),
        (lambda: nn.AdaptiveAvgPool2d(1), (3, 6, 4, 5), "Sum"),
        (lambda: nn.AdaptiveAvgPool2d(2), (3, 6, 4, 5), ""),
    ],
)
def test_outputs_gradients_and_statistics_are_torchs_in_float64(
    monkeypatch, layer, shape, shortcuts
):
    monkeypatch.setattr(winograd, "LIMITS_HERE", (64, 64, 0.5))
    torch.manual_seed(0)
    layer, features = layer(), maps(*shape)
    exact, quick = (results(layer, features, dtype) for dtype in (torch.float64, torch.float32))
    for ours, theirs in zip(quick, exact, strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).abs().max() <= 3e-5 * theirs.abs().max()
    assert quick[0].is_contiguous(memory_format=torch.channels_last)
    assert KNOWN & steps_of(quick[0].grad_fn) == set(shortcuts.split())
    assert not KNOWN & steps_of(exact[0].grad_fn)


@pytest.mark.parametrize("name", ["resnet18", "efficientnet_b0", "tf_mobilenetv3_small_100"])
def test_a_whole_networks_gradient_is_torchs(monkeypatch, name):
    monkeypatch.setattr(winograd, "LIMITS_HERE", (64, 64, 0.5))
    torch.manual_seed(0)
    model, images = timm.create_model(name, num_classes=3), maps(8, 3, 64, 64)
    model.to(memory_format=torch.channels_last)
    gradients = slice(2, 2 + len(list(model.parameters())))
    exact, quick = (
        torch.cat([each.flatten() for each in results(model, images, dtype)[gradients]])
        for dtype in (torch.float64, torch.float32)
    )
    # A value that rounds to the other side of a ReLU's kink moves the gradient this much.
    assert (quick - exact).norm() < 0.01 * exact.norm()


def test_a_large_mean_does_not_swamp_the_variance():
    torch.manual_seed(0)
    layer, features = nn.BatchNorm2d(6, momentum=1), maps(8, 6, 16, 16) + 3000
    with Shortcuts():
        layer(features)
    assert layer.running_var == pytest.approx(features.double().var((0, 2, 3)), rel=1e-4)


def test_silu_is_scipys_from_end_to_end_and_keeps_what_is_not_a_number():
    values = np.append(np.linspace(-100, 100, 20001), np.nan).astype(np.float32)
    wanted = values * expit(values.astype(float))
    norm_passes.silu_in_place(values)
    np.testing.assert_allclose(values, wanted, rtol=1e-6, atol=2e-7)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (norm, (4, 7, 4, 4)),
        (norm, (1, 6, 1, 1)),
        (lambda: nn.Conv2d(64, 64, 3, padding=1), (32, 72, 8, 8)),
    ],
)
def test_what_torch_refuses_is_refused(monkeypatch, layer, shape):
    monkeypatch.setattr(winograd, "LIMITS_HERE", (64, 64, 0.5))
    with pytest.raises((RuntimeError, ValueError)), Shortcuts():
        layer()(maps(*shape))


THREADS = """
import numba, torch
from featherbench.training.shortcuts import Shortcuts
torch.set_num_threads(1)
with Shortcuts():
    print(torch.get_num_threads(), numba.get_num_threads())
"""


def test_they_keep_to_torchs_threads(tmp_path):
    answer = run(tmp_path, sys.executable, "-c", THREADS, NUMBA_NUM_THREADS="3")
    assert answer.stdout.split() == ["1", "1"]


def test_a_run_takes_them_only_when_its_recipe_says_so(bench):
    plain, quick = (bench({"recipe.shortcuts": on}).train() for on in (False, True))
    assert "shortcuts" in set(quick.environment.fast_paths) - set(plain.environment.fast_paths)
    assert quick.history[0].train_loss == pytest.approx(plain.history[0].train_loss, rel=1e-4)
