import platform

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from sklearn import metrics

from benchmarks.training_setups import adamw_settings, plain_steps
from featherbench.core.config import Duration
from featherbench.core.errors import FeatherbenchError
from featherbench.data.store import IMAGES_FILE, load_split, open_store
from featherbench.runs.predictions import Scores
from featherbench.runs.records import Epoch
from featherbench.training.backend import upload
from featherbench.training.job import Job
from featherbench.training.loop import best_epoch, starting_model
from featherbench.training.trainer import Trainer
from tests.tiny import epochs_in

HARD = {"classes": 12, "per_class": 12}


def only(model):
    return {"study.scratch": [model], "model": model, "reference": model}


def test_a_run_learns_and_records_its_history_and_provenance(bench):
    study = bench()
    run = study.train()
    assert run.test.top1 > 80
    assert [epoch for _, epoch in epochs_in("\n".join(study.lines))] == [1, 2, 3]
    assert np.all(np.diff([0] + [epoch.seconds for epoch in run.history]) > 0)
    assert (run.seed, run.weights, run.environment.device) == (42, None, "cpu")
    assert run.environment.versions["torch"] == torch.__version__.partition("+")[0]
    assert {"channels_last", "fused_adamw"} <= set(run.environment.fast_paths)


def test_recorded_scores_equal_scikit_learns_on_the_stored_predictions(bench):
    study = bench(**HARD)
    run = study.train()
    for split, scores in (("val", run.val), ("test", run.test)):
        table = pd.read_csv(study.folder / f"{split}_predictions.csv")
        pair = table.label, table.prediction
        assert 0 < scores.top1 < 100
        assert scores.top1 == pytest.approx(100 * metrics.accuracy_score(*pair))
        assert scores.macro_f1 == pytest.approx(100 * metrics.f1_score(*pair, average="macro"))
    assert run.val == run.history[run.best_epoch - 1].val


def test_the_same_seed_gives_the_same_checkpoint_and_another_seed_does_not(bench):
    first, again, other = bench(), bench(), bench({"study.seeds": [1]})
    for study in (first, again, other):
        study.train()
    assert first.results() == again.results()
    assert first.checkpoint.read_bytes() != other.checkpoint.read_bytes()


def test_the_test_images_play_no_part_in_the_checkpoint(bench):
    clean, spoiled = bench(**HARD), bench(**HARD)
    store = open_store(spoiled.files.dataset)
    pixels = np.array(store.images)
    pixels[load_split(spoiled.files.split, store)["test"]] = 0
    pixels.tofile(spoiled.files.dataset / IMAGES_FILE)
    assert clean.train().test != spoiled.train().test
    assert clean.checkpoint.read_bytes() == spoiled.checkpoint.read_bytes()


def test_the_checkpoint_is_the_best_score_and_macro_f1_breaks_ties():
    def epoch(number, top1, macro_f1, balanced):
        val = Scores(top1=top1, top5=None, macro_f1=macro_f1, balanced_accuracy=balanced)
        return Epoch(epoch=number, lr=1, train_loss=1, val_loss=1, val=val, seconds=1)

    history = [
        epoch(1, 80, 70, 90),
        epoch(2, 80, 75, 60),
        epoch(3, 80, 75, 60),
        epoch(4, 79, 78, 0),
    ]

    def kept(score, patience=5):
        duration = Duration(epochs=4, patience=patience)
        return best_epoch(history, Job.model_construct(score=score, duration=duration))

    assert [kept(score) for score in ("top1", "macro_f1", "balanced_accuracy")] == [2, 4, 1]
    assert kept("top1", patience=None) == 4


def test_patience_ends_a_run_and_the_best_epochs_weights_are_kept(bench):
    study = bench({"schedules.scratch": {"epochs": 30, "patience": 2}})
    run = study.train()
    assert len(run.history) == run.best_epoch + 2 < 30
    trainer = study.trainer()
    for epoch in range(1, run.best_epoch + 1):
        trainer.train_epoch(epoch, lambda _: None)
    assert torch.equal(load_file(study.checkpoint)["0.weight"], trainer.model[0].weight)


def test_the_learning_rate_follows_torchs_cosine_annealing(bench):
    trainer = bench({"schedules.scratch.epochs": 7}).trainer()
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=trainer.recipe.lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 7, trainer.recipe.min_lr)
    for epoch in range(1, 8):
        next(trainer.steps(epoch))
        assert trainer.optimizer.param_groups[0]["lr"] == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


def test_the_first_losses_match_a_plain_loop_on_the_same_batches(bench):
    trainer = bench(only("resnet18") | {"recipe.lr": 3e-4, "image_size": 48}).trainer()
    plain = starting_model(trainer.job, 3, None)
    batches = [
        (trainer.transform.train(images, draws).contiguous(), labels)
        for images, labels, draws in trainer.batches(1)
    ]
    optimizer = torch.optim.AdamW(plain.parameters(), **adamw_settings(trainer.recipe))
    expected = [loss.item() for loss in plain_steps(plain, optimizer, batches, trainer.recipe)]
    assert [loss.item() for loss in trainer.steps(1)] == pytest.approx(expected, rel=5e-3)


def test_an_epoch_shuffles_anew_and_drops_only_the_partial_batch(bench):
    trainer = bench().trainer()
    first, second = (torch.cat([batch[0] for batch in trainer.batches(n)]) for n in (1, 2))
    assert len(first.unique(dim=0)) == len(trainer.rows) // 8 * 8
    assert not torch.equal(first, second)


def test_a_dataset_smaller_than_a_batch_still_trains(bench):
    run = bench({"recipe.batch_size": 512}).train()
    assert run.history[-1].train_loss < run.history[0].train_loss


def test_class_weights_equal_scikit_learns_balanced_ones(bench):
    from sklearn.utils import compute_class_weight

    even = bench({"recipe.class_weights": True}).trainer()
    rows = even.rows[8:]
    trainer = Trainer(even.job, even.model, even.feed.images, even.labels, rows)
    expected = compute_class_weight("balanced", classes=np.arange(3), y=even.labels[rows])
    assert expected.std() > 0.1
    assert trainer.class_weights.numpy() == pytest.approx(expected)


def test_refreshing_batch_norm_gives_the_training_images_own_statistics(bench):
    trainer = bench({"recipe.batch_size": 512}).trainer()
    trainer.refresh_batch_norm()
    features = trainer.model[0](trainer.transform.evaluate(trainer.feed[trainer.rows]))
    torch.testing.assert_close(trainer.model[1].running_mean, features.mean((0, 2, 3)))
    assert trainer.model[1].momentum == 0.1


def test_a_diverging_loss_stops_with_its_cause_and_writes_nothing(bench):
    study = bench({"recipe.lr": 1e30})
    with pytest.raises(FeatherbenchError, match=r"not finite.*Lower recipe\.lr"):
        study.train()
    assert not study.checkpoint.exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_an_absent_device_is_an_error_not_a_substitution(bench):
    with pytest.raises(FeatherbenchError, match="no cuda device"):
        bench({"compute.device": "cuda"}).train()


def test_another_allocator_is_noted_once_and_not_recorded_as_used(bench, monkeypatch, capsys):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("musl", "1.2"))
    assert "kept_pages" not in bench().train().environment.fast_paths
    assert capsys.readouterr().err.count("allocator") == 1


def test_bf16_learns_or_says_that_it_was_not_used(bench, capsys):
    run = bench({"compute.precision": "bf16"}).train()
    assert run.test.top1 > 80
    assert (run.environment.precision == "fp32") == ("no fast bf16" in capsys.readouterr().err)


def test_a_store_is_uploaded_whole_in_pieces(monkeypatch):
    monkeypatch.setattr("featherbench.training.backend._UPLOAD_BYTES", 100)
    images = np.random.default_rng(0).integers(256, size=(7, 4, 4, 3), dtype=np.uint8)
    assert np.array_equal(upload(images, torch.device("cpu")), images)
