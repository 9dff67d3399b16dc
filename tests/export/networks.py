"""Tiny models for `module:function` names, most of them with a fault that export must catch."""

import torch
from torch import nn


class Small(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        # Named as timm names the method that merges branches.
        self.fuse = nn.Sequential(nn.Conv2d(3, 32, 3, 2), nn.BatchNorm2d(32), nn.ReLU())
        self.body = nn.Sequential(nn.Conv2d(32, 64, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
        self.head = nn.Linear(64, num_classes)

    def forward(self, images):
        return self.head(self.body(self.fuse(images)).flatten(1))


class Drifting(Small):
    """Exports with every logit raised a little, so that its answers still agree."""

    def forward(self, images):
        return super().forward(images) + (0.01 if torch.onnx.is_in_onnx_export() else 0)


class WrongAlone(Small):
    """Takes a branch, on one image alone, that a trace of two does not record."""

    def forward(self, images):
        return super().forward(images) * (2 if len(images) == 1 else 1)


class NotFinite(Small):
    def forward(self, images):
        return super().forward(images) * (torch.nan if torch.onnx.is_in_onnx_export() else 1)


class Random(Small):
    def forward(self, images):
        logits = super().forward(images)
        return logits + 0.004 * torch.rand_like(logits)


class Huge(Small):
    def forward(self, images):
        return super().forward(images) * (1 if self.training else 1e5)


class Unsupported(Small):
    def forward(self, images):
        return torch.lgamma(super().forward(images).exp() + 2)


class Constant(Small):
    def forward(self, images):
        return super().forward(images) * 1e-9


class Fragile(Small):
    """Keeps its signal in a sliver of a wide range, which 8 bits cannot resolve."""

    def forward(self, images):
        return super().forward(images + 1000 - 1000)


class Flat(nn.Sequential):
    def __init__(self, num_classes):
        super().__init__(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, num_classes))


class Biased(Small):
    """Once trained, it overlooks its first class."""

    def forward(self, images):
        logits = super().forward(images)
        return logits if self.training else logits - 20 * torch.eye(logits.shape[1])[0]
