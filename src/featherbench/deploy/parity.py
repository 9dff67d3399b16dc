"""Whether an exported FP32 file gives the logits that PyTorch gives."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn

from featherbench.deploy.convert import ExportError
from featherbench.deploy.session import Floats
from featherbench.deploy.verdicts import TOLERANCE
from featherbench.runs.scores import Indices

Network = Callable[[Floats], Floats]
# Gives a network's logits for some rows of a set of images.
Scorer = Callable[[Network, Indices], Floats]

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
