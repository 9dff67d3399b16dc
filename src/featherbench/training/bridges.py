"""Linear layers that predict a teacher's features from a student's. They are not shipped."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from featherbench.models.feature_maps import FeatureMap, feature_maps
from featherbench.models.heads import Head, pooled_input

# Each bridge's weight in the loss, where matching the teacher's probabilities has 1.
_HEAD_WEIGHT = 3.0
_STAGE_WEIGHT = 1.5
_STAGES = 2


def earlier_stages(model: nn.Module, images: Tensor) -> list[FeatureMap]:
    """The last map of each of the sizes just before the smallest, unless it is frozen."""
    ends = {each.cells: each for each in feature_maps(model, images) if each.block}
    return [
        ends[cells]
        for cells in sorted(ends)[1 : 1 + _STAGES]
        if any(each.requires_grad for each in model.get_submodule(ends[cells].layer).parameters())
    ]


class Bridges(nn.Module):
    """One from what the head is given, and one from the mean of each of the ``earlier_stages``."""

    def __init__(self, model: nn.Module, head: Head, images: Tensor, width: int) -> None:
        super().__init__()
        stages = earlier_stages(model, images)
        sizes = [head.weight.shape[1], *(stage.channels for stage in stages)]
        self.layers = nn.ModuleList(nn.Linear(size, width) for size in sizes)
        self._given: dict[int, Tensor] = {}
        head.register_forward_pre_hook(self._keep_head)
        for index, stage in enumerate(stages, 1):
            keep = partial(self._keep_stage, index, stage)
            model.get_submodule(stage.layer).register_forward_hook(keep)

    def _keep_head(self, head: Any, inputs: tuple[Tensor, ...]) -> None:
        self._given[0] = pooled_input(head, inputs[0])

    def _keep_stage(self, index: int, stage: FeatureMap, _: Any, __: Any, output: Tensor) -> None:
        self._given[index] = stage.grid(output).mean((2, 3))

    def _take(self) -> dict[int, Tensor]:
        given, self._given = self._given, {}
        return given

    @torch.no_grad()
    def fit(self, infer: Callable[[slice], object], wanted: Tensor, batch_size: int) -> None:
        """Start as ridge regressions, so as not to pull the student's features at random.

        ``infer`` runs the model once, on those of the images whose features are ``wanted``.
        """
        batches = []
        for start in range(0, len(wanted), batch_size):
            infer(slice(start, start + batch_size))
            batches.append(self._take())
        for index, layer in enumerate(self.layers):
            given = torch.cat([batch[index].cpu() for batch in batches])
            centre = given.mean(0)
            away = given - centre
            ridge = (away.square().sum(1).mean() + 1e-6) * torch.eye(len(away))
            weight = torch.linalg.solve(away @ away.T + ridge, wanted).T @ away
            layer.load_state_dict({"weight": weight, "bias": -weight @ centre})

    def loss(self, wanted: Tensor) -> Tensor:
        """How far the model's last pass is from predicting the teacher's features."""
        losses = [
            (_STAGE_WEIGHT if index else _HEAD_WEIGHT)
            * (1 - cosine_similarity(self.layers[index](given.float()), wanted)).mean()
            for index, given in self._take().items()
        ]
        return torch.stack(losses).sum()
