"""The nine models of the study. Any other name is looked up in timm, then torchvision."""

from dataclasses import dataclass
from typing import Any, Literal

from featherbench.models.records import Normalization

Library = Literal["torchvision", "timm", "user"]


@dataclass(frozen=True)
class Repository:
    """What a repository on the Hugging Face hub says of its model. timm takes the ``arguments``."""

    hub_id: str
    arguments: dict[str, Any]
    normalization: Normalization


@dataclass(frozen=True)
class Architecture:
    """How to build a model. ``tag`` names its own ImageNet checkpoint within the library."""

    library: Library
    name: str
    tag: str | None = None
    repository: Repository | None = None


@dataclass(frozen=True)
class Entry:
    title: str
    year: int
    architecture: Architecture


def _torchvision(name: str, version: int = 1) -> Architecture:
    return Architecture("torchvision", name, f"IMAGENET1K_V{version}")


CATALOGUE = {
    "squeezenet": Entry("SqueezeNet 1.1", 2016, _torchvision("squeezenet1_1")),
    "resnet18": Entry("ResNet18", 2016, _torchvision("resnet18")),
    "mobilenetv2": Entry("MobileNetV2", 2018, _torchvision("mobilenet_v2", version=2)),
    "shufflenetv2": Entry("ShuffleNetV2 x1.0", 2018, _torchvision("shufflenet_v2_x1_0")),
    "mobilenetv3_small": Entry("MobileNetV3-Small", 2019, _torchvision("mobilenet_v3_small")),
    "efficientnet_b0": Entry("EfficientNet-B0", 2019, _torchvision("efficientnet_b0")),
    "efficientnetv2_s": Entry("EfficientNetV2-S", 2021, _torchvision("efficientnet_v2_s")),
    "repvit_m1": Entry("RepViT-M1.0", 2024, Architecture("timm", "repvit_m1_0", "dist_450e_in1k")),
    "mobilenetv4": Entry(
        "MobileNetV4-Conv-S",
        2024,
        Architecture("timm", "mobilenetv4_conv_small", "e2400_r224_in1k"),
    ),
}
