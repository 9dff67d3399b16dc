"""The learning rate: how it moves through a run, and what each part of a model gets of it."""

import math
from statistics import median
from typing import Any

from torch import Tensor, nn

from featherbench.training.config import Recipe
from featherbench.training.freeze import batch_norms

# The size of weights at which `fine_tune` takes `lr` as it stands.
USUAL_WEIGHT = 0.14
# A probed head is near its place already.
HEAD_SHARE = 0.3
# Batch norm's scales and shifts are about ten times as large as the weights.
NORM_SHARE = 10
# A transformer lost what it had learned at the rate that suits networks with batch norm.
SHARE_WITHOUT_BATCH_NORM = 0.3


def scheduled_rate(recipe: Recipe, epochs: int, steps_per_epoch: int, step: int) -> float:
    """The rate at a step of the whole run, counted from 0."""
    if recipe.warmup is None:
        done, whole = step // steps_per_epoch, epochs
    else:
        rising = max(1, round(recipe.warmup * epochs * steps_per_epoch))
        if step < rising:
            return recipe.lr * (step + 1) / rising
        done, whole = step - rising + 1, epochs * steps_per_epoch - rising + 1
    fall = (1 + math.cos(math.pi * done / whole)) / 2
    floor = min(recipe.min_lr, recipe.lr)
    return floor + (recipe.lr - floor) * fall


def parameter_groups(model: nn.Module, head: list[Tensor] | None) -> list[dict[str, Any]]:
    """What trains, each group with its ``share`` of the rate. Give the ``head`` to fine-tune.

    Adam moves every weight by about the rate, and checkpoints' weights differ tenfold in size. So a
    rate that barely moves one model ruins another, unless it follows that size.
    """
    training = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if head is None:
        return [{"params": training, "share": 1}]
    new = set(head)
    body = [parameter for parameter in training if parameter not in new]
    sizes = [p.detach().square().mean().sqrt().item() for p in body if p.ndim > 1]
    share = median([size for size in sizes if size] or [USUAL_WEIGHT]) / USUAL_WEIGHT
    share *= 1 if batch_norms(model) else SHARE_WITHOUT_BATCH_NORM
    of_norms = {parameter for norm in batch_norms(model) for parameter in norm.parameters()}
    groups = [
        ([p for p in body if p not in of_norms], share),
        ([p for p in body if p in of_norms], NORM_SHARE * share),
        ([p for p in training if p in new], HEAD_SHARE * share),
    ]
    return [{"params": own, "share": own_share} for own, own_share in groups if own]
