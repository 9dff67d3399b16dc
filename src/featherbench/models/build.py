"""Building a network by name, with a head for the given classes, and checking that it trains."""

from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from featherbench.core.errors import FeatherbenchError, cause_of, refusing, some, suggest
from featherbench.core.shape import InputShape
from featherbench.core.study import HUB_PREFIXES, split_cut
from featherbench.models.catalogue import CATALOGUE, Architecture
from featherbench.models.checkpoints import hub_architecture
from featherbench.models.sources import hub_id_in
from featherbench.models.user import build_user_model, is_user_model, module_sha256

if TYPE_CHECKING:
    from featherbench.models.cut import Cut

_USUAL_SHAPE = InputShape.of(224)


def architecture_of(name: str) -> Architecture:
    """Look a name up among the nine, then in timm, then in torchvision, unless it says where."""
    name = split_cut(name)[0]
    if name in CATALOGUE:
        return CATALOGUE[name].architecture
    if is_user_model(name):
        return Architecture("user", name)
    if name.startswith(HUB_PREFIXES):
        return hub_architecture(hub_id_in(name))

    import timm
    import torchvision

    if name.startswith("torchvision/"):
        return _in_torchvision(name)
    prefix = "timm/" if name.startswith("timm/") else ""
    base, _, tag = name.removeprefix(prefix).partition(".")
    if timm.is_model(base):
        tagged = [prefix + each for each in timm.list_pretrained(f"{base}.*")]
        if tag and name not in tagged:
            raise FeatherbenchError(f'no checkpoint "{name}" in timm.{suggest(name, tagged)}')
        return Architecture("timm", base, tag or None)
    if "/" in name:
        hint = suggest(name, [prefix + each for each in timm.list_models()]) if prefix else ""
        raise FeatherbenchError(
            f'no model "{name}".{hint} For a repository on the hub, write hf-hub:{name}.'
        )
    in_torchvision = torchvision.models.list_models(torchvision.models)
    if name in in_torchvision:
        return Architecture("torchvision", name, "DEFAULT")
    hint = suggest(name, [*timm.list_models(), *in_torchvision, *CATALOGUE])
    raise FeatherbenchError(f'no model "{name}".{hint}')


def _in_torchvision(name: str) -> Architecture:
    from torchvision import models

    base, _, tag = name.removeprefix("torchvision/").partition(".")
    listed = models.list_models(models)
    tags = list(models.get_model_weights(base).__members__) if base in listed else []
    if (tag or "DEFAULT") not in tags:
        known = [f"{base}.{each}" for each in tags] or listed
        hint = suggest(name, (f"torchvision/{each}" for each in known))
        raise FeatherbenchError(f'no model "{name}".{hint}')
    return Architecture("torchvision", base, tag or "DEFAULT")


def build_model(name: str, num_classes: int, shape: InputShape) -> nn.Module:
    """Build a model in train mode. Seed torch first for weights that repeat."""
    whole, stages = split_cut(name)
    if stages:
        return cut_back(build_model(whole, num_classes, shape), name, num_classes)
    architecture = architecture_of(name)
    if architecture.library == "user":
        return build_user_model(name, num_classes)
    if architecture.library == "timm":
        return build_timm(architecture, num_classes, shape)
    problem = f'"{name}" cannot be built for {shape.pixels} px images'
    with refusing(problem, lambda: _size_advice(name)):
        return _build_torchvision(architecture.name, num_classes, shape)


def cut_back(whole: nn.Module, name: str, num_classes: int) -> nn.Module:
    """Make the cut network of this name from the whole one, which is used up."""
    from featherbench.models.cut import CutNetwork

    model, stages = split_cut(name)
    cuts = _cuts_of(model, module_sha256(model))
    if stages > len(cuts):
        most = f"Give at most {len(cuts)}" if cuts else "No stages were found in it. Use it whole"
        raise FeatherbenchError(f'"{model}" cannot be cut by {stages}. {most}.')
    return CutNetwork(whole, cuts[stages - 1], num_classes)


@cache
def _cuts_of(model: str, _unchanged_while: str | None) -> list["Cut"]:
    """Find them at one size, so that a cut is at the same layer whatever the input."""
    from featherbench.models.cut import find_cuts

    shape = own_shape(architecture_of(model)) or _USUAL_SHAPE
    with torch.random.fork_rng([]), refusing(f'"{model}" cannot be cut', "Use it whole."):
        return find_cuts(build_model(model, 2, shape), torch.zeros(1, *shape.chw))


def own_shape(architecture: Architecture) -> InputShape | None:
    """Return the input that a library's model was designed for."""
    if architecture.library == "torchvision":
        import torchvision

        weights = torchvision.models.get_model_weights(architecture.name)[architecture.tag]
        return InputShape.of(weights.transforms().crop_size[0])
    if architecture.library == "timm":
        import timm

        if config := timm.get_pretrained_cfg(timm_name(architecture)):
            return InputShape(*config.input_size[1:])
    return None


def _size_advice(name: str) -> str:
    shape = None
    with suppress(FeatherbenchError):
        shape = own_shape(architecture_of(name))
    own = f" (its own is {shape.pixels} px)" if shape else ""
    return f"Change the image size{own}, or leave this model out."


def timm_name(architecture: Architecture) -> str:
    return ".".join(filter(None, (architecture.name, architecture.tag)))


def build_timm(
    architecture: Architecture, num_classes: int, shape: InputShape, **options: Any
) -> nn.Module:
    import timm

    name = timm_name(architecture)
    config = timm.get_pretrained_cfg(name)
    if architecture.repository:
        options |= architecture.repository.arguments
    resized = config is not None and config.fixed_input_size and config.input_size != shape.chw
    if resized or "img_size" in options:
        options["img_size"] = shape.size
    problem = f'"{name}" cannot be built for {shape.pixels} px images'
    with refusing(problem, lambda: _size_advice(f"timm/{name}")):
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
    """Raise the bias of SqueezeNet's head. Any other model is left alone.

    A ReLU follows this head, and a class whose output falls below zero never learns again.
    The same bias for every class keeps them clear of that, and changes no probability.
    """
    if type(model).__module__ == "torchvision.models.squeezenet":
        model.get_parameter("classifier.1.bias").data += bias


def load_weights(model: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Load a whole state dict that has lost its metadata, as any copy or safetensors file has."""
    state: Any = OrderedDict(tensors)
    # Modules read their version here. Without one MNASNet fails, and others assume an old layout.
    state._metadata = getattr(model.state_dict(), "_metadata", None)
    model.load_state_dict(state)


def load_trained(name: str, num_classes: int, shape: InputShape, checkpoint: Path) -> nn.Module:
    """Load a finished run's model, on the CPU and in eval mode."""
    model = build_model(name, num_classes, shape)
    try:
        load_weights(model, load_file(checkpoint))
    except Exception as error:
        raise FeatherbenchError(
            f"{checkpoint} cannot be loaded into {name}: {cause_of(error)}. "
            "Run `dvc repro` or `dvc pull` to bring it up to date."
        ) from None
    return model.eval()


def check_forward(model: nn.Module, name: str, num_classes: int, shape: InputShape) -> None:
    """Refuse a model that cannot turn images of this size into one logit for each class."""
    problem = f'"{name}" cannot take {shape.pixels} px images'
    with refusing(problem, lambda: _size_advice(name)), torch.no_grad():
        logits = model.eval()(torch.zeros(2, *shape.chw))
    _check_logits(logits, name, num_classes)


def _check_logits(logits: object, name: str, num_classes: int, when: str = "") -> None:
    found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
    if found != (2, num_classes):
        raise FeatherbenchError(
            f'"{name}" must return a tensor of [images, classes] logits. '
            f"For 2 images and {num_classes} classes it returned {found}{when}."
        )


def check_training(model: nn.Module, name: str, num_classes: int, shape: InputShape) -> None:
    """Evaluate two images, then find their gradients in train mode. This changes the model."""
    check_forward(model, name, num_classes, shape)
    images = torch.randn(2, *shape.chw, generator=torch.Generator().manual_seed(0))
    problem = f'"{name}" cannot be trained on {shape.pixels} px images'
    with refusing(problem, "Change the model or the image size, or leave this model out."):
        output = model.train()(images)
        logits = output[0] if isinstance(output, tuple | list) and output else output
        _check_logits(logits, name, num_classes, " in train mode")
        if not logits.requires_grad:
            raise FeatherbenchError(
                f"{problem}: its logits depend on no trainable parameter. Unfreeze its head."
            )
        cross_entropy(logits.float(), torch.zeros(2, dtype=torch.long)).backward()
        state = model.state_dict()
    if others := [key for key, value in state.items() if not isinstance(value, Tensor)]:
        raise FeatherbenchError(
            f'"{name}" has {some(others, 3)} in its state dict, and a checkpoint holds only '
            "tensors. Keep that state in a buffer."
        )
