"""Distillation: training on a teacher's soft targets and features."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from featherbench.core.errors import note
from featherbench.data.fingerprints import fingerprints_of
from featherbench.data.images import resize
from featherbench.data.resolution import fit_images
from featherbench.data.store import Store
from featherbench.models.features import FeatureMap, Head, feature_maps, head_inputs, pooled_input
from featherbench.teacher.stage import open_soft_targets
from featherbench.training.backend import Images, Joined
from featherbench.training.job import Job
from featherbench.training.trainer import Rows, Trainer

# Each projection's weight in the loss, where matching the teacher's probabilities has 1.
_HEAD_WEIGHT = 3.0
_STAGE_WEIGHT = 1.5
_STAGES = 2


def earlier_stages(model: nn.Module, images: Tensor) -> list[FeatureMap]:
    """Return the last map of each of the sizes just before the smallest, unless it is frozen."""
    ends = {each.cells: each for each in feature_maps(model, images) if each.block}
    return [
        ends[cells]
        for cells in sorted(ends)[1 : 1 + _STAGES]
        if any(each.requires_grad for each in model.get_submodule(ends[cells].layer).parameters())
    ]


class FeatureProjector(nn.Module):
    """Linear layers that predict the teacher's features from the student's. They are not shipped.

    One takes what the head is given, and one the mean of each of the ``earlier_stages``.
    """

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
        """Return how far the model's last pass is from predicting the teacher's features."""
        losses = [
            (_STAGE_WEIGHT if index else _HEAD_WEIGHT)
            * (1 - cosine_similarity(self.layers[index](given.float()), wanted)).mean()
            for index, given in self._take().items()
        ]
        return torch.stack(losses).sum()


_PROJECTOR_SHARE = 0.1
_PROJECTOR_IMAGES = 512


class DistillationTrainer(Trainer):
    """A trainer that distils the teacher's probabilities and features.

    It uses labelled and unlabelled images.
    """

    def __init__(
        self, job: Job, model: nn.Module, store: Store, soft_targets: Path, unlabelled: Path | None
    ) -> None:
        self.soft_targets, self.unlabelled = open_soft_targets(soft_targets), unlabelled
        rows, self._labelled = np.array(self.soft_targets["row"]), store.info.count
        # The rows of held-out images stay 0, so that none of their labels gets in here.
        labels = np.zeros(max(store.info.count, rows.max() + 1), np.int64)
        labels[rows] = self.soft_targets["target"].argmax(1)
        self.projector: FeatureProjector | None = None
        super().__init__(job, model, store.images, labels, rows)

    def _fitted(self, images: NDArray[np.uint8]) -> Images:
        if not self.unlabelled:
            return super()._fitted(images)
        self._unlabelled_images = np.memmap(self.unlabelled, np.uint8, "r").reshape(
            -1, *images.shape[1:]
        )
        return Joined(
            fit_images(images, self.job.shape), fit_images(self._unlabelled_images, self.job.shape)
        )

    def unlabelled_fingerprints(self) -> NDArray[np.uint8]:
        """Fingerprint the unlabelled photos that it learns from, so `evaluate` can tell them."""
        rows = self.rows[self.rows >= self._labelled] - self._labelled
        images = (Image.fromarray(self._unlabelled_images[row]) for row in rows)
        return fingerprints_of(resize(image, self.job.shape) for image in images)

    def _more_groups(self) -> list[dict[str, Any]]:
        found = head_inputs(self.heads or self._find_heads(), lambda: self.logits(self.rows[:2]))
        if not (usable := [head for head, given in found.items() if len(given) == 2]):
            note(f"note: {self.job.key.model} has no linear head, so it learns probabilities only.")
            return []
        example, width = self._inputs(self.rows[:2]), self.soft_targets["features"].shape[1]
        self.projector = FeatureProjector(self.model, usable[0], example, width).to(
            self.backend.device
        )
        return [{"params": list(self.projector.parameters()), "share": _PROJECTOR_SHARE}]

    def probe(self) -> None:
        super().probe()
        if not self.projector:
            return
        drawn = np.random.default_rng(self.job.key.seed).permutation(len(self.rows))
        drawn = np.sort(drawn[:_PROJECTOR_IMAGES])
        rows, features = self.rows[drawn], self.soft_targets["features"][drawn].astype(np.float32)
        size = self.recipe.eval_batch_size
        self.projector.fit(lambda part: self.logits(rows[part]), torch.from_numpy(features), size)

    def _class_weights(self) -> NDArray[np.float32]:
        weights = super()._class_weights()
        return np.pad(weights, (0, self.soft_targets["target"].shape[1] - len(weights)))

    def _targets(self, rows: Rows) -> NDArray[Any]:
        records = self.soft_targets[np.searchsorted(self.rows, rows)]
        return np.concatenate([records["target"], records["features"]], axis=1)

    def _loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        classes = self.soft_targets["target"].shape[1]
        loss = super()._loss(inputs, targets[:, :classes])
        if not self.projector:
            return loss
        # This adds its gradient but not its value, so the loss compares with the validation loss.
        apart = self.projector.loss(targets[:, classes:])
        return loss + (apart - apart.detach())

    def _stateful(self) -> dict[str, Any]:
        return super()._stateful() | ({"projector": self.projector} if self.projector else {})
