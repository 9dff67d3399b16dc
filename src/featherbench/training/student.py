"""A trainer that learns from a teacher's lesson, on labelled and unlabelled images alike."""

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
from featherbench.models.heads import head_inputs, pooled_input
from featherbench.teacher.lesson import open_lesson
from featherbench.training.feed import Images, Joined
from featherbench.training.job import Job
from featherbench.training.trainer import Rows, Trainer

# The weight of matching the teacher's features, beside that of matching its probabilities.
_FEATURES_WEIGHT = 3.0
_BRIDGE_SHARE = 0.1
_BRIDGE_IMAGES = 512
_LEAST_STEPS = 500
_MOST_PASSES = 3


def epoch_images(count: int, epochs: int, batch_size: int) -> int:
    """How many a student is shown in an epoch. Few are repeated, as it needs more steps."""
    return min(max(count, _LEAST_STEPS * batch_size // epochs), _MOST_PASSES * count)


class Student(Trainer):
    """The ``bridge`` maps what the head is given to the teacher's features. It is not shipped."""

    def __init__(
        self, job: Job, model: nn.Module, store: Store, lesson: Path, unlabelled: Path | None
    ) -> None:
        self.lesson, self.unlabelled = open_lesson(lesson), unlabelled
        rows, self._labelled = np.array(self.lesson["row"]), store.info.count
        # The rows of held-out images stay 0, so that none of their labels gets in here.
        labels = np.zeros(max(store.info.count, rows.max() + 1), np.int64)
        labels[rows] = self.lesson["target"].argmax(1)
        self.bridge: nn.Linear | None = None
        self.given: list[Tensor] = []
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
        self.head = usable[0]
        self.head.register_forward_pre_hook(self._keep)
        bridge = nn.Linear(found[self.head].shape[1], self.lesson["features"].shape[1])
        self.bridge = bridge.to(self.backend.device)
        return [{"params": list(bridge.parameters()), "share": _BRIDGE_SHARE}]

    def probe(self) -> None:
        """The bridge starts as a ridge regression, so that it does not pull features at random."""
        super().probe()
        if not self.bridge:
            return
        drawn = np.random.default_rng(self.job.key.seed).permutation(len(self.rows))
        drawn = np.sort(drawn[:_BRIDGE_IMAGES])
        (given,) = head_inputs([self.head], lambda: self.logits(self.rows[drawn])).values()
        wanted = torch.from_numpy(self.lesson["features"][drawn].astype(np.float32))
        centre = given.mean(0)
        away = given - centre
        ridge = (away.square().sum(1).mean() + 1e-6) * torch.eye(len(away))
        weight = torch.linalg.solve(away @ away.T + ridge, wanted).T @ away
        self.bridge.load_state_dict({"weight": weight, "bias": -weight @ centre})

    def _keep(self, head: Any, inputs: tuple[Tensor, ...]) -> None:
        self.given = [pooled_input(head, inputs[0])]

    def _class_weights(self) -> NDArray[np.float32]:
        weights = super()._class_weights()
        return np.pad(weights, (0, self.lesson["target"].shape[1] - len(weights)))

    def _targets(self, rows: Rows) -> NDArray[Any]:
        records = self.lesson[np.searchsorted(self.rows, rows)]
        return np.concatenate([records["target"], records["features"]], axis=1)

    def _loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        classes = self.lesson["target"].shape[1]
        loss = super()._loss(inputs, targets[:, :classes])
        if not self.bridge:
            return loss
        alike = cosine_similarity(self.bridge(self.given.pop().float()), targets[:, classes:])
        return loss + _FEATURES_WEIGHT * (1 - alike).mean()

    def _stateful(self) -> dict[str, Any]:
        return super()._stateful() | ({"bridge": self.bridge} if self.bridge else {})
