import pytest
import timm
import torch
from safetensors.torch import save_file

from featherbench.core.errors import FeatherbenchError
from featherbench.core.shape import InputShape
from featherbench.models.build import build_model
from featherbench.models.weights import build_pretrained

SHAPE = InputShape.of(64)
FAMILIES = ["mobilenetv4", "resnet18", "shufflenetv2", "regnety_002", "convnext_atto", "test_vit"]


def count(model):
    return sum(each.numel() for each in model.parameters())


def test_a_cut_pools_the_whole_networks_own_map_with_its_weights(tmp_path):
    name, file, images = (
        "mobilenetv3_small_100",
        tmp_path / "w.safetensors",
        torch.randn(8, 3, 64, 64),
    )
    whole = timm.create_model(name)
    torch.optim.swa_utils.update_bn([images], whole)
    save_file(whole.eval().state_dict(), file)
    cut = build_pretrained(f"{name} cut by 1", 3, SHAPE, str(file), file).eval()

    # The first block at stride 32, and then the next one's widening convolution.
    stem, (first, second, _) = whole.bn1(whole.conv_stem(images)), whole.blocks[4]
    wide = second.bn1(second.conv_pw(first(whole.blocks[:4](stem))))
    expected = cut.head(wide.mean((2, 3)))
    assert expected.std(0).min() > 1e-3
    torch.testing.assert_close(cut(images), expected)


@pytest.mark.parametrize("name", [pytest.param(n, marks=pytest.mark.slow) for n in FAMILIES])
def test_a_cut_is_smaller_and_every_weight_that_is_left_trains(name):
    shape = InputShape.of(160)
    cut = build_model(f"{name} cut by 1", 3, shape)
    cut(torch.randn(2, *shape.chw)).square().sum().backward()
    assert count(cut) < count(build_model(name, 3, shape))
    assert [name for name, each in cut.named_parameters() if each.grad is None] == []


def test_too_deep_a_cut_is_refused_with_the_most_that_is_possible():
    with pytest.raises(FeatherbenchError, match=r"cannot be cut by 9\. Give at most"):
        build_model("mobilenetv3_small_100 cut by 9", 3, SHAPE)
