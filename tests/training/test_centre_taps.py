import copy

import pytest
import torch
from torch import nn

from featherbench.training.cpu import use_centre_taps


@pytest.mark.parametrize("side", [1, 3])
@pytest.mark.parametrize(
    ("options", "changed"),
    [
        ({"kernel_size": 1}, True),
        ({"kernel_size": 3, "padding": 1, "stride": 2, "bias": False}, True),
        ({"kernel_size": (1, 5), "padding": (0, 2), "groups": 4}, True),
        ({"kernel_size": 3, "padding": 1, "groups": 4, "bias": False}, True),
        ({"kernel_size": 3, "padding": 1, "groups": 2}, False),
        ({"kernel_size": 3, "padding": 2}, False),
        ({"kernel_size": 2, "padding": 1}, False),
        ({"kernel_size": 3, "padding": 1, "padding_mode": "replicate"}, False),
    ],
)
def test_outputs_and_gradients_equal_the_convolutions_own(options, changed, side):
    torch.manual_seed(0)
    plain = nn.Conv2d(4, 4, **options)
    fast = copy.deepcopy(plain)
    assert use_centre_taps(fast) == changed
    features, results = torch.randn(5, 4, side, side, requires_grad=True), []
    for layer in (plain, fast):
        output = layer(features)
        gradients = torch.autograd.grad(output.sin().sum(), [features, *layer.parameters()])
        results.append([output, *gradients])
    torch.testing.assert_close(*results)
