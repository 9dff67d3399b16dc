"""What is chosen for devices that are not here, with torch's answers about them supplied."""

import copy
import os
import subprocess
import sys

import pytest
import torch

from featherbench.core.config import Compute
from featherbench.core.errors import FeatherbenchError
from featherbench.core.system import DRIVER_ORDER
from featherbench.models import devices
from featherbench.training import backend
from featherbench.training.cpu import subsample_first

ODD_NETS = """
from torch import nn


class Viewing(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 8, stride=8), nn.BatchNorm2d(4))
        self.head = nn.Linear(64, num_classes)

    def forward(self, images):
        return self.head(self.body(images).view(len(images), -1))


class Auxiliary(Viewing):
    def forward(self, images):
        logits = self.head(self.body(images).flatten(1))
        return (logits, -logits) if self.training else logits
"""


@pytest.fixture
def _no_gpu_for_torch(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(devices, "has_apple_gpu", lambda: False)


@pytest.mark.usefixtures("_no_gpu_for_torch")
@pytest.mark.parametrize(("build", "cause"), [(None, "without CUDA"), ("13.0", "the driver")])
def test_auto_says_when_there_is_a_gpu_that_torch_cannot_use(monkeypatch, capsys, build, cause):
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(devices, "nvidia_gpu", lambda: None)
    assert (devices.choose_device("auto").type, capsys.readouterr().err) == ("cpu", "")
    monkeypatch.setattr(devices, "nvidia_gpu", lambda: "NVIDIA L4")
    assert (devices.choose_device("cpu").type, capsys.readouterr().err) == ("cpu", "")
    assert devices.choose_device("auto").type == "cpu"
    assert "NVIDIA L4" in capsys.readouterr().err
    with pytest.raises(FeatherbenchError, match=f"NVIDIA L4.*{cause}"):
        devices.choose_device("cuda")


def test_bf16_that_a_gpu_would_only_emulate_is_not_used(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation
    )
    assert backend.choose_backend(Compute(precision="bf16")).precision == "fp16"
    assert "no fast bf16" in capsys.readouterr().err


def test_fp32_means_no_tf32_and_the_setting_is_left_as_it_was(bench):
    def precisions():
        return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision

    trainer, seen, usual = bench().trainer(), [], precisions()
    trainer.model.register_forward_pre_hook(lambda *_: seen.append(precisions()))
    trainer.logits(trainer.rows[:2])
    next(trainer.steps(1))
    assert (seen, precisions()) == ([("ieee", "ieee")] * 2, usual)


def test_training_numbers_gpus_as_profiling_does():
    script = (
        "import os, sys; sys.modules['torch'] = None; import featherbench.training.stage as s;"
        "s.import_loop(); print(os.environ['CUDA_DEVICE_ORDER'])"
    )
    other = os.environ | {"CUDA_DEVICE_ORDER": "FASTEST_FIRST"}
    order = subprocess.check_output([sys.executable, "-c", script], env=other, text=True)
    assert order.strip() == DRIVER_ORDER["CUDA_DEVICE_ORDER"]


@pytest.mark.parametrize(("name", "channels_last"), [("Viewing", False), ("Auxiliary", True)])
def test_a_model_that_views_its_maps_or_adds_logits_trains(
    bench, tmp_path, monkeypatch, name, channels_last
):
    (tmp_path / "awkward_nets.py").write_text(ODD_NETS)
    monkeypatch.syspath_prepend(tmp_path)
    run = bench({"study.scratch": [f"awkward_nets:{name}"]}).train()
    assert run.test.top1 > 80
    assert ("channels_last" in run.environment.fast_paths) == channels_last


def test_a_narrow_strided_convolution_has_the_same_gradient_in_channels_last():
    torch.manual_seed(0)
    plain, images = torch.nn.Conv2d(3, 48, 1, stride=2), torch.randn(2, 3, 63, 64)
    guarded = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    subsample_first(guarded)
    plain(images).square().mean().backward()
    guarded(images.contiguous(memory_format=torch.channels_last)).square().mean().backward()
    torch.testing.assert_close(guarded.weight.grad, plain.weight.grad)
