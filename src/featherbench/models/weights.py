"""Putting pretrained weights into a network. Every weight but the head's must be found."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from featherbench.core.errors import FeatherbenchError, some
from featherbench.core.shape import InputShape
from featherbench.models.build import architecture_of, build_model, build_timm, timm_name
from featherbench.models.catalogue import Architecture
from featherbench.models.records import Normalization

# Training-only classifiers in torchvision's GoogLeNet checkpoint.
_AUXILIARY = ("aux1.", "aux2.")


def own_checkpoint(architecture: Architecture) -> tuple[str | None, Normalization]:
    """The URL or hub id of a model's ImageNet weights, if it has any, and their normalization."""
    if architecture.library == "torchvision":
        import torchvision

        weights = torchvision.models.get_model_weights(architecture.name)[architecture.tag]
        if architecture.name == "googlenet":
            # torchvision does this inside the network, and only when it loads the weights itself.
            return weights.url, Normalization(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
        preset = weights.transforms()
        return weights.url, Normalization(mean=preset.mean, std=preset.std)
    if architecture.library == "timm":
        import timm

        if config := timm.get_pretrained_cfg(timm_name(architecture)):
            stated = config.to_dict()
            return config.hf_hub_id or stated.get("url") or None, Normalization(**stated)
    return None, Normalization()


def build_pretrained(
    name: str, num_classes: int, shape: InputShape, source: str, path: Path
) -> nn.Module:
    """Build a model with a new head, and all else from the file that ``source`` led to."""
    architecture = architecture_of(name)
    if architecture.library == "timm" and source == own_checkpoint(architecture)[0]:
        # timm converts some of its checkpoints as it loads them.
        overlay = {"file": str(path)}
        return build_timm(
            architecture, num_classes, shape, pretrained=True, pretrained_cfg_overlay=overlay
        )
    model = build_model(name, num_classes, shape)
    wider = build_model(name, num_classes + 1, shape).state_dict()
    own = model.state_dict()
    head = {key for key in own if own[key].shape != wider[key].shape}
    given = {
        key: tensor
        for key, tensor in read_weights(path).items()
        if key not in head and (key in own or not key.startswith(_AUXILIARY))
    }
    needed = [key for key in own if key not in head and not key.endswith("num_batches_tracked")]
    faults = {
        "lacks": [key for key in needed if key not in given],
        "has extra keys": [key for key in given if key not in own],
        "has another shape for": [k for k in given if k in own and given[k].shape != own[k].shape],
    }
    if found := [f"it {fault} {some(keys, 3)}" for fault, keys in faults.items() if keys]:
        raise FeatherbenchError(
            f'{source} does not fit "{name}": {"; ".join(found)}. '
            "Give weights that were saved from this architecture."
        )
    model.load_state_dict(own | given)
    return model


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read a state dict, bare or inside a training checkpoint, without running any code."""
    content: Any
    try:
        if path.suffix.lower() == ".safetensors":
            content = load_file(path)
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Unpickling arbitrary bytes can raise nearly anything.
        raise FeatherbenchError(
            f"{path} cannot be read as weights ({type(error).__name__}). It is damaged, or holds "
            "more than tensors. Save model.state_dict() with torch.save or safetensors."
        ) from None
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(content, dict) and isinstance(content.get(wrapper), dict):
            content = content[wrapper]
    if not isinstance(content, dict) or not all(isinstance(v, Tensor) for v in content.values()):
        raise FeatherbenchError(f"{path} holds no state dict. Save model.state_dict() in it.")
    for prefix in ("_orig_mod.", "module."):
        if all(key.startswith(prefix) for key in content):
            content = {key.removeprefix(prefix): tensor for key, tensor in content.items()}
    return content
