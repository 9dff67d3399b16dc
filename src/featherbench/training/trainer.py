"""A model with its optimizer and data: one step, one epoch, one evaluation."""

import math
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain, count
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from featherbench.core.errors import FeatherbenchError, note
from featherbench.data.resolution import fit_images
from featherbench.models.build import build_model, lift_squeezenet_head
from featherbench.models.devices import without_tf32
from featherbench.models.features import Head, find_heads, head_inputs
from featherbench.models.linear_probe import (
    Examples,
    LinearProbe,
    bias_shifts,
    out_of_fold,
    probe_sample,
)
from featherbench.models.threads import share_cores
from featherbench.training.backend import Feed, Images, choose_backend, place
from featherbench.training.cpu import subsample_first, tune_allocator, use_centre_taps
from featherbench.training.cuda_graph import WARMUP_STEPS, GraphedStep
from featherbench.training.job import Job
from featherbench.training.optim import (
    batch_norms,
    freeze,
    parameter_groups,
    rate_share,
    scheduled_rate,
)
from featherbench.training.transforms import Transform, draw

Rows = NDArray[np.int64]

REFRESH_BATCHES = 16
# The first steps fill caches and grow the heap, so they are not timed.
_UNTIMED_STEPS, _MOST_TIMED_STEPS, _TIMED_SECONDS = 2, 40, 1.5


class Trainer:
    """A trainer for one model.

    ``images`` and ``labels`` cover a whole store, and ``rows`` picks its training examples.

    ``check`` is called before every batch, and may raise to stop the work.
    """

    def __init__(
        self, job: Job, model: nn.Module, images: NDArray[np.uint8], labels: Rows, rows: Rows
    ) -> None:
        self.job, self.labels, self.rows = job, labels, rows
        self.check: Callable[[], None] = lambda: None
        share_cores()
        recipe = self.recipe = job.recipe
        if recipe.augment.quarter_turn and job.shape.height != job.shape.width:
            raise FeatherbenchError(
                f"{job.key.model}: recipe.augment.quarter_turn needs a square input, and this is "
                f"{job.shape}. Set it to 0."
            )
        # Dropping the partial batch must leave a tiny dataset something to train on.
        self.batch_size = min(recipe.batch_size, len(rows))
        self.steps_per_epoch = job.epoch_images(len(rows)) // self.batch_size
        backend = self.backend = place(model, choose_backend(job.compute), job.shape)
        device = backend.device
        on_cpu = device.type == "cpu"
        tuned = tune_allocator() if on_cpu else []
        self.model = model
        self.feed = Feed(self._fitted(images), backend)
        self.transform = Transform(job.shape, job.model.normalization, recipe.augment, device)
        self.class_weights = self.feed.send(self._class_weights())

        self.fine_tunes = job.is_only_probed or (recipe.fine_tune and job.model.weights is not None)
        freezes = recipe.frozen > 0 and job.model.weights is not None
        self.heads = self._find_heads() if self.fine_tunes or freezes else []
        head: list[Tensor] = [parameter for layer in self.heads for parameter in layer.parameters()]
        frozen_norms = freeze(model, self._inputs(rows[:2]), recipe.frozen, head) if freezes else []
        # These keep the checkpoint's statistics.
        is_live = not self.fine_tunes or (recipe.live_batch_norm and not job.is_only_probed)
        self.fixed_norms = frozen_norms if is_live else batch_norms(model)

        if on_cpu:
            subsample_first(model)
        centre_taps = on_cpu and use_centre_taps(model)
        groups = parameter_groups(model, head if self.fine_tunes else None)
        if self.fine_tunes:
            passes = (recipe.steps or 0) * self.batch_size / len(rows)
            for group in groups:
                group["share"] *= rate_share(bool(self.live_norms), passes)
        groups += self._more_groups()
        self.trained = [parameter for group in groups for parameter in group["params"]]
        self.optimizer = torch.optim.AdamW(
            groups,
            lr=recipe.lr,
            betas=recipe.betas,
            eps=recipe.eps,
            weight_decay=recipe.weight_decay,
            fused=not backend.is_mps,
            capturable=backend.is_cuda,
        )
        # A graph replays with the address of a rate, so there it must stay one tensor.
        self.graphed_lr = torch.zeros(len(groups), device=device) if backend.is_cuda else None
        self.scaler = torch.amp.GradScaler("cuda", enabled=backend.precision == "fp16")
        self.step = GraphedStep(self._step, model) if backend.is_cuda else self._step
        used = {
            "channels_last": backend.channels_last,
            "fused_adamw": not backend.is_mps,
            "centre_taps": centre_taps,
            "resident_data": self.feed.resident is not None,
        }
        self._fast_paths = [name for name, on in used.items() if on] + tuned

    @property
    def fast_paths(self) -> list[str]:
        """The speed-ups in use. A graph counts once it has been captured."""
        graphed = isinstance(self.step, GraphedStep) and self.step.was_captured
        return [*self._fast_paths, "cuda_graph"] if graphed else self._fast_paths

    @property
    def setting(self) -> str:
        return f"{self.backend.device.type} in {self.backend.precision}"

    def _fitted(self, images: NDArray[np.uint8]) -> Images:
        return fit_images(images, self.job.shape)

    def _more_groups(self) -> list[dict[str, Any]]:
        """Return parameters that train beside the model's."""
        return []

    def _targets(self, rows: Rows) -> NDArray[Any]:
        return self.labels[rows]

    def _find_heads(self) -> list[Head]:
        classes = self.logits(self.rows[:1]).shape[1]
        return find_heads(
            self.model, build_model(self.job.model.model, classes + 1, self.job.shape)
        )

    def probe(self) -> None:
        """Fit the new head to the pretrained features, under ``fine_tune``. Call it first."""
        if not self.fine_tunes:
            return
        drawn, stands_for = probe_sample(self.labels[self.rows], self.job.key.seed)
        usable = self.head_examples(self.rows[drawn], stands_for)
        is_balanced = self.job.is_only_probed and self.recipe.balances
        for head, examples in usable.items():
            set_head(head, examples, self.recipe.label_smoothing, is_balanced)
        if usable:
            lift_squeezenet_head(self.model, self.recipe.squeezenet_bias)
        elif self.job.is_only_probed:
            raise FeatherbenchError(
                f"{self.job.key.model} has no linear head to probe. Set recipe.probe_only to false."
            )
        else:
            note(f"note: {self.job.key.model} has no linear head to probe, so its own is trained.")

    def head_examples(
        self, rows: Rows, weights: NDArray[Any] | float = 1, groups: list[str] | None = None
    ) -> dict[Head, Examples]:
        """Return the features that each linear head is given for these images, to probe."""
        labels = self.labels[rows]
        weighed = weights * self.class_weights.cpu().numpy()[labels] * self._chances(rows)
        return {
            head: Examples.of(features.numpy(), labels, len(head.weight), groups, weighed)
            for head, features in head_inputs(self.heads, lambda: self.logits(rows)).items()
            if len(features) == len(rows)
        }

    def learning_rate(self, epoch: int, step: int = 0) -> float:
        """Return the schedule's rate at a step of an epoch.

        Epochs count from 1, and steps from 0.
        """
        done = (epoch - 1) * self.steps_per_epoch + step
        return scheduled_rate(self.recipe, self.job.duration.epochs, self.steps_per_epoch, done)

    def batches(self, epoch: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield an epoch's images, targets and augmentation draws.

        They follow from the seed and the epoch.
        """
        rng = np.random.default_rng([self.job.key.seed, epoch])
        torch.manual_seed(int(rng.integers(2**63)))
        passes = math.ceil(self.steps_per_epoch * self.batch_size / len(self.rows))
        order = np.concatenate([self._drawn(rng) for _ in range(passes)])
        _, height, width, _ = self.feed.images.shape
        augment = self.recipe.augment
        if self.job.shape.height != self.job.shape.width:
            # Crops of an oblong input are to be about as oblong as it is.
            ratios = tuple(ratio * width / height for ratio in augment.crop_ratio)
            augment = augment.model_copy(update={"crop_ratio": ratios})
        draws = self.feed.send(draw(rng, len(order), height, width, augment))
        for step in range(self.steps_per_epoch):
            batch = slice(step * self.batch_size, (step + 1) * self.batch_size)
            rows = order[batch]
            yield self.feed[rows], self.feed.send(self._targets(rows)), draws[batch]

    def steps(self, epoch: int) -> Iterator[Tensor]:
        """Train through an epoch, yielding each step's loss as a tensor on the device."""
        self.model.train()
        for norm in self.fixed_norms:
            norm.eval()
        for step, batch in enumerate(self.batches(epoch)):
            for index, group in enumerate(self.optimizer.param_groups):
                lr = group["share"] * self.learning_rate(epoch, step)
                group["lr"] = lr if self.graphed_lr is None else self.graphed_lr[index].fill_(lr)
            self._between_batches()
            yield self.step(*batch)

    def train_epoch(self, epoch: int, advance: Callable[[float], None]) -> float:
        """Return the epoch's mean loss. An accelerator is read once, at the end."""
        total = torch.zeros((), device=self.backend.device)
        for loss in self.steps(epoch):
            total += loss
            advance(1)
            if total.is_cpu and not total.isfinite():
                break
        self._require_finite(total, f"the training loss in epoch {epoch}")
        return total.item() / self.steps_per_epoch

    def step_seconds(self) -> float:
        """Time a few steps. They move the weights, so use a trainer that is thrown away."""
        ends: list[float] = []
        untimed = _UNTIMED_STEPS + WARMUP_STEPS * self.backend.is_cuda
        for loss in chain.from_iterable(map(self.steps, count(1))):
            loss.item()
            ends.append(time.perf_counter())
            timed = len(ends) - untimed
            if timed >= _MOST_TIMED_STEPS or (timed > 1 and ends[-1] > ends[0] + _TIMED_SECONDS):
                break
        return (ends[-1] - ends[untimed - 1]) / timed

    def _step(self, images: Tensor, targets: Tensor, draws: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        with without_tf32():
            loss = self._loss(self.transform.train(images, draws), targets)
            self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(
            self.trained, self.recipe.clip_norm, foreach=not self.backend.is_mps
        )
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.detach()

    def _loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Return the loss on a batch.

        A target is a class's number, or every class's probability.
        """
        with self.backend.autocast():
            output = self.model(inputs.contiguous(memory_format=self.backend.memory_format))
        # Some models add auxiliary logits in training.
        logits = output[0] if isinstance(output, tuple | list) else output
        losses = cross_entropy(
            logits.float(), targets, label_smoothing=self.recipe.label_smoothing, reduction="none"
        )
        # cross_entropy's own `weight` would also tilt the smoothed targets towards rare classes.
        soft = targets.is_floating_point()
        return (
            losses * (targets @ self.class_weights if soft else self.class_weights[targets])
        ).mean()

    def _class_weights(self) -> NDArray[np.float32]:
        # Classes that are drawn equally often need no weights.
        weighs = self.recipe.class_weights and not self.recipe.oversample
        return (self._rarities if weighs else np.ones(len(self._rarities))).astype(np.float32)

    def _drawn(self, rng: np.random.Generator) -> Rows:
        """Draw the rows of one pass."""
        if not self.recipe.oversample:
            return rng.permutation(self.rows)
        chances = self._chances(self.rows)
        return rng.choice(self.rows, len(self.rows), p=chances / chances.sum())

    def _chances(self, rows: Rows) -> NDArray[Any]:
        """Return how many times a pass draws each of these images, on average."""
        if self.recipe.oversample:
            return self._rarities[self.labels[rows]]
        return np.ones(len(rows), np.float32)

    @cached_property
    def _rarities(self) -> NDArray[np.float64]:
        counts = np.bincount(self.labels[self.rows])
        return len(self.rows) / (np.count_nonzero(counts) * np.maximum(counts, 1))

    @property
    def live_norms(self) -> list[Any]:
        return [norm for norm in batch_norms(self.model) if norm not in self.fixed_norms]

    @torch.no_grad()
    def refresh_batch_norm(self, batches: int = REFRESH_BATCHES) -> None:
        """Set running statistics from training images; in a short run they lag far behind."""
        norms = self.live_norms
        if not norms:
            return
        momenta = [norm.momentum for norm in norms]
        self.model.eval()
        for norm in norms:
            norm.reset_running_stats()
            norm.train().momentum = None
        batches = min(batches, len(self.rows) // self.batch_size)
        sample = self._drawn(np.random.default_rng(self.job.key.seed))
        for rows in sample[: batches * self.batch_size].reshape(batches, -1):
            self._infer(rows)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum

    @torch.no_grad()
    def logits(self, rows: Rows) -> Tensor:
        """Evaluate in FP32, as an exported model will be."""
        self.model.eval()
        size = self.recipe.eval_batch_size
        logits = torch.cat([self._infer(rows[at : at + size]) for at in range(0, len(rows), size)])
        self._require_finite(logits, "the model's output")
        return logits.cpu()

    def _inputs(self, rows: Rows) -> Tensor:
        inputs = self.transform.evaluate(self.feed[rows])
        return inputs.contiguous(memory_format=self.backend.memory_format)

    def _between_batches(self) -> None:
        self.check()
        share_cores()

    def _infer(self, rows: Rows) -> Tensor:
        self._between_batches()
        with without_tf32():
            logits: Tensor = self.model(self._inputs(rows))
        return logits

    def _require_finite(self, values: Tensor, what: str) -> None:
        if not values.isfinite().all():
            half = self.backend.precision == "fp16"
            overflow = ", or set compute.precision to fp32" if half else ""
            raise FeatherbenchError(
                f"{self.job.key}: {what} is not finite (NaN or infinite), so training has "
                f"diverged. Lower recipe.lr, which is {self.recipe.lr}{overflow}."
            )

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._stateful().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful().items():
            part.load_state_dict(state[name])

    def _stateful(self) -> dict[str, Any]:
        return {"model": self.model, "optimizer": self.optimizer, "scaler": self.scaler}


@torch.no_grad()
def set_head(head: Head, examples: Examples, smoothing: float, is_balanced: bool = False) -> None:
    """Write a linear probe into a head, so that how its library starts it no longer matters."""
    probe = LinearProbe.fit(examples, smoothing=smoothing, with_bias=head.bias is not None)
    head.weight.copy_(torch.from_numpy(probe.weight).view(head.weight.shape))
    if head.bias is not None:
        head.bias.copy_(torch.from_numpy(probe.bias))
        if is_balanced:
            logits = out_of_fold(examples, smoothing=smoothing)
            head.bias += torch.from_numpy(bias_shifts(logits, examples.labels)).to(head.bias)
