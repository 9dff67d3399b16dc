"""A trainer that learns from a teacher's lesson, on labelled and unlabelled images alike."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from featherbench.core.errors import note
from featherbench.data.fingerprints import fingerprints_of
from featherbench.data.images import resize
from featherbench.data.resolution import fit_images
from featherbench.data.store import Store
from featherbench.models.heads import head_inputs
from featherbench.teacher.lesson import open_lesson
from featherbench.training.bridges import Bridges
from featherbench.training.feed import Images, Joined
from featherbench.training.job import Job
from featherbench.training.trainer import Rows, Trainer

_BRIDGE_SHARE = 0.1
_BRIDGE_IMAGES = 512
_LEAST_STEPS = 500
_MOST_PASSES = 3


def epoch_images(count: int, epochs: int, batch_size: int) -> int:
    """How many a student is shown in an epoch. Few are repeated, as it needs more steps."""
    return min(max(count, _LEAST_STEPS * batch_size // epochs), _MOST_PASSES * count)


class Student(Trainer):
    """It learns the teacher's probabilities, and through ``bridges`` its features."""

    def __init__(
        self, job: Job, model: nn.Module, store: Store, lesson: Path, unlabelled: Path | None
    ) -> None:
        self.lesson, self.unlabelled = open_lesson(lesson), unlabelled
        rows, self._labelled = np.array(self.lesson["row"]), store.info.count
        # The rows of held-out images stay 0, so that none of their labels gets in here.
        labels = np.zeros(max(store.info.count, rows.max() + 1), np.int64)
        labels[rows] = self.lesson["target"].argmax(1)
        self.bridges: Bridges | None = None
        super().__init__(job, model, store.images, labels, rows)

    def _epoch_images(self) -> int:
        return epoch_images(len(self.rows), self.job.duration.epochs, self.batch_size)

    def _fitted(self, images: NDArray[np.uint8]) -> Images:
        if not self.unlabelled:
            return super()._fitted(images)
        self._further = np.memmap(self.unlabelled, np.uint8, "r").reshape(-1, *images.shape[1:])
        return Joined(fit_images(images, self.job.shape), fit_images(self._further, self.job.shape))

    def unlabelled_fingerprints(self) -> NDArray[np.uint8]:
        """Of the further photos that it learns from, so that `evaluate` can tell them."""
        rows = self.rows[self.rows >= self._labelled] - self._labelled
        images = (Image.fromarray(self._further[row]) for row in rows)
        return fingerprints_of(resize(image, self.job.shape) for image in images)

    def _more_groups(self) -> list[dict[str, Any]]:
        found = head_inputs(self.heads or self._find_heads(), lambda: self.logits(self.rows[:2]))
        if not (usable := [head for head, given in found.items() if len(given) == 2]):
            note(f"note: {self.job.key.model} has no linear head, so it learns probabilities only.")
            return []
        example, width = self._inputs(self.rows[:2]), self.lesson["features"].shape[1]
        self.bridges = Bridges(self.model, usable[0], example, width).to(self.backend.device)
        return [{"params": list(self.bridges.parameters()), "share": _BRIDGE_SHARE}]

    def probe(self) -> None:
        super().probe()
        if not self.bridges:
            return
        drawn = np.random.default_rng(self.job.key.seed).permutation(len(self.rows))
        drawn = np.sort(drawn[:_BRIDGE_IMAGES])
        rows, features = self.rows[drawn], self.lesson["features"][drawn].astype(np.float32)
        size = self.recipe.eval_batch_size
        self.bridges.fit(lambda part: self.logits(rows[part]), torch.from_numpy(features), size)

    def _class_weights(self) -> NDArray[np.float32]:
        weights = super()._class_weights()
        return np.pad(weights, (0, self.lesson["target"].shape[1] - len(weights)))

    def _targets(self, rows: Rows) -> NDArray[Any]:
        records = self.lesson[np.searchsorted(self.rows, rows)]
        return np.concatenate([records["target"], records["features"]], axis=1)

    def _loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        classes = self.lesson["target"].shape[1]
        loss = super()._loss(inputs, targets[:, :classes])
        if not self.bridges:
            return loss
        # This adds its gradient but not its value, so the loss compares with the validation loss.
        apart = self.bridges.loss(targets[:, classes:])
        return loss + (apart - apart.detach())

    def _stateful(self) -> dict[str, Any]:
        return super()._stateful() | ({"bridges": self.bridges} if self.bridges else {})
