"""From a PyTorch model to a runtime's files, with any failure as one kind of error."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, TextIO

import torch
from torch import nn

from featherbench.core.errors import FeatherbenchError
from featherbench.deploy.runtimes import converter_of, session_of
from featherbench.deploy.session import Floats
from featherbench.deploy.taps import Tapped, taps_of
from featherbench.profiling.static import count_fields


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
