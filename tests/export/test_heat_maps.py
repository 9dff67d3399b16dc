import numpy as np
import pytest
import timm
import torch
from torch import nn

from featherbench.core.study import RunKey
from featherbench.export.heat_maps import looked_at
from featherbench.export.stage import study_runtime
from featherbench.inference.records import load_heat_maps
from featherbench.runs.records import RUN_FILE, load_predictions, load_run
from tests.export.studies import network, write_study


class Patches(nn.Module):
    """Sees red as class 0 and green as class 1, through a map of the given axes."""

    def __init__(self, axes):
        super().__init__()
        self.axes, self.cut, self.mix = axes, nn.Conv2d(3, 8, 4, 4, bias=False), nn.Linear(8, 8)
        self.cut.weight.data = torch.eye(8, 3)[..., None, None].repeat(1, 1, 4, 4)
        self.mix.weight.data, self.mix.bias.data = torch.eye(8), torch.zeros(8)

    def forward(self, images):
        cells = self.cut(images).relu_().permute(0, 2, 3, 1)
        if self.axes == "tokens":
            cells = torch.cat([cells[:, :1, 0] * 0, cells.flatten(1, 2)], 1)
        return (cells if self.axes == "first" else self.mix(cells)).flatten(1, -2).mean(1)[:, :2]


@pytest.mark.parametrize("axes", ["first", "last", "tokens"])
def test_the_heat_is_where_the_evidence_for_the_class_is(axes):
    images = torch.zeros(2, 3, 16, 24)
    images[:, 0, 4:8, 20:] = images[:, 1, 12:, 4:8] = 1
    maps = looked_at(Patches(axes), images, torch.tensor([0, 1]))
    assert [np.argwhere(each == 255).tolist() for each in maps] == [[[1, 5]], [[3, 1]]]
    assert maps[0].shape == (4, 6)


def test_a_transformer_with_a_class_token_gets_a_map_and_a_linear_model_none():
    images, classes = torch.randn(1, 3, 64, 64), torch.tensor([0])
    (found,) = looked_at(timm.create_model("test_vit", img_size=64).eval(), images, classes)
    assert (found.shape, found.min(), found.max()) == ((4, 4), 0, 255)
    assert looked_at(nn.Sequential(nn.Flatten(), nn.Linear(3 * 64**2, 2)), images, classes) == []


def test_only_the_seed_that_would_ship_gets_maps(tmp_path):
    layout = write_study(tmp_path, (network("Constant"),), seeds=(0, 1))
    keys = [RunKey(network("Constant"), "hues", "scratch", seed) for seed in (0, 1)]
    for key, top1 in zip(keys, (10, 20), strict=True):
        run = load_run(layout.run(key))
        scores = run.val.model_copy(update={"top1": top1})
        run.model_copy(update={"val": scores}).save(layout.run(key) / RUN_FILE)
    study_runtime(layout, "torch")
    assert [bool(load_heat_maps(layout, "torch", key)) for key in keys] == [False, True]


def test_the_eager_stage_keeps_maps_of_the_most_confident_mistakes(tmp_path):
    key = RunKey(network("Constant"), "hues", "scratch", 0)
    layout = write_study(tmp_path, (key.model,))
    assert load_heat_maps(layout, "torch", key) == {}
    study_runtime(layout, "torch")
    test = load_predictions(layout.run(key), "test", load_run(layout.run(key)).classes)
    wrong = {test.ids[at]: test.classes[test.predicted[at]] for at in np.flatnonzero(~test.correct)}
    maps = load_heat_maps(layout, "torch", key)
    assert len(maps) == min(24, len(wrong)) > 0
    assert all(wrong[name] == each.prediction for name, each in maps.items())
    assert {(each.values.shape, each.values.max()) for each in maps.values()} == {((5, 5), 255)}
