import pytest

from featherbench.core.config import Config
from featherbench.pipeline import plan
from featherbench.pipeline.plan import StepTiming
from featherbench.pipeline.stages import Outlook
from featherbench.training.job import files_of, read_jobs
from featherbench.training.loop import train
from featherbench.training.resume import claim_slot
from tests.tiny import prepared_study


@pytest.mark.parametrize(("setting", "left"), [("cpu in fp32", 3), ("cuda in fp16", 5)])
def test_only_the_epochs_that_an_interrupted_run_has_left_count(
    tmp_path, monkeypatch, setting, left
):
    changes = {"schedules.scratch": {"epochs": 5, "patience": 5}, "compute.device": "cpu"}
    layout = prepared_study(tmp_path, changes)
    (job,) = read_jobs(layout, Config.load(tmp_path).study.runs[:1])
    monkeypatch.setattr(plan, "prepare_for_training", lambda _: None)
    monkeypatch.setattr(plan, "outlook", lambda _: Outlook([], [job.key], set()))
    monkeypatch.setattr(plan, "_startup_seconds", lambda: 0)
    monkeypatch.setattr(plan, "time_steps", lambda *_: StepTiming(setting, 10, 0, 0, 0, 0, 1))

    def say(line):
        if "epoch 2/" in line:
            raise KeyboardInterrupt

    assert plan.make_plan(layout).seconds == 50
    with pytest.raises(KeyboardInterrupt), claim_slot(layout.scratch, job) as slot:
        train(job, files_of(job, layout), slot, tmp_path / "run", tmp_path / "best", say)
    resumed = plan.make_plan(layout)
    assert resumed.seconds == 10 * left
    assert any(f"has {left} of 5 epochs left" in text for text in resumed.caveats) == (left < 5)
