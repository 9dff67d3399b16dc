"""Setting a new head by a linear probe, so that how a library starts it no longer matters."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

from featherbench.models.features import Head

# The inverse strength of the penalty, as scikit-learn's C, for centred features of mean length 1.
LOOSENESS = 5.0
_ITERATIONS = 40
_IMAGES = 512
_IMAGES_OF_A_CLASS = 10


def sample(labels: NDArray[np.int64], seed: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Positions drawn from the classes in turn, and how many examples each one stands for."""
    order = np.random.default_rng(seed).permutation(len(labels))
    counts, turn = np.bincount(labels), np.empty(len(labels), int)
    for label, count in enumerate(counts):
        turn[labels[order] == label] = np.arange(count)
    size = max(_IMAGES, _IMAGES_OF_A_CLASS * len(counts))
    drawn = np.sort(order[np.argsort(turn, kind="stable")[:size]])
    own = labels[drawn]
    return drawn, (counts[own] / np.bincount(own)[own]).astype(np.float32)


def fit_head(
    head: Head, features: Tensor, labels: Tensor, shares: Tensor, smoothing: float
) -> None:
    """Write a regularized logistic regression into ``head``. ``shares`` weighs the images."""
    centre = features.mean(0) * (head.bias is not None)
    # One scale for all, since a scale for each would magnify features that are nearly dead. The
    # floor keeps the rounding noise of features that hardly vary from being magnified too.
    least = 1e-3 * features.norm(dim=1).mean().item() + 1e-6
    scale = (features - centre).square().sum(1).mean().sqrt().clamp(min=least)
    inputs, shares = (features - centre) / scale, shares / shares.sum()
    weight = torch.zeros(head.weight.shape[:2], requires_grad=True)
    bias = torch.zeros(len(weight), requires_grad=head.bias is not None)
    solver = torch.optim.LBFGS(
        [weight, bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        solver.zero_grad()
        logits = linear(inputs, weight, bias)
        losses = cross_entropy(logits, labels, label_smoothing=smoothing, reduction="none")
        loss = losses @ shares + weight.square().sum() / (2 * LOOSENESS * len(labels))
        loss.backward()
        return loss

    solver.step(objective)
    with torch.no_grad():
        head.weight.copy_((weight / scale).view(head.weight.shape))
        if head.bias is not None:
            head.bias.copy_(bias - weight @ centre / scale)
