"""From a PyTorch model to a runtime's files, checked against PyTorch.

They depend on the architecture alone, so an untrained network costs what the trained one will.
"""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from featherbench.core.errors import FeatherbenchError
from featherbench.core.resources import INT8
from featherbench.core.shape import InputShape
from featherbench.inference.runtimes import converter_of, session_of
from featherbench.inference.session import Floats
from featherbench.models.build import build_model, check_forward
from featherbench.models.features import FeatureMap, feature_maps, watching
from featherbench.profiling.flops import count_fields
from featherbench.runs.predictions import Indices

# A map with a cell for about 16 x 16 pixels, or coarser.
_MIDDLE_PIXELS = 128


def taps_of(model: nn.Module, images: Tensor) -> list[FeatureMap]:
    """A middle map, which tells textures apart, and a late one, which tells subjects apart."""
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
    """The narrowest maps of a size, which are those that one block hands to the next."""
    sized = [each for each in maps if each.cells == cells]
    return [each for each in sized if each.channels == min(one.channels for one in sized)]


class Tapped(nn.Module):
    """Gives the model's logits, and then each tap's mean over the image."""

    def __init__(self, model: nn.Module, taps: list[FeatureMap]) -> None:
        super().__init__()
        self.model, self.taps = model, taps

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features: list[Tensor] = []

        def keep(tap: FeatureMap, output: Tensor) -> None:
            if tap.axes == "channels_first":
                features.append(adaptive_avg_pool2d(output, 1).flatten(1))
            else:
                features.append(output.mean(1 if tap.axes == "tokens" else (1, 2)))

        with ExitStack() as hooks:
            for tap in self.taps:
                hooks.enter_context(watching(self.model, tap.layer, partial(keep, tap)))
            logits = self.model(images)
        return logits, *features


class ExportError(FeatherbenchError):
    """This model cannot be exported faithfully. A study records that, and goes on."""


@dataclass(frozen=True)
class Written:
    """``counts`` holds the fields of the rows for parameters and GMACs, after any fusing."""

    fused: bool
    counts: list[dict[str, Any]]


@contextmanager
def as_export_error(step: str) -> Iterator[None]:
    """Converters, quantizers and a user's model share no type of error."""
    try:
        yield
    except (FeatherbenchError, OSError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ExportError(f"{step} failed: {cause}") from None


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


def write_fp32(runtime: str, model: nn.Module, example: Floats, folder: Path) -> Written:
    """Convert a fused copy of the model, with its features. ``example`` is a batch of two."""
    folder.mkdir(parents=True, exist_ok=True)
    with as_export_error("Fusing"):
        fused = deepcopy(model).eval()
        fuse(fused)
    convert = partial(converter_of(runtime).convert, example=example, folder=folder)
    with as_export_error(f"Conversion for {session_of(runtime).TITLE}"), _silenced():
        try:
            taps = taps_of(fused.eval(), torch.from_numpy(example))
            convert(Tapped(fused, taps).eval() if taps else fused)
        except Exception:  # A model is not lost for the flag's sake. Its bundle says what it lacks.
            convert(fused)
    return Written(
        fused=fused.state_dict().keys() != model.state_dict().keys(),
        counts=count_fields(fused, "the fused network", torch.from_numpy(example[:1])),
    )


def write_int8(
    runtime: str, fp32: Path, folder: Path, setting: str, batches: Callable[[], Iterator[Floats]]
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with as_export_error("Quantization to int8"), _silenced():
        converter_of(runtime).quantize(fp32, folder, setting, batches)


@contextmanager
def _silenced() -> Iterator[None]:
    """Converters print graphs, bars and advice, from C++ too. The check finds what went wrong."""
    sys.stdout.flush()
    sys.stderr.flush()
    saved, level = {stream: os.dup(stream) for stream in (1, 2)}, logging.root.manager.disable
    nowhere = _nowhere()
    try:
        logging.disable(logging.CRITICAL)
        for stream in saved:
            os.dup2(nowhere.fileno(), stream)
        with redirect_stdout(nowhere), redirect_stderr(nowhere), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
        for stream, copy in saved.items():
            os.dup2(copy, stream)
            os.close(copy)


@cache
def _nowhere() -> TextIO:
    """Never closed, since a library that is imported meanwhile may keep it for its logs."""
    return Path(os.devnull).open("w", encoding="utf-8")


Network = Callable[[Floats], Floats]
# Gives a network's logits for some rows of a set of images.
Scorer = Callable[[Network, Indices], Floats]

TOLERANCE = 1e-3
_OTHER_BATCHES = (1, 7)
_ROUNDING_IMAGES = 32
_ROUNDING_MARGIN = 10
_LARGEST_SHARE = 0.01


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


def _rounding(score: Scorer, model: nn.Module, rows: Indices) -> float:
    """How far PyTorch's float32 logits are from its float64 ones, as a share of their size.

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
    with torch.no_grad():
        logits: Floats = model(torch.from_numpy(images)).numpy()
    return logits


_IMAGES = 8


def write_untrained(
    network: str, classes: int, shape: InputShape, runtime: str, folder: Path
) -> Written:
    """Raise ``ExportError`` unless the FP32 files agree with PyTorch, on images of noise."""
    images, int8 = _noise(shape), runtime.endswith(INT8)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = build_model(network, classes, shape)
        check_forward(model, network, classes, shape)
        # With its initial statistics a network fades to denormal numbers, which are slow.
        with as_export_error("Setting its batch statistics"):
            torch.optim.swa_utils.update_bn([torch.from_numpy(images)], model)
    with TemporaryDirectory() as scratch:
        fp32 = Path(scratch) if int8 else folder
        written = write_fp32(runtime, model.eval(), images[:2], fp32)
        with as_export_error("Checking the exported file"):
            session = session_of(runtime)(fp32)
            check_parity(lambda run, rows: run(images[rows]), np.arange(_IMAGES), model, session)
        if int8:
            quantize_untrained(shape, runtime, fp32, folder)
    return written


def quantize_untrained(shape: InputShape, runtime: str, fp32: Path, folder: Path) -> None:
    setting = next(iter(converter_of(runtime).INT8_SETTINGS))
    write_int8(runtime, fp32, folder, setting, lambda: iter([_noise(shape)]))


def _noise(shape: InputShape) -> Floats:
    draw = np.random.default_rng(0).standard_normal
    return draw((_IMAGES, *shape.chw), np.float32) + draw((_IMAGES, 3, 1, 1), np.float32)
