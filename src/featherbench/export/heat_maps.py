"""Where a network looked: each cell of a late feature map times its gradient (HiResCAM)."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from featherbench.export.trained import Trained
from featherbench.inference.records import HeatMap
from featherbench.models.build import load_trained
from featherbench.models.features import FeatureMap, feature_maps, watching
from featherbench.models.threads import share_cores
from featherbench.runs.predictions import Predictions

_MISTAKES = 24
_BATCH = 8
_FEWEST_CELLS = 16
_LARGEST_SIDE = 16


def heat_maps(trained: Trained, test: Predictions) -> dict[str, HeatMap]:
    """Map a run's most confident mistakes. There are none if its network has no feature map."""
    surest = np.argsort(-test.confidence, kind="stable")
    wrong: list[int] = surest[~test.correct[surest]][:_MISTAKES].tolist()
    if not wrong:
        return {}
    run, row_of = trained.run, {trained.store.ids[row]: row for row in trained.rows["test"]}
    model = load_trained(run.network, len(run.classes), run.shape, trained.checkpoint)
    images = np.concatenate(list(trained.batches(np.array([row_of[test.ids[at]] for at in wrong]))))
    share_cores()
    maps = looked_at(model, torch.from_numpy(images), torch.from_numpy(test.predicted[wrong]))
    return {
        test.ids[at]: HeatMap(run.classes[test.predicted[at]], values)
        for at, values in zip(wrong, maps, strict=False)
    }


def looked_at(model: nn.Module, images: Tensor, classes: Tensor) -> list[NDArray[np.uint8]]:
    """Map each image, from 0 where least speaks for its class to 255 where most does."""
    blocks = [each for each in feature_maps(model.requires_grad_(False), images[:1]) if each.block]
    for source in reversed([each for each in blocks if each.cells >= _FEWEST_CELLS] or blocks):
        # A transformer's class token leaves the patches of its last layers without a gradient.
        if _evidence(model, source, images[:1], classes[:1]).any():
            batches = zip(images.split(_BATCH), classes.split(_BATCH), strict=True)
            return [_scaled(each) for b in batches for each in _evidence(model, source, *b)]
    return []


@torch.enable_grad()
def _evidence(model: nn.Module, source: FeatureMap, images: Tensor, classes: Tensor) -> Tensor:
    kept: list[Tensor] = []

    def keep(output: Tensor) -> Tensor:
        kept.append(output.detach().requires_grad_())
        return kept[0].clone()  # The next layer may work in place.

    with watching(model, source.layer, keep):
        logits = model(images)
    if not logits.requires_grad:
        return torch.zeros(len(images), source.height, source.width)
    lead = logits[torch.arange(len(images)), classes] - logits.mean(1)
    (gradient,) = torch.autograd.grad(lead.sum(), kept)
    return source.grid(gradient * kept[0].detach()).sum(1)


def _scaled(evidence: Tensor) -> NDArray[np.uint8]:
    size = [min(side, _LARGEST_SIDE) for side in evidence.shape]
    values = nn.AdaptiveAvgPool2d((size[0], size[1]))(evidence[None])[0].numpy()
    # What speaks against the class is cold, unless nothing speaks for it.
    values = np.maximum(values, 0) if values.max() > 0 else values
    values = 255 * (values - values.min()) / (np.ptp(values) or 1)
    scaled: NDArray[np.uint8] = np.rint(values).astype(np.uint8)
    return scaled
