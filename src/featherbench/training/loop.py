"""A run from its first epoch to its files: early stopping, checkpoint choice and the test."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import atomic_file, atomic_folder, file_sha256
from featherbench.core.study import Score
from featherbench.core.terminal import progress
from featherbench.core.versions import library_versions
from featherbench.data.store import Store, load_split, open_store
from featherbench.models.build import build_model, lift_squeezenet_head, load_weights
from featherbench.models.weights import build_pretrained
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import (
    CHECKPOINT_VERSION,
    RUN_FILE,
    UNLABELLED_FILE,
    Environment,
    Epoch,
    Run,
    predictions_file,
)
from featherbench.training.distillation import DistillationTrainer
from featherbench.training.job import Job, JobFiles
from featherbench.training.resume import State, load_state, save_state
from featherbench.training.trainer import Rows, Trainer


def best_epoch(history: list[Epoch], score: Score) -> int:
    """The epoch with the best validation score. Macro F1, then top-1, then age break ties."""
    return max(history, key=lambda e: (getattr(e.val, score), e.val.macro_f1, e.val.top1)).epoch


def is_finished(history: list[Epoch], job: Job) -> bool:
    if not history:
        return False
    stalled = len(history) - best_epoch(history, job.score) >= job.duration.patience
    return stalled or len(history) >= job.duration.epochs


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


def train(
    job: Job,
    files: JobFiles,
    state_folder: Path,
    run_folder: Path,
    checkpoint: Path,
    say: Callable[[str], None] = lambda line: print(line, flush=True),
) -> Run:
    """Train a job, going on from any state in ``state_folder``, and write its outputs."""
    store = open_store(files.dataset)
    split = load_split(files.split, store, job.key.seed)
    model = starting_model(job, len(store.info.classes), files.weights)
    trainer = (
        DistillationTrainer(job, model, store, files.lesson, files.unlabelled)
        if files.lesson
        else Trainer(job, model, store.images, store.labels, split["train"])
    )
    try:
        history, best = _fit(trainer, store, split["val"], state_folder, say)
        load_weights(model, best)
        # The test set is first seen here, when the checkpoint is already chosen.
        val, test = (_evaluate(trainer, store, split[name])[0] for name in ("val", "test"))
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "alloc" not in str(
            error
        ):
            raise
        raise FeatherbenchError(
            f"{job.key} ran out of memory on {trainer.backend.device}. Free some and run "
            "`dvc repro` to go on from the last finished epoch, or lower recipe.batch_size or "
            "image_size."
        ) from None

    run = Run(
        **job.key._asdict(),
        library=job.model.library,
        architecture=job.model.architecture,
        weights=job.model.weights,
        teacher=job.model.teaching.teacher.model if job.model.teaching else None,
        classes=list(store.info.classes),
        variant_of=None if job.model.model == job.key.model else job.model.model,
        **job.shape.fields,
        normalization=job.model.normalization,
        score=job.score,
        recipe=job.recipe.model_dump(mode="json"),
        epochs=job.duration.epochs,
        patience=job.duration.patience,
        best_epoch=best_epoch(history, job.score),
        val=val.scores,
        test=test.scores,
        history=history,
        environment=_environment(trainer),
        fingerprint=job.fingerprint,
    )
    with atomic_file(checkpoint) as partial:
        partial.write_bytes(save(best, metadata={"format_version": str(CHECKPOINT_VERSION)}))
    with atomic_folder(run_folder) as partial:
        val.save(predictions_file(partial, "val"))
        test.save(predictions_file(partial, "test"))
        if isinstance(trainer, DistillationTrainer) and files.unlabelled:
            np.save(partial / UNLABELLED_FILE, trainer.unlabelled_fingerprints())
        run.save(partial / RUN_FILE)
    return run


def _fit(
    trainer: Trainer,
    store: Store,
    val_rows: Rows,
    state_folder: Path,
    say: Callable[[str], None],
) -> tuple[list[Epoch], dict[str, Tensor]]:
    job = trainer.job
    history: list[Epoch] = []
    best: dict[str, Tensor] = {}
    if state := load_state(state_folder, trainer.setting):
        history, best = state.history, state.best
        trainer.load_state_dict(state.trainer)
        note(f"{job.key}: resuming after {len(history)} finished epoch(s).")
        del state

    while not is_finished(history, job):
        history.append(next_epoch(trainer, store, val_rows, history))
        if best_epoch(history, job.score) == len(history):
            best = _weights_of(trainer.model)
        save_state(state_folder, State(trainer.setting, trainer.state_dict(), best, history))
        say(epoch_line(job, history[-1]))
    return history, best


def next_epoch(trainer: Trainer, store: Store, val_rows: Rows, history: list[Epoch]) -> Epoch:
    """Train and validate the epoch after ``history``."""
    job, epoch, started = trainer.job, len(history) + 1, time.perf_counter()
    with progress(_label(job, epoch), trainer.steps_per_epoch) as advance:
        if epoch == 1:
            trainer.probe()
        train_loss = trainer.train_epoch(epoch, advance)
        if job.recipe.refresh_batch_norm:
            trainer.refresh_batch_norm()
        val, val_loss = _evaluate(trainer, store, val_rows)
    return Epoch(
        epoch=epoch,
        lr=trainer.learning_rate(epoch) * trainer.optimizer.param_groups[0]["share"],
        train_loss=train_loss,
        val_loss=val_loss,
        val=val.scores,
        seconds=(history[-1].seconds if history else 0) + time.perf_counter() - started,
    )


def epoch_line(job: Job, done: Epoch) -> str:
    return (
        f"{_label(job, done.epoch)}  loss {done.train_loss:.3f}"
        f"  val {job.score} {getattr(done.val, job.score):.2f}  {done.seconds:.1f} s"
    )


def _label(job: Job, epoch: int) -> str:
    return f"{job.key} epoch {epoch}/{job.duration.epochs}"


def _evaluate(trainer: Trainer, store: Store, rows: Rows) -> tuple[Predictions, float]:
    logits, labels = trainer.logits(rows), store.labels[rows]
    smoothing = trainer.recipe.label_smoothing
    loss = cross_entropy(logits, torch.from_numpy(labels), label_smoothing=smoothing)
    ids = [store.ids[row] for row in rows]
    return Predictions.from_logits(store.info.classes, ids, labels, logits.numpy()), loss.item()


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
