import pytest
import torch
from torch import nn

from featherbench.training.shortcuts import Shortcuts, winograd


def depthwise(side, **options):
    return nn.Conv2d(6, 6, side, groups=6, **{"padding": side // 2} | options)


class Ignoring(nn.Module):
    """Relies on the activation working in place, and then changes its result."""

    def forward(self, features):
        doubled = features * 2
        nn.functional.silu(doubled, inplace=True)
        return doubled.add_(features)


@pytest.mark.parametrize(
    ("layer", "shape", "shortcut"),
    [
        (lambda: nn.Conv2d(64, 72, 3, padding=1, bias=False), (32, 64, 8, 8), "Winograd"),
        (lambda: nn.Conv2d(72, 64, 3, padding=1), (16, 72, 7, 14), "Winograd"),
        (lambda: nn.Conv2d(64, 64, 3, padding=1, stride=2), (32, 64, 8, 8), None),
        (lambda: nn.Conv2d(64, 64, 3, padding=1, groups=2), (32, 64, 8, 8), None),
        (lambda: nn.Conv2d(64, 64, 3), (32, 64, 8, 8), None),
        (lambda: depthwise(5, bias=False), (3, 6, 9, 6), "WideDepthwise"),
        (lambda: depthwise(7), (3, 6, 4, 4), "WideDepthwise"),
        (lambda: depthwise(5), (3, 6, 2, 2), "WideDepthwise"),
        (lambda: depthwise(13), (3, 6, 3, 2), "WideDepthwise"),
        (lambda: depthwise(3), (3, 6, 2, 7), "WideDepthwise"),
        (lambda: depthwise(3), (3, 6, 3, 3), None),
        (lambda: nn.Conv2d(5, 7, 3, padding=1), (4, 5, 2, 3), "Unfold"),
        (lambda: nn.Conv2d(5, 7, 5, padding=2, stride=2), (4, 5, 5, 6), "Unfold"),
        (lambda: depthwise(5, dilation=2), (3, 6, 9, 9), None),
        (lambda: depthwise(5, padding="same"), (3, 6, 9, 9), None),
        (nn.SiLU, (3, 6, 4, 5), "SlopedSilu"),
        (Ignoring, (3, 6, 4, 5), "SlopedSilu"),
        (lambda: nn.AdaptiveAvgPool2d(1), (3, 6, 4, 5), "Sum"),
        (lambda: nn.AdaptiveAvgPool2d(2), (3, 6, 4, 5), None),
    ],
)
def test_outputs_and_gradients_are_torchs_own_in_float64(monkeypatch, layer, shape, shortcut):
    def results(dtype):
        inputs = features.to(dtype).requires_grad_()
        with Shortcuts():
            output = layer.to(dtype)(inputs)
        gradients = torch.autograd.grad(output.sin().sum(), [inputs, *layer.parameters()])
        return [output, *gradients]

    monkeypatch.setattr(winograd, "_PAYS_HERE", True)
    torch.manual_seed(0)
    layer, features = layer(), torch.randn(shape).contiguous(memory_format=torch.channels_last)
    exact, quick = results(torch.float64), results(torch.float32)
    for ours, theirs in zip(quick, exact, strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).abs().max() < 3e-5 * theirs.abs().max()
    assert quick[0].is_contiguous(memory_format=torch.channels_last)
    known = {"Winograd", "WideDepthwise", "SlopedSilu", "Sum", "Unfold"}
    assert known & steps_of(quick[0].grad_fn) == {shortcut} - {None}
    assert not known & steps_of(exact[0].grad_fn)


def steps_of(node):
    if node is None:
        return set()
    name = type(node).__name__.partition("Backward")[0]
    return {name}.union(*(steps_of(parent) for parent, _ in node.next_functions))


def test_a_run_takes_them_only_when_its_recipe_says_so(bench):
    plain, quick = (bench({"recipe.shortcuts": on}).train() for on in (False, True))
    assert "shortcuts" in set(quick.environment.fast_paths) - set(plain.environment.fast_paths)
    assert quick.history[0].train_loss == pytest.approx(plain.history[0].train_loss, rel=1e-4)
