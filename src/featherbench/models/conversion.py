"""The libraries' own conversions of a checkpoint: from older key names, and to another size."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from unittest.mock import patch

import torch
from torch import nn

from featherbench.core.shape import InputShape
from featherbench.models.build import architecture_of, build_model, build_timm, own_shape
from featherbench.models.catalogue import Architecture
from featherbench.models.state_dicts import Tensors

Convert = Callable[[Tensors], Tensors]

_COMMON_SIDES = (224, 256, 384, 32, 64, 96, 112, 128, 160, 192, 240, 288, 320, 336, 448, 512, 518)


def timm_with_converter(
    architecture: Architecture, num_classes: int, shape: InputShape
) -> tuple[nn.Module, Convert]:
    """A model as timm builds it to load a checkpoint, and what timm would pass that through."""
    # A family hands its converter to timm's loader and to nothing else, so it is caught there.
    with patch("timm.models._builder.load_pretrained") as loader:
        model = build_timm(architecture, num_classes, shape, pretrained=True)
    convert = loader.call_args.kwargs.get("filter_fn") if loader.called else None
    return model, lambda tensors: convert(dict(tensors), model) if convert else tensors


def converter(architecture: Architecture, num_classes: int, shape: InputShape) -> Convert | None:
    if architecture.library == "timm":
        return timm_with_converter(architecture, num_classes, shape)[1]
    if architecture.library == "torchvision" and architecture.name.startswith("vit_"):
        return lambda tensors: _convert_torchvision_vit(tensors, shape)
    return None


def _convert_torchvision_vit(tensors: Tensors, shape: InputShape) -> Tensors:
    from torchvision.models.vision_transformer import interpolate_embeddings

    # The published checkpoints have these older names.
    renamed = OrderedDict(
        (key.replace(".mlp.linear_1.", ".mlp.0.").replace(".mlp.linear_2.", ".mlp.3."), tensor)
        for key, tensor in tensors.items()
    )
    return dict(
        interpolate_embeddings(shape.height, tensors["conv_proj.weight"].shape[-1], renamed)
    )


def shape_that_fits(name: str, tensors: Tensors) -> InputShape | None:
    """An input at which a model has tensors of these shapes. A file does not state its own."""
    usual = own_shape(architecture_of(name))
    for shape in dict.fromkeys([usual, *map(InputShape.of, _COMMON_SIDES)] if usual else []):
        # Only shapes are wanted, but not every model can be built without values.
        device = "cpu" if shape == usual else "meta"
        with suppress(Exception), torch.device(device):
            own = build_model(name, 1, shape).state_dict()
            if all(own[key].shape == tensor.shape for key, tensor in tensors.items()):
                return shape
    return None
