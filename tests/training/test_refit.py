"""A second training that has the validation images too, and what a run's steps are shown."""

import numpy as np
from safetensors.numpy import load_file

from featherbench.data.store import load_split, open_store
from featherbench.runs.records import VALIDATED, VALIDATED_CHECKPOINT, load_run
from featherbench.training.backend import Feed
from featherbench.training.trainer import Trainer


def rows_trained_on(monkeypatch):
    """Return a list that gets the rows of each step, and of each pass that sets batch norm."""
    seen, read = [], Feed.__getitem__

    def watched(method):
        def run(trainer, *arguments):
            with monkeypatch.context() as patch:
                patch.setattr(Feed, "__getitem__", lambda s, r: seen.append(r) or read(s, r))
                return method(trainer, *arguments)

        return run

    for name in ("train_epoch", "refresh_batch_norm"):
        monkeypatch.setattr(Trainer, name, watched(getattr(Trainer, name)))
    return seen


def test_a_refit_learns_from_the_validation_images_and_never_from_the_test(bench, monkeypatch):
    plain, refitted = bench(), bench({"recipe.refit_steps": 18})
    split = load_split(plain.files.split, open_store(plain.files.dataset))
    seen = rows_trained_on(monkeypatch)
    first = plain.train()
    assert set(np.concatenate(seen)) == set(split["train"])
    second = refitted.train()
    assert set(np.concatenate(seen)) == {*split["train"], *split["val"]}

    before = refitted.folder / VALIDATED
    assert (second.val, load_run(before).test) == (first.val, first.test)
    assert (before / VALIDATED_CHECKPOINT).read_bytes() == plain.checkpoint.read_bytes()
    weights = [load_file(each.checkpoint)["0.weight"] for each in (plain, refitted)]
    assert not np.allclose(*weights)


def test_steps_are_shared_among_the_epochs_and_few_photos_are_repeated(bench):
    assert bench({"recipe.steps": 30}).trainer().steps_per_epoch == 10
    assert bench({"schedules.scratch.min_steps": 60}).trainer().steps_per_epoch == 20
    assert bench({"schedules.scratch.min_steps": 3}).trainer().steps_per_epoch == 42 // 8


def test_oversampling_shows_a_rare_class_as_often_as_a_common_one(bench):
    own = bench({"recipe.oversample": True, "recipe.steps": 300}).trainer()
    labels = (np.arange(len(own.labels)) == own.rows[0]).astype(np.int64)
    trainer = Trainer(own.job, own.model, own.feed.images, labels, own.rows)
    shown = np.concatenate([targets for _, targets, _ in trainer.batches(1)])
    assert 0.45 < shown.mean() < 0.55
