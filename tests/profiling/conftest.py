import pytest

NETS = """
import os

import torch
from torch import nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode as is_counted


class Logged(nn.Linear):
    def forward(self, images):
        if torch.is_inference_mode_enabled() and not is_counted():
            with open("passes.log", "a") as log:
                print(os.getpid(), torch.get_num_threads(), self.training, file=log)
        return super().forward(images.mean((2, 3)))


class Uncountable(Logged):
    def forward(self, images):
        assert not is_counted(), "no counting here"
        return super().forward(images)


def tiny(num_classes):
    print("a model that talks")
    return Logged(3, num_classes)


def uncountable(num_classes):
    return Uncountable(3, num_classes)


def fixed_size(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 64 * 64, num_classes))


def dies(num_classes):
    os._exit(9)
"""


@pytest.fixture
def nets(tmp_path, monkeypatch):
    """Work in a folder whose nets.py holds small models, which log their passes to passes.log."""
    (tmp_path / "nets.py").write_text(NETS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    return tmp_path
