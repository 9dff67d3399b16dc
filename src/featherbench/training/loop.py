"""A run from its first epoch to its files: early stopping, checkpoint choice and the test."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from featherbench.core.config import Augment
from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import atomic_file, atomic_folder, file_sha256
from featherbench.core.terminal import detail, progress, spending
from featherbench.core.versions import library_versions
from featherbench.data.store import Store, load_split, open_store
from featherbench.models.build import build_model, lift_squeezenet_head, load_weights
from featherbench.models.weights import build_pretrained
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import (
    CHECKPOINT_VERSION,
    RUN_FILE,
    UNLABELLED_FILE,
    VALIDATED,
    VALIDATED_CHECKPOINT,
    Environment,
    Epoch,
    Run,
    predictions_file,
)
from featherbench.training.distillation import DistillationTrainer
from featherbench.training.invariance import settle
from featherbench.training.job import Job, JobFiles
from featherbench.training.resume import Refit, State, load_state, save_state
from featherbench.training.trainer import Rows, Trainer

_MOST_SAMPLED_VALIDATION = 1000


def train(
    job: Job,
    files: JobFiles,
    state_folder: Path,
    run_folder: Path,
    checkpoint: Path,
    say: Callable[[str], None] = lambda line: print(line, flush=True),
) -> Run:
    """Train a job, going on from any state in ``state_folder``, and write its outputs."""
    with spending("training"):
        training = Training(job, files, state_folder)
        while not training.is_finished:
            say(training.train_epoch(state_folder))
        if training.needs_refit:
            say(training.refit(state_folder))
        return training.finish(run_folder, checkpoint)


class Training:
    """A run in progress. It saves its state after each epoch, so it can stop and go on.

    A search trains its trials an epoch at a time, and the study's stage takes up the same state.
    """

    def __init__(self, job: Job, files: JobFiles, state_folder: Path) -> None:
        self.job, self.files = job, files
        self.store, self.split = open_data(job, files)
        settled, self.settled = with_settled_augment(job.validated, files)
        self.trainer = make_trainer(settled, files, self.store, self.split["train"])
        self.state = State(self.trainer.setting, {}, {}, [], None)
        if saved := load_state(state_folder, self.trainer.setting):
            self.state = saved
            if not self.is_finished:
                self.trainer.load_state_dict(saved.trainer)
                detail(f"{job.key}: resuming after {len(saved.history)} finished epoch(s).")

    @property
    def is_finished(self) -> bool:
        return is_finished(self.state.history, self.job)

    @property
    def needs_refit(self) -> bool:
        steps, done = self.job.recipe.refit_steps, self.state.refit
        return bool(steps) and not (done and done["steps"] == steps)

    def train_epoch(self, state_folder: Path) -> str:
        """Train and validate the next epoch, save the state, and return a line about it."""
        job, trainer, before = self.job, self.trainer, self.state.history
        number, started = len(before) + 1, time.perf_counter()
        label = f"{job.key} epoch {number}/{job.duration.epochs}"
        with self._explaining_lack_of_memory(), progress(label, trainer.steps_per_epoch) as advance:
            if number == 1:
                trainer.probe()
            if job.is_only_probed:
                train_loss = self._evaluate("train")[1]
            else:
                train_loss = trainer.train_epoch(number, advance)
            if job.recipe.refresh_batch_norm:
                trainer.refresh_batch_norm()
            val, val_loss = self._evaluate("val")
        epoch = Epoch(
            epoch=number,
            lr=trainer.learning_rate(number) * trainer.optimizer.param_groups[0]["share"],
            train_loss=train_loss,
            val_loss=val_loss,
            val=val.scores,
            seconds=(before[-1].seconds if before else 0) + time.perf_counter() - started,
        )
        history, best = [*before, epoch], self.state.best
        if best_epoch(history, job) == number:
            best = _weights_of(trainer.model)
        resumable = {} if is_finished(history, job) else trainer.state_dict()
        self.state = State(trainer.setting, resumable, best, history, _environment(trainer))
        save_state(state_folder, self.state)
        return (
            f"{label}  loss {train_loss:.3f}  val {job.score} {getattr(epoch.val, job.score):.2f}"
            f"  {epoch.seconds:.1f} s"
        )

    def refit(self, state_folder: Path) -> str:
        """Train again from the start, on the training and validation images. Return a line."""
        started, steps = time.perf_counter(), self.job.recipe.refit_steps
        assert steps
        job = self.trainer.job.with_recipe({"steps": steps})
        files = replace(self.files, soft_targets=self.files.refit_targets)
        rows = np.union1d(self.split["train"], self.split["val"])
        label = f"{job.key} again, with the validation images too: {steps:,} steps"
        with self._explaining_lack_of_memory(), progress(label, steps) as advance:
            trainer = make_trainer(job, files, self.store, rows)
            trainer.check = self.trainer.check
            trainer.probe()
            for epoch in range(0 if job.is_only_probed else job.duration.epochs):
                trainer.train_epoch(epoch + 1, advance)
            if job.recipe.refresh_batch_norm:
                trainer.refresh_batch_norm()
        seconds = time.perf_counter() - started
        refit = Refit(steps=steps, seconds=seconds, weights=_weights_of(trainer.model))
        self.state = replace(self.state, refit=refit)
        save_state(state_folder, self.state)
        return f"{label}  {seconds:.1f} s"

    def finish(self, run_folder: Path, checkpoint: Path) -> Run:
        """Score the kept weights, and write the run. Only this sees the test set."""
        state, weights = self.state, self.state.best
        with self._explaining_lack_of_memory(), atomic_folder(run_folder) as partial:
            load_weights(self.trainer.model, weights)
            val, test = self._evaluate("val")[0], self._evaluate("test")[0]
            run = self._record(val, test)
            if self.job.recipe.refit_steps:
                assert state.refit
                self._write(partial / VALIDATED, run, val, test)
                _save_checkpoint(partial / VALIDATED / VALIDATED_CHECKPOINT, weights)
                load_weights(self.trainer.model, weights := state.refit["weights"])
                test, refit = self._evaluate("test")[0], state.refit
                run = run.model_copy(
                    update={
                        "recipe": run.recipe | {"refit_steps": refit["steps"]},
                        "refit_seconds": refit["seconds"],
                        "test": test.scores,
                        "fingerprint": self.job.fingerprint,
                    }
                )
            _save_checkpoint(checkpoint, weights)
            self._write(partial, run, val, test)
        return run

    def _record(self, val: Predictions, test: Predictions) -> Run:
        job, state = self.job, self.state
        assert state.environment
        return Run(
            **job.key._asdict(),
            library=job.model.library,
            architecture=job.model.architecture,
            weights=job.model.weights,
            teacher=job.model.teaching.teacher.model if job.model.teaching else None,
            classes=list(self.store.info.classes),
            variant_of=None if job.model.model == job.key.model else job.model.model,
            **job.shape.fields,
            normalization=job.model.normalization,
            score=job.score,
            recipe=self.trainer.recipe.model_dump(mode="json"),
            settled=self.settled,
            epochs=job.duration.epochs,
            patience=job.duration.patience,
            best_epoch=best_epoch(state.history, job),
            val=val.scores,
            test=test.scores,
            history=state.history,
            environment=state.environment,
            fingerprint=job.validated.fingerprint,
        )

    def _write(self, folder: Path, run: Run, val: Predictions, test: Predictions) -> None:
        val.save(predictions_file(folder, "val"))
        test.save(predictions_file(folder, "test"))
        if isinstance(self.trainer, DistillationTrainer) and self.trainer.unlabelled:
            np.save(folder / UNLABELLED_FILE, self.trainer.unlabelled_fingerprints())
        run.save(folder / RUN_FILE)

    def _evaluate(self, split: str) -> tuple[Predictions, float]:
        store, rows = self.store, self.split[split]
        logits, labels = self.trainer.logits(rows), store.labels[rows]
        smoothing = self.job.recipe.label_smoothing
        loss = cross_entropy(logits, torch.from_numpy(labels), label_smoothing=smoothing).item()
        ids = [store.ids[row] for row in rows]
        return Predictions.from_logits(store.info.classes, ids, labels, logits.numpy()), loss

    @contextmanager
    def _explaining_lack_of_memory(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            # torch's CPU allocator raises a plain RuntimeError.
            if isinstance(error, MemoryError | torch.OutOfMemoryError) or "alloc" in str(error):
                raise FeatherbenchError(
                    f"{self.job.key} ran out of memory on {self.trainer.backend.device}. Free some "
                    "and run `dvc repro` to go on from the last finished epoch, or lower "
                    "recipe.batch_size or image_size."
                ) from None
            raise


def best_epoch(history: list[Epoch], job: Job) -> int:
    """Return the epoch whose weights are kept: with no patience the last, and else the best.

    The best has the highest validation score. Macro F1, top-1 and then age break ties.
    """
    if job.duration.patience is None:
        return len(history)
    return max(history, key=lambda e: (getattr(e.val, job.score), e.val.macro_f1, e.val.top1)).epoch


def is_finished(history: list[Epoch], job: Job) -> bool:
    if not history:
        return False
    stalled = len(history) - best_epoch(history, job) >= (job.duration.patience or math.inf)
    return stalled or len(history) >= job.duration.epochs


def with_settled_augment(job: Job, files: JobFiles) -> tuple[Job, str | None]:
    """Return the job with no ``auto`` left in its recipe, and a sentence about any that it had."""
    if job.is_only_probed or not (augment := job.recipe.augment).unsettled:
        return job, None
    is_square = job.shape.height == job.shape.width
    found, text = _settled(
        augment.model_dump_json(), is_square, files.dataset, files.split, job.data_sha256
    )
    return job.with_recipe({"augment": found.model_dump()}), text


@lru_cache(16)
def _settled(
    given: str, is_square: bool, dataset: Path, split: Path, _unchanged_while: str
) -> tuple[Augment, str]:
    store, augment = open_store(dataset), Augment.model_validate_json(given)
    sides = load_split(split, store, seed=0)  # Every seed has the same test images.
    found = settle(augment, store, np.union1d(sides["train"], sides["val"]), is_square)
    detail(found.text)
    return found.augment, found.text


def starting_model(job: Job, num_classes: int, weights_file: Path | None) -> nn.Module:
    torch.manual_seed(job.key.seed)
    weights = job.model.weights
    if weights is None:
        model = build_model(job.model.model, num_classes, job.shape)
    elif weights_file and file_sha256(weights_file) == weights.sha256:
        model = build_pretrained(
            job.model.model, num_classes, job.shape, weights.source, weights_file
        )
    else:
        raise FeatherbenchError(
            f"{weights.source} has changed since this run was planned. Run `dvc repro` again."
        )
    lift_squeezenet_head(model, job.recipe.squeezenet_bias)
    return model


def make_trainer(job: Job, files: JobFiles, store: Store, rows: Rows) -> Trainer:
    model = starting_model(job, len(store.info.classes), files.weights)
    if files.soft_targets:
        return DistillationTrainer(job, model, store, files.soft_targets, files.unlabelled)
    return Trainer(job, model, store.images, store.labels, rows)


def open_data(job: Job, files: JobFiles) -> tuple[Store, dict[str, Rows]]:
    """Return a job's store, and its rows by split. A sample has no test images."""
    store = open_store(files.dataset)
    split = load_split(files.split, store, job.key.seed)
    if job.most_images is None:
        return store, split
    train = thinned(split["train"], store.labels, job.most_images)
    rows = np.concatenate([train, thinned(split["val"], store.labels, _MOST_SAMPLED_VALIDATION)])
    sample = Store(
        store.info,
        np.asarray(store.images[rows]),
        [store.ids[row] for row in rows],
        store.labels[rows],
        [store.groups[row] for row in rows],
        [store.examples[row] for row in rows],
    )
    return sample, {"train": np.arange(len(train)), "val": np.arange(len(train), len(rows))}


def thinned(rows: Rows, labels: Rows, most: int) -> Rows:
    """Keep about ``most`` of the rows, in order, with the classes' proportions and none lost."""
    own = labels[rows]
    places = np.empty(len(rows))
    for label in np.unique(own):
        count = np.count_nonzero(own == label)
        places[own == label] = np.random.default_rng(int(label)).permutation(count) / count
    return rows[places < most / len(rows)]


def _save_checkpoint(file: Path, weights: dict[str, Tensor]) -> None:
    with atomic_file(file) as partial:
        partial.write_bytes(save(weights, metadata={"format_version": str(CHECKPOINT_VERSION)}))


def _weights_of(model: nn.Module) -> dict[str, Tensor]:
    return {
        name: tensor.to("cpu", copy=True).contiguous()
        for name, tensor in model.state_dict().items()
    }


def _environment(trainer: Trainer) -> Environment:
    device = trainer.backend.device.type
    return Environment(
        device=f"cuda ({torch.cuda.get_device_name()})" if device == "cuda" else device,
        threads=torch.get_num_threads(),
        precision=trainer.backend.precision,
        fast_paths=trainer.fast_paths,
        versions=library_versions(),
    )
