"""The default teacher, built in timm from weights in the format of transformers."""

from pathlib import Path
from typing import cast

import timm
import torch
from timm.layers import resample_abs_pos_embed
from timm.models import VisionTransformer

from featherbench.models.state_dicts import Tensors, read_file

# Parts of a tensor's name in transformers, and what timm calls them.
_RENAMED = {
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.cls_token": "cls_token",
    "encoder.layer": "blocks",
    "attention.attention": "attn",
    "attention.output.dense": "attn.proj",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


def load_dinov2(file: Path, side: int) -> VisionTransformer:
    """Load DINOv2-S for squares of ``side`` pixels."""
    model = timm.create_model("vit_small_patch14_dinov2", img_size=side, weight_init="skip")
    assert isinstance(model, VisionTransformer)
    saved = cast(Tensors, read_file(file)[0])
    tensors = {_in_timm(name): tensor for name, tensor in saved.items()}
    tensors.pop("embeddings.mask_token", None)  # Only pretraining hides patches.
    for name in [name for name in tensors if ".query." in name]:
        parts = [tensors.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        tensors[name.replace("query", "qkv")] = torch.cat(parts)
    # transformers does not antialias, and timm's default would give other features.
    tensors["pos_embed"] = resample_abs_pos_embed(
        tensors["pos_embed"], list(model.patch_embed.grid_size), antialias=False
    )
    model.load_state_dict(tensors)
    return model


def _in_timm(name: str) -> str:
    for theirs, timms in _RENAMED.items():
        name = name.replace(theirs, timms)
    return name
