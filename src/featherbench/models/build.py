"""Networks by name, with random weights and a head for the given classes."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from featherbench.core.errors import FeatherbenchError, suggest
from featherbench.core.shape import InputShape
from featherbench.models.catalogue import CATALOGUE, Architecture
from featherbench.models.user import build_user_model, is_user_model


def architecture_of(name: str) -> Architecture:
    """Look a name up among the nine, then in timm, then in torchvision."""
    if name in CATALOGUE:
        return CATALOGUE[name].architecture
    if is_user_model(name):
        return Architecture("user", name)

    import timm
    import torchvision

    base, _, tag = name.partition(".")
    if timm.is_model(base):
        tagged = timm.list_pretrained(f"{base}.*")
        if tag and name not in tagged:
            raise FeatherbenchError(f'no checkpoint "{name}" in timm.{suggest(name, tagged)}')
        return Architecture("timm", base, tag or None)
    in_torchvision = torchvision.models.list_models(torchvision.models)
    if name in in_torchvision:
        return Architecture("torchvision", name, "DEFAULT")
    hint = suggest(name, [*timm.list_models(), *in_torchvision, *CATALOGUE])
    raise FeatherbenchError(f'no model "{name}".{hint}')


def build_model(name: str, num_classes: int, shape: InputShape) -> nn.Module:
    """Build a model in train mode. Seed torch first for weights that repeat."""
    architecture = architecture_of(name)
    if architecture.library == "user":
        return build_user_model(name, num_classes)
    if architecture.library == "timm":
        return build_timm(architecture, num_classes, shape)
    return _build_torchvision(architecture.name, num_classes, shape)


def timm_name(architecture: Architecture) -> str:
    return ".".join(filter(None, (architecture.name, architecture.tag)))


def build_timm(
    architecture: Architecture, num_classes: int, shape: InputShape, **options: Any
) -> nn.Module:
    import timm

    name = timm_name(architecture)
    config = timm.get_pretrained_cfg(name)
    if config is not None and config.fixed_input_size and config.input_size != shape.chw:
        options["img_size"] = shape.size
    # The head is sized here because reset_classifier would drop RepViT's second one.
    return timm.create_model(name, num_classes=num_classes, **options)


def _build_torchvision(name: str, num_classes: int, shape: InputShape) -> nn.Module:
    import torchvision

    options: dict[str, Any] = {"num_classes": num_classes}
    if name in ("googlenet", "inception_v3"):
        options |= {"aux_logits": False, "init_weights": True}
    elif name.startswith("vit_"):
        options["image_size"] = shape.height
    return torchvision.models.get_model(name, **options)


def lift_squeezenet_head(model: nn.Module, bias: float) -> None:
    """A ReLU follows this head, and a class whose output falls below zero never learns again.

    The same bias for every class keeps them clear of that, and changes no probability.
    """
    if type(model).__module__ == "torchvision.models.squeezenet":
        model.get_parameter("classifier.1.bias").data += bias


def load_trained(name: str, num_classes: int, shape: InputShape, checkpoint: Path) -> nn.Module:
    """A finished run's model, on the CPU and in eval mode."""
    model = build_model(name, num_classes, shape)
    try:
        model.load_state_dict(load_file(checkpoint))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise FeatherbenchError(
            f"{checkpoint} cannot be loaded into {name}: {str(error).splitlines()[0]} "
            "Run `dvc repro` or `dvc pull` to bring it up to date."
        ) from None
    return model.eval()


def check_forward(model: nn.Module, name: str, num_classes: int, shape: InputShape) -> None:
    """Refuse a model that cannot turn images of this size into one logit for each class."""
    try:
        with torch.no_grad():
            logits = model.eval()(torch.zeros(2, *shape.chw))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise FeatherbenchError(
            f'"{name}" cannot take {shape.pixels} px images: {str(error).partition(chr(10))[0]} '
            "Change the image size, or leave this model out."
        ) from None
    found = tuple(logits.shape) if isinstance(logits, torch.Tensor) else type(logits).__name__
    if found != (2, num_classes):
        raise FeatherbenchError(
            f'"{name}" must return a tensor of [images, classes] logits. '
            f"For 2 images and {num_classes} classes it returned {found}."
        )
