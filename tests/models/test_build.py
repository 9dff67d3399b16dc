from contextlib import nullcontext

import pytest

from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.models.build import architecture_of, build_model, check_forward
from featherbench.models.inputs import describe_model, describe_pretrained


@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("lcnet_050", "timm"),
        ("convnext_atto.d2_in1k", "timm"),
        ("mobileone_s0", "timm"),
        ("fasternet_t0", "timm"),
        ("fastvit_t8", "timm"),
        ("starnet_s1", "timm"),
        ("test_vit", "timm"),
        ("shufflenet_v2_x0_5", "torchvision"),
        ("googlenet", "torchvision"),
    ],
)
def test_any_timm_or_torchvision_classifier_builds_by_name_and_gives_logits(name, library):
    import torch

    model = build_model(name, 3, InputShape.of(64))
    assert architecture_of(name).library == library
    assert model(torch.rand(2, 3, 64, 64)).shape == (2, 3)
    check_forward(model, name, 3, InputShape.of(64))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("mobilenet4", "mobilenetv4"),
        ("ResNet18", "resnet18"),
        ("lcnet_050.ra", "lcnet_050.ra2_in1k"),
    ],
)
def test_a_mistyped_name_gets_the_nearest_one(typed, meant):
    with pytest.raises(FeatherbenchError, match=f'Did you mean "{meant}"'):
        architecture_of(typed)


def test_a_model_that_cannot_take_the_image_size_is_refused(tmp_path):
    with pytest.raises(FeatherbenchError, match='"squeezenet" cannot take 8 px'):
        describe_model("squeezenet", InputShape.of(8), Layout(tmp_path))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def biuld(num_classes): ...", 'no function "build". Did you mean "biuld"'),
        ("def build(): ...", "failed with TypeError"),
        ("def build(num_classes): return 1", "must return a torch.nn.Module"),
        ("import torch\ndef build(num_classes): return torch.nn.Flatten()", "logits"),
        ("def build(:", "failed with SyntaxError"),
        (None, "no module"),
    ],
)
def test_a_faulty_user_model_gets_a_clear_error(tmp_path, monkeypatch, code, message):
    monkeypatch.chdir(tmp_path)
    if code:
        (tmp_path / f"{tmp_path.name}.py").write_text(code)
    with pytest.raises(FeatherbenchError, match=message):
        describe_model(f"{tmp_path.name}:build", InputShape.of(32), Layout(tmp_path))


def test_a_model_with_no_checkpoint_never_starts_the_pretrained_schedule_at_random(tmp_path):
    with pytest.raises(FeatherbenchError, match="has no pretrained checkpoint"):
        describe_pretrained("mobilenetv2_035", InputShape.of(32), Layout(tmp_path), None, True)


def test_a_model_that_cannot_be_built_at_a_size_is_refused_with_the_cause(tmp_path):
    with pytest.raises(FeatherbenchError, match=r"built for 100 px.*indivisible.*own is 224 px"):
        describe_model("vit_b_32", InputShape.of(100), Layout(tmp_path))


NET = """
from torch import nn
class Net(nn.Linear):
    def __init__(self, num_classes):
        super().__init__(3, num_classes)
    def forward(self, images):
        out = super().forward(images.mean((2, 3)))
        return {} if self.training else out
"""


@pytest.mark.parametrize(
    ("in_training", "message"),
    [
        ("(out, out)", None),
        ("[out, None]", None),
        ("dict(out=out)", "returned dict in train mode"),
        ("out.missing", "cannot be trained.*AttributeError"),
        ("out.sigmoid().add_(1)", "cannot be trained.*inplace"),
        ("out.detach()", "no trainable parameter"),
    ],
)
def test_a_model_is_tried_in_train_mode_too(tmp_path, monkeypatch, in_training, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / f"{tmp_path.name}.py").write_text(NET.format(in_training))
    with pytest.raises(FeatherbenchError, match=message) if message else nullcontext():
        describe_model(f"{tmp_path.name}:Net", InputShape.of(32), Layout(tmp_path))
