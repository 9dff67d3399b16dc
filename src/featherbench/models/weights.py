"""Putting pretrained weights into a network. Every weight but the head's must be found."""

import re
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch
from torch import nn

from featherbench.core.errors import FeatherbenchError, note, refusing, some
from featherbench.core.shape import InputShape
from featherbench.core.study import HUB_PREFIXES, split_cut
from featherbench.models.build import (
    architecture_of,
    build_model,
    build_timm,
    cut_back,
    load_weights,
    own_shape,
    timm_name,
)
from featherbench.models.catalogue import Architecture
from featherbench.models.records import Normalization
from featherbench.models.state_dicts import (
    Match,
    Needs,
    StateDict,
    Tensors,
    no_state_dict,
    read_file,
    read_state_dicts,
)

Convert = Callable[[Tensors], Tensors]

_COMMON_SIDES = (224, 256, 384, 32, 64, 96, 112, 128, 160, 192, 240, 288, 320, 336, 448, 512, 518)

_ADVICE = "Give weights that were saved from this architecture."


def build_pretrained(
    name: str, num_classes: int, shape: InputShape, source: str, path: Path
) -> nn.Module:
    """Build a model with a new head, and all else from the file that ``source`` led to."""
    whole, stages = split_cut(name)
    if stages:
        return cut_back(
            build_pretrained(whole, num_classes, shape, source, path), name, num_classes
        )
    architecture = architecture_of(name)
    listed_in_timm = architecture.library == "timm" and not architecture.repository
    with refusing(f'{source} cannot be loaded into "{name}" at {shape.pixels} px', _ADVICE):
        if listed_in_timm and source == own_checkpoint(architecture)[0]:
            return _with_timms_checkpoint(name, num_classes, shape, source, path)
        model = build_model(name, num_classes, shape)
        wider = build_model(name, num_classes + 1, shape)
        needs = Needs.of(model, wider, from_library=architecture.library != "user")
        del wider
        # What a run draws next must not depend on how its file is laid out.
        with torch.random.fork_rng(devices=[]):
            given = _choose(name, num_classes, shape, source, path, needs)
        load_weights(model, needs.own | given)
    return model


def own_checkpoint(architecture: Architecture) -> tuple[str | None, Normalization]:
    """Return the URL or hub id of a model's ImageNet weights, if any, and their normalization."""
    if repository := architecture.repository:
        return HUB_PREFIXES[0] + repository.hub_id, repository.normalization
    if architecture.library == "torchvision":
        import torchvision

        weights = torchvision.models.get_model_weights(architecture.name)[architecture.tag]
        if architecture.name in ("googlenet", "inception_v3"):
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


def _timm_with_converter(
    architecture: Architecture, num_classes: int, shape: InputShape
) -> tuple[nn.Module, Convert]:
    """Build a model as timm does to load a checkpoint, and return it with timm's converter."""
    # A family hands its converter to timm's loader and to nothing else, so it is caught there.
    with patch("timm.models._builder.load_pretrained") as loader:
        model = build_timm(architecture, num_classes, shape, pretrained=True)
    convert = loader.call_args.kwargs.get("filter_fn") if loader.called else None
    return model, lambda tensors: convert(dict(tensors), model) if convert else tensors


def converter(architecture: Architecture, num_classes: int, shape: InputShape) -> Convert | None:
    """Return the library's function that adapts other weights to this model, if it has one."""
    if architecture.library == "timm":
        return _timm_with_converter(architecture, num_classes, shape)[1]
    if architecture.library == "torchvision" and architecture.name.startswith("vit_"):
        return lambda tensors: _convert_torchvision_vit(tensors, shape)
    if architecture.library == "torchvision" and architecture.name.startswith("densenet"):
        return _convert_densenet
    return None


def _convert_densenet(tensors: Tensors) -> Tensors:
    # The published checkpoints have "norm.1" for "norm1", from when a name could hold a dot.
    dotted = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)")
    return {dotted.sub(r"\1\2", key): tensor for key, tensor in tensors.items()}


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


def _shape_that_fits(name: str, tensors: Tensors) -> InputShape | None:
    """Find an input shape at which a model has tensors of these shapes.

    A file does not state its own.
    """
    usual = own_shape(architecture_of(name))
    for shape in dict.fromkeys([usual, *map(InputShape.of, _COMMON_SIDES)] if usual else []):
        # Only shapes are wanted, but not every model can be built without values.
        device = "cpu" if shape == usual else "meta"
        with suppress(Exception), torch.device(device):
            own = build_model(name, 1, shape).state_dict()
            if all(own[key].shape == tensor.shape for key, tensor in tensors.items()):
                return shape
    return None


def _choose(
    name: str, num_classes: int, shape: InputShape, source: str, path: Path, needs: Needs
) -> Tensors:
    """Choose the likeliest state dict that fits as it is, or else the likeliest convertible one."""
    states = read_state_dicts(path, needs.own, fewest=len(needs.keys) // 2)
    fits = [needs.fit(state.tensors) for state in states]
    plain = fits
    if all(fit.faults for fit in fits) and (
        convert := converter(architecture_of(name), num_classes, shape)
    ):
        fits = [_converted(*pair, needs, convert) for pair in zip(states, plain, strict=True)]
    fitting = [at for at, fit in enumerate(fits) if not fit.faults]
    if not fitting:
        nearest = min(fits, key=lambda fit: len(fit.lacking))
        raise _misfit(name, shape, source, nearest)

    at, *others = fitting
    state, fit = states[at], fits[at]
    rivals = [states[other].label for other in others if _differ(fit.given, fits[other].given)]
    if rivals:
        note(
            f'note: {source} holds several sets of weights for "{name}". Taking "{state.label}", '
            f"and not {some(rivals)}. To use another, save it in a file of its own."
        )
    elif at or state.beside:
        beside = f", and passing over {some(state.beside, 3)}" if state.beside else ""
        note(f'note: taking "{state.label}" from {source}{beside}.')
    if fit is not plain[at]:
        changed = some(plain[at].misshapen + plain[at].lacking + plain[at].extra, 3)
        note(f'note: {source} is adapted to "{name}" at {shape.pixels} px, in {changed}.')
    if fit.new:
        note(f"note: {source} has another head, or none, so {some(fit.new, 3)} start anew too.")
    return fit.given


def _converted(state: StateDict, fit: Match, needs: Needs, convert: Convert) -> Match:
    """Return how a state dict fits once its library has converted it.

    If that fails, return how it did before.
    """
    with suppress(Exception):  # A converter assumes that the file is of its own family.
        if fit.lacking or fit.extra:
            after = needs.fit(convert(state.tensors))
            return fit if after.lacking or after.extra else after
        # Converters tell a file with today's names by its head, so it is given one.
        converted = convert(needs.own | fit.given)
        resized = {key: converted[key] for key in fit.misshapen}
        return replace(needs.fit(fit.given | resized), new=fit.new)
    return fit


def _differ(first: Tensors, second: Tensors) -> bool:
    return any(key not in second or not torch.equal(first[key], second[key]) for key in first)


def _misfit(name: str, shape: InputShape, source: str, fit: Match) -> FeatherbenchError:
    if fit.misshapen and not fit.lacking and not fit.extra:
        saved_at = _shape_that_fits(name, {key: fit.given[key] for key in fit.misshapen})
        if saved_at:
            return FeatherbenchError(
                f'{source} holds "{name}" for {saved_at.pixels} px images, and cannot be adapted '
                f"to {shape.pixels} px: {fit.faults}. Set image_size to {saved_at.pixels}, for the "
                "study or a variant, or give weights that were saved at this size."
            )
        return FeatherbenchError(
            f'{source} does not fit "{name}" at {shape.pixels} px: {fit.faults}. '
            "Give weights that were saved from this architecture, at this size."
        )
    return FeatherbenchError(f'{source} does not fit "{name}": {fit.faults}. {_ADVICE}')


def _with_timms_checkpoint(
    name: str, num_classes: int, shape: InputShape, source: str, path: Path
) -> nn.Module:
    """Build a model and load timm's own checkpoint by timm's rules.

    Some of those checkpoints lack a layer or have one more.
    """
    from timm.models import clean_state_dict, load_pretrained

    model, convert = _timm_with_converter(architecture_of(name), num_classes, shape)
    content, foreign = read_file(path)
    if not isinstance(content, dict) or not content:
        raise no_state_dict(path, foreign)
    inner = (content.get(key) for key in ("state_dict_ema", "model_ema", "state_dict", "model"))
    tensors = clean_state_dict(next(filter(None, inner), content))
    own, failure = model.state_dict(), None
    try:
        tensors = convert(tensors)
    except Exception as error:  # Mostly a size that it cannot reach, which is told below.
        failure = error

    config = model.pretrained_cfg
    assert isinstance(config, dict)
    classifiers = config.get("classifier") or ()
    head = tuple(f"{n}." for n in ([classifiers] if isinstance(classifiers, str) else classifiers))
    per_class = {key for key in own if key.startswith(head)}
    needs = Needs(own, per_class, head, derived=tensors.keys() - own.keys())
    fit = needs.fit(tensors)
    if len(fit.lacking) > len(needs.keys) // 2:
        raise failure or _misfit(name, shape, source, fit)
    if fit.misshapen:
        raise _misfit(name, shape, source, replace(fit, lacking=[]))
    if failure:
        raise failure
    if fit.lacking:
        note(f"note: {source} lacks {some(fit.lacking, 3)}, which start anew.")
    load_pretrained(model, config | {"state_dict": tensors}, num_classes, strict=False)
    return model
