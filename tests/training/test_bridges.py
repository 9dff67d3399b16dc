import numpy as np
import pytest
import timm
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import paired_cosine_distances
from torchvision import models
from torchvision.models.feature_extraction import create_feature_extractor

from featherbench.training.distillation import FeatureProjector, earlier_stages


def images(count, size=64):
    return torch.randn(count, 3, size, size, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", ["resnet18", "convnext_atto", "fasternet_t0"])
def test_the_stages_are_those_that_timm_lists_at_strides_16_and_8(name):
    listed = timm.create_model(name).feature_info
    wanted = [(each["num_chs"], 64 // each["reduction"]) for each in listed[-3:-1]][::-1]
    stages = earlier_stages(timm.create_model(name).eval(), images(2))
    assert [(stage.channels, stage.height) for stage in stages] == wanted


def test_a_frozen_stage_and_a_network_of_one_size_get_no_bridge():
    model = models.resnet18().eval()
    model.layer2.requires_grad_(False)
    assert [stage.layer for stage in earlier_stages(model, images(2))] == ["layer3"]
    plain = timm.create_model("vit_tiny_patch16_224", img_size=64, depth=2).eval()
    assert earlier_stages(plain, images(2)) == []


def test_bridges_start_as_ridge_regressions_and_their_loss_is_the_cosine_distance():
    torch.manual_seed(0)
    model, inputs, wanted = models.resnet18().eval(), images(10), torch.randn(10, 6)
    wanted -= wanted.mean(0)
    with torch.no_grad():
        maps = create_feature_extractor(model, ["layer2", "layer3", "layer4"])(inputs)
    expected = 0
    for name, weight in {"layer4": 3, "layer3": 1.5, "layer2": 1.5}.items():
        given = maps[name].mean((2, 3)).double().numpy()
        fitted = Ridge(np.var(given, axis=0).sum()).fit(given, wanted).predict(given)
        expected += weight * paired_cosine_distances(fitted, wanted).mean()

    bridges = FeatureProjector(model, model.fc, inputs[:2], 6)
    bridges.fit(lambda part: model(inputs[part]), wanted, batch_size=4)
    model(inputs)
    assert bridges.loss(wanted).item() == pytest.approx(expected, rel=1e-3)


def test_an_earlier_stage_learns_from_its_own_bridge():
    model = models.resnet18().eval()
    bridges = FeatureProjector(model, model.fc, images(2), 6)
    torch.nn.init.zeros_(bridges.layers[0].weight)
    model(images(4))
    bridges.loss(torch.ones(4, 6)).backward()
    learns = {
        name: each.grad is not None and bool(each.grad.any())
        for name, each in model.named_parameters()
    }
    assert learns["layer3.1.conv2.weight"]
    assert not learns["layer4.0.conv1.weight"]
