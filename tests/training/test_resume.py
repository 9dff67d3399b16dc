import errno

import pytest
import torch

from featherbench.core.errors import FeatherbenchError
from featherbench.core.versions import library_versions
from featherbench.training.resume import STATE_FILE, claim_slot
from featherbench.training.trainer import Trainer
from tests.tiny import epochs_in

LONG = {"schedules.scratch": {"epochs": 5, "patience": 5}}
HARD = {"classes": 12, "per_class": 12}


def epochs(study):
    return [epoch for _, epoch in epochs_in("\n".join(study.lines))]


def states(study):
    return list(study.layout.scratch.rglob(STATE_FILE))


def interrupt(study, after):
    with pytest.raises(KeyboardInterrupt):
        study.train(stop_after=after)


def test_a_run_stopped_after_every_epoch_ends_bit_for_bit_the_same(bench):
    steady, broken = bench(LONG, **HARD), bench(LONG, **HARD)
    expected = steady.train()
    for epoch in range(1, 6):
        interrupt(broken, epoch)
    run = broken.train()
    assert epochs(broken) == [1, 2, 3, 4, 5]
    assert broken.results() == steady.results()
    assert [e.train_loss for e in run.history] == [e.train_loss for e in expected.history]
    assert sorted(run.history, key=lambda epoch: epoch.seconds) == run.history
    assert not list((broken.layout.scratch / "unfinished").iterdir())


def test_early_stopping_remembers_across_a_stop(bench):
    patient = {"schedules.scratch": {"epochs": 30, "patience": 3}}
    expected, study = len(bench(patient).train().history), bench(patient)
    interrupt(study, expected - 1)
    assert len(study.train().history) == expected < 30


@pytest.mark.parametrize("change", [{"score": "macro_f1"}, {"data_sha256": "other"}, "torch"])
def test_state_serves_only_the_same_configuration_data_and_libraries(bench, monkeypatch, change):
    study = bench()
    interrupt(study, 2)
    if change == "torch":
        monkeypatch.setitem(library_versions(), "torch", "1.0")
    else:
        study.job = study.job.model_copy(update=change)
    study.train()
    assert epochs(study) == [1, 2, 1, 2, 3]


@pytest.mark.parametrize("damage", ["cut short", "one weight changed"])
def test_damaged_state_is_reported_and_the_run_starts_again(bench, capsys, damage):
    study = bench()
    interrupt(study, 2)
    (state,) = states(study)
    content = state.read_bytes()
    weights = torch.load(state)["best"]["0.weight"].numpy().tobytes()[:16]
    assert weights in content
    state.write_bytes(
        content[:999] if damage == "cut short" else content.replace(weights, bytes(16))
    )
    study.train()
    assert "is damaged" in capsys.readouterr().err
    assert epochs(study) == [1, 2, 1, 2, 3]


def test_a_write_that_fails_midway_leaves_the_last_good_state(bench, monkeypatch):
    steady, study = bench(LONG, **HARD), bench(LONG, **HARD)
    steady.train()
    interrupt(study, 2)

    def fill_the_disk(content, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", fill_the_disk)
        with pytest.raises(FeatherbenchError, match="No space left"):
            study.train()
    study.train()
    assert epochs(study) == [1, 2, 3, 4, 5]
    assert study.results() == steady.results()


def test_lack_of_memory_is_a_clear_error_and_the_run_goes_on_later(bench, monkeypatch):
    study = bench()
    interrupt(study, 1)
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "logits", lambda *_: torch.empty(2**60, dtype=torch.uint8))
        with pytest.raises(FeatherbenchError, match="ran out of memory"):
            study.train()
    study.train()
    assert epochs(study) == [1, 2, 3]


def test_two_live_runs_of_one_job_never_share_state(bench):
    study = bench()
    interrupt(study, 1)
    (state,) = states(study)
    before = state.read_bytes()
    with claim_slot(study.layout.scratch, study.job) as held:
        assert held == state.parent
        study.train()
        assert state.read_bytes() == before
    assert epochs(study) == [1, 1, 2, 3]
    assert not states(study)
