import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional

from featherbench.core.shape import InputShape
from featherbench.models.build import build_model
from featherbench.profiling import flops
from featherbench.profiling.flops import CounterError, count_gmacs, count_parameters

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
    model = build_model(name, 200, InputShape.of(224))  # In train mode, which would count more.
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


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def macs(model, x):
    return round(count_gmacs(model, x)[0] * 1e9)


@pytest.fixture(scope="module")
def by_fvcore():
    """`by_fvcore(model, x)` is fvcore's MACs, and the operators that it leaves out."""
    try:
        with warnings.catch_warnings(action="ignore"):
            from fvcore.nn import FlopCountAnalysis
    except Exception as error:  # It needs TorchScript, which a newer torch lacks.
        pytest.skip(f"fvcore cannot be imported: {error!r}")

    def count(model, x):
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            analysis = FlopCountAnalysis(model.eval(), x).unsupported_ops_warnings(False)
            return analysis.uncalled_modules_warnings(False).total(), analysis.unsupported_ops()

    return count


OTHERS = ["mobileone_s0", "fasternet_t0", "fastvit_t8", "starnet_s1", "convnext_atto", "test_nfnet"]
OTHERS += ["levit_128s", "poolformer_s12", "ghostnet_050"]


@pytest.mark.parametrize("name", [*PUBLISHED, *OTHERS])
def test_a_model_has_fvcores_count_and_gaps(by_fvcore, name):
    model, image = build_model(name, 10, InputShape.of(64)), torch.zeros(1, 3, 64, 64)
    expected, gaps = by_fvcore(model, image)
    assert count_gmacs(model, image) == (expected / 1e9, gaps)


LAYERS = {
    "grouped": nn.Conv2d(4, 6, (3, 2), stride=2, dilation=2, groups=2),
    "transposed": nn.ConvTranspose2d(4, 6, 3, stride=2, groups=2),
    "conv1d": nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 5, 3), nn.ConvTranspose1d(5, 2, 3)),
    "conv3d": Calls(lambda x: functional.conv3d(x[None], torch.ones(5, 2, 2, 3, 3))),
    "convolution": Calls(
        lambda x: torch.convolution(x, torch.ones(4, 5, 3, 3), None, [2], [0], [1], True, [0], 1)
    ),
    "linear": nn.Linear(9, 5),
    "matmul": Calls(lambda x: x @ torch.ones(9, 5)),
    "mm": Calls(lambda x: torch.mm(x[0, 0], torch.ones(9, 5))),
    "bmm": Calls(lambda x: torch.bmm(x[0], torch.ones(4, 9, 5))),
    "addmm": Calls(lambda x: torch.addmm(torch.ones(5), x[0, 0], torch.ones(9, 5))),
    "einsum": Calls(lambda x: torch.einsum("...id, ...jd -> ...ij", x, x)),
    "einsum_of_three": Calls(lambda x: torch.einsum("bchw,bchv,bcgv->bwg", x, x, x)),
    "batch_norm": nn.BatchNorm2d(4),
    "plain_batch_norm": nn.BatchNorm2d(4, affine=False),
    "batch_norm_of_the_batch": nn.BatchNorm2d(4, track_running_stats=False),
    "layer_norm": nn.LayerNorm(9),
    "plain_layer_norm": nn.LayerNorm(9, elementwise_affine=False),
    "group_norm": nn.GroupNorm(2, 4),
    "plain_group_norm": nn.GroupNorm(2, 4, affine=False),
    "instance_norm": nn.InstanceNorm2d(4, affine=True),
    "plain_instance_norm": nn.InstanceNorm2d(4),
    "pooling": nn.AdaptiveAvgPool2d(3),
    "nearest": nn.Upsample(scale_factor=2),
    "bilinear": nn.Upsample((10, 11), mode="bilinear"),
    "grid": Calls(lambda x: functional.grid_sample(x, torch.zeros(2, 3, 5, 2), align_corners=True)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_has_fvcores_count(by_fvcore, name):
    x = torch.zeros(2, 4, 7, 9)
    assert macs(LAYERS[name], x) == by_fvcore(LAYERS[name], x)[0] > 0


def test_a_convolution_that_is_padded_by_name_is_counted():
    assert macs(nn.Conv2d(3, 4, 3, padding="same"), torch.zeros(1, 3, 8, 8)) == 8 * 8 * 4 * 27


def attention(tokens, width):
    """The projections to queries, keys, values and the output; then scores, and their mixing."""
    return 4 * tokens * width**2 + 2 * tokens**2 * width


def block(tokens, width, hidden):
    return attention(tokens, width) + 2 * tokens * width * hidden + 2 * 5 * tokens * width


@pytest.mark.parametrize(
    ("name", "size", "patch", "width", "depth", "hidden"),
    [("vit_b_32", 224, 32, 768, 12, 3072), ("vit_tiny_patch16_224", 64, 16, 192, 12, 768)],
)
def test_a_vision_transformer_has_the_count_of_its_formula(name, size, patch, width, depth, hidden):
    patches = (size // patch) ** 2
    ends = patches * 3 * patch**2 * width + 5 * (patches + 1) * width + width * 1000
    model = build_model(name, 1000, InputShape.of(size))
    gmacs, uncounted = count_gmacs(model, torch.zeros(1, 3, size, size))
    assert round(gmacs * 1e9) == ends + depth * block(patches + 1, width, hidden)
    assert uncounted["aten::gelu"] == depth
    assert not any("attention" in operator for operator in uncounted)


class Attends(nn.Module):
    def __init__(self, need_weights=False, mask=None):
        super().__init__()
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
        self.need_weights, self.mask = need_weights, mask

    def forward(self, x):
        return self.attention(x, x, x, need_weights=self.need_weights, attn_mask=self.mask)[0]


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("mask", [None, torch.zeros(5, 5)])
def test_multi_head_attention_costs_the_same_by_every_path(need_weights, mask):
    assert macs(Attends(need_weights, mask), torch.zeros(1, 5, 16)) == attention(5, 16)


def test_an_encoder_layer_is_counted_with_its_gaps_named():
    layer = nn.TransformerEncoderLayer(16, 2, 24, activation="gelu", batch_first=True)
    assert macs(layer, torch.zeros(1, 5, 16)) == block(5, 16, 24)
    assert count_gmacs(layer, torch.zeros(1, 5, 16))[1]["aten::gelu"] == 1


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.usefixtures("by_fvcore")  # Both need TorchScript.
def test_scripted_attention_is_counted():
    layer, x = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True), torch.zeros(1, 5, 16)
    assert macs(torch.jit.script(layer), x) == block(5, 16, 24)
    assert macs(torch.jit.script(Attends()), x) == attention(5, 16)


def test_attention_to_other_tokens_with_shared_heads():
    keys, values = torch.zeros(1, 2, 7, 8), torch.zeros(1, 2, 7, 3)
    model = Calls(
        lambda x: functional.scaled_dot_product_attention(x, keys, values, enable_gqa=True)
    )
    assert macs(model, torch.zeros(1, 4, 5, 8)) == 4 * 5 * 7 * (8 + 3)


def test_a_models_error_is_its_own_and_leaves_the_fast_path_on():
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        count_gmacs(nn.Linear(3, 3), torch.zeros(1, 4))
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_torch_that_splits_its_operators_is_an_error_and_not_a_low_count(monkeypatch):
    monkeypatch.setattr(flops.torch, "inference_mode", torch.no_grad)
    with pytest.raises(CounterError, match="a trial count gave"):
        count_gmacs(nn.LayerNorm(3), torch.zeros(1, 3))


def test_a_counter_that_cannot_start_does_not_blame_the_model(monkeypatch):
    monkeypatch.delattr(torch.backends.mha, "set_fastpath_enabled")
    with pytest.raises(CounterError, match="a trial count failed"):
        count_gmacs(nn.LayerNorm(3), torch.zeros(1, 3))


def test_a_product_counts_each_time_that_its_left_side_is_broadcast():
    gmacs, _ = count_gmacs(Calls(lambda x: torch.ones(5, 7) @ x), torch.zeros(1, 3, 7, 4))
    assert gmacs * 1e9 == pytest.approx(3 * 5 * 7 * 4)
