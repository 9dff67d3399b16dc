"""From a PyTorch model to a runtime's FP32 files, and the check that they agree with it."""

from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from featherbench.core.errors import no_room
from featherbench.export.errors import ExportError, as_export_error, silenced
from featherbench.inference.records import TOLERANCE
from featherbench.inference.runtimes import converter_of, session_of
from featherbench.inference.session import Floats
from featherbench.models.features import FeatureMap, feature_maps, watching
from featherbench.models.threads import share_cores
from featherbench.profiling.flops import count_fields
from featherbench.profiling.records import CountFields
from featherbench.runs.predictions import Indices

Network = Callable[[Floats], Floats]
# Gives a network's logits for some rows of a set of images.
Scorer = Callable[[Network, Indices], Floats]

# A map with a cell for about 16 x 16 pixels, or coarser.
_MIDDLE_PIXELS = 128
_OTHER_BATCHES = (1, 7)
_ROUNDING_IMAGES = 32
_ROUNDING_MARGIN = 10
_LARGEST_SHARE = 0.01


@dataclass(frozen=True)
class Written:
    """What a conversion reports of the files that it wrote.

    ``counts`` holds the fields of the rows for parameters and GMACs, after any fusing.
    """

    fused: bool
    counts: list[CountFields]


@dataclass(frozen=True)
class Parity:
    """Both sides' logits for the test set, and the largest difference at any batch size."""

    exported: Floats
    reference: Floats
    error: float

    @property
    def varies(self) -> bool:
        """Whether images differ by more than the tolerance, without which parity proves nothing."""
        return bool(np.ptp(self.reference, axis=0).max() > TOLERANCE)


def write_fp32(runtime: str, model: nn.Module, example: Floats, folder: Path) -> Written:
    """Convert a fused copy of the model, with its features. ``example`` is a batch of two."""
    folder.mkdir(parents=True, exist_ok=True)
    share_cores()
    with as_export_error("Fusing"):
        fused = deepcopy(model).eval()
        fuse(fused)
    convert = partial(converter_of(runtime).convert, example=example, folder=folder)
    with as_export_error(f"Conversion for {session_of(runtime).TITLE}"), silenced():
        try:
            maps = ood_feature_maps(fused.eval(), torch.from_numpy(example))
            convert(_WithFeatures(fused, maps).eval() if maps else fused)
        except Exception as error:  # It can ship without features, and its bundle says so.
            if no_room(error):
                raise
            convert(fused)
    return Written(
        fused=fused.state_dict().keys() != model.state_dict().keys(),
        counts=count_fields(fused, "the fused network", torch.from_numpy(example[:1])),
    )


def check_parity(score: Scorer, test: Indices, model: nn.Module, session: Network) -> Parity:
    """Raise ``ExportError`` for a difference past both the tolerance and float32's own rounding."""
    # A trace can keep its batch size as a constant, so other sizes are tried too.
    passes = [test, *(np.resize(test, size) for size in _OTHER_BATCHES)]
    exported, reference = (
        np.concatenate([score(side, rows) for rows in passes])
        for side in (session, partial(_torch_logits, model))
    )
    if exported.shape != reference.shape:
        raise ExportError(
            f"The exported file disagrees with PyTorch: it gives logits of shape {exported.shape} "
            f"in place of {reference.shape}."
        )
    if not np.isfinite(reference).all():
        raise ExportError("The checkpoint gives logits that are not finite, even in PyTorch.")
    errors = np.abs(exported - reference).max(axis=1)
    wrong = ~(errors <= TOLERANCE)
    if wrong.any():
        worst = np.concatenate(passes)[np.argsort(-errors)[:_ROUNDING_IMAGES]]
        share = min(_ROUNDING_MARGIN * _rounding(score, model, worst), _LARGEST_SHARE)
        wrong &= ~(errors <= share * _size(reference))
    if wrong.any():
        raise ExportError(
            f"The exported file disagrees with PyTorch: logits differ by up to {errors.max():.3g}, "
            f"and the limit is {TOLERANCE:g}. Control flow that depends on the input or on the "
            "batch size is the usual cause."
        )
    return Parity(exported[: len(test)], reference[: len(test)], float(errors.max()))


def fuse(model: nn.Module) -> None:
    """Merge, in place, the training-time branches of any timm network in the model.

    Other modules are left alone: timm calls any attribute named ``fuse``, and in a user's model
    that may be a layer.
    """
    if type(model).__module__.startswith("timm."):
        from timm.utils import reparameterize_model

        reparameterize_model(model, inplace=True)
    else:
        for child in model.children():
            fuse(child)


def ood_feature_maps(model: nn.Module, images: Tensor) -> list[FeatureMap]:
    """Pick a middle map, which tells textures apart, and a late one, which tells subjects apart."""
    maps = [each for each in feature_maps(model, images) if each.block and each.depth < 1]
    # A lone convolution's output would keep a runtime from merging it with what follows.
    maps = [each for each in maps if list(model.get_submodule(each.layer).children())] or maps
    if not maps:
        return []
    late = _trunk(maps, maps[-1].cells)
    pixels = images.shape[2] * images.shape[3]
    coarse = next((each for each in maps if each.cells * _MIDDLE_PIXELS < pixels), maps[0])
    middle = _trunk(maps, coarse.cells)
    # A transformer keeps one size of map from start to end.
    first = late[len(late) // 3] if middle == late else middle[0]
    return [first, late[-1]] if first.depth < late[-1].depth else [late[-1]]


def _trunk(maps: list[FeatureMap], cells: int) -> list[FeatureMap]:
    """Keep the narrowest maps of a size, which are those that one block hands to the next."""
    sized = [each for each in maps if each.cells == cells]
    return [each for each in sized if each.channels == min(one.channels for one in sized)]


class _WithFeatures(nn.Module):
    """A wrapper that gives the model's logits, and then each feature map's mean over the image."""

    def __init__(self, model: nn.Module, maps: list[FeatureMap]) -> None:
        super().__init__()
        self.model, self.maps = model, maps

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features: list[Tensor] = []

        def keep(source: FeatureMap, output: Tensor) -> None:
            features.append(source.pooled(output))

        with ExitStack() as hooks:
            for source in self.maps:
                hooks.enter_context(watching(self.model, source.layer, partial(keep, source)))
            logits = self.model(images)
        return logits, *features


def _rounding(score: Scorer, model: nn.Module, rows: Indices) -> float:
    """Measure how far PyTorch's float32 logits are from float64 ones, as a share of their size.

    A barely trained deep network can give logits in the thousands, which no two float32
    implementations agree on to the tolerance.
    """
    single, again = (score(partial(_torch_logits, model), rows) for _ in range(2))
    if not np.array_equal(single, again):  # Randomness in a model is not rounding.
        return 0
    try:
        precise = deepcopy(model).double()
        double = score(lambda images: _torch_logits(precise, images.astype(float)), rows)
    except RuntimeError:  # A model that insists on float32 gets no allowance.
        return 0
    return float(np.max(np.abs(single - double).max(axis=1) / _size(double)))


def _size(logits: Floats) -> Floats:
    sizes: Floats = np.maximum(1, np.abs(logits).max(axis=1))
    return sizes


def _torch_logits(model: nn.Module, images: np.ndarray) -> Floats:
    share_cores()
    with torch.no_grad():
        logits: Floats = model(torch.from_numpy(images)).numpy()
    return logits
