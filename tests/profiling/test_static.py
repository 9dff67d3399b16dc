import pytest
import torch
from torch import nn

from featherbench.core.shape import InputShape
from featherbench.models.build import build_model
from featherbench.profiling.static import count_gmacs, count_parameters

PUBLISHED = {
    "squeezenet": (825_096, 0.27996),
    "resnet18": (11_279_112, 1.81866),
    "mobilenetv2": (2_480_072, 0.31317),
    "shufflenetv2": (1_458_604, 0.14799),
    "mobilenetv3_small": (1_722_856, 0.05883),
    "efficientnet_b0": (4_263_748, 0.40064),
    "efficientnetv2_s": (20_433_688, 2.87656),
    "repvit_m1": (6_584_396, 1.12473),
    "mobilenetv4": (2_749_224, 0.18896),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_nine_have_the_counts_of_the_study(name):
    params, gmacs = PUBLISHED[name]
    model = build_model(
        name, 200, InputShape.of(224)
    )  # in train mode, where fvcore would count more
    assert count_parameters(model) == params
    assert count_gmacs(model, torch.zeros(1, 3, 224, 224))[0] == pytest.approx(gmacs, rel=1e-3)


def test_a_multiply_accumulate_is_one_mac_and_other_operators_are_named():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.SiLU(), nn.Flatten(), nn.Linear(144, 5), nn.SiLU())
    gmacs, uncounted = count_gmacs(model, torch.zeros(1, 3, 8, 8))
    assert gmacs * 1e9 == pytest.approx(6 * 6 * 4 * 27 + 144 * 5)
    assert uncounted == {"aten::silu": 2}


def test_a_shared_or_frozen_parameter_counts_once():
    layer = nn.Linear(3, 3).requires_grad_(False)
    assert count_parameters(nn.Sequential(layer, layer)) == 12


@pytest.mark.parametrize(
    ("name", "operator"),
    [
        ("mobileone_s0", "aten::add_"),
        ("fasternet_t0", "aten::gelu"),
        ("fastvit_sa12", "aten::scaled_dot_product_attention"),
        ("starnet_s1", "aten::mul"),
    ],
)
def test_newer_families_are_counted_with_their_gaps_named(name, operator):
    gmacs, uncounted = count_gmacs(
        build_model(name, 10, InputShape.of(64)), torch.zeros(1, 3, 64, 64)
    )
    assert gmacs > 0.01
    assert operator in uncounted
