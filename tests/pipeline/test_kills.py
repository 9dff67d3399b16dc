import os
import random
import signal
import subprocess
import time
from collections import Counter
from functools import partial

import pytest

from tests.tiny import commit, epochs_in, run, tiny_study

TRAIN = ["dvc", "repro", "scratch"]


def killed_in_training(root, delay, how):
    """Run DVC, and stop it and its stage `delay` seconds after the first epoch line."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A shell's background job ignores SIGINT, and its children would inherit that.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(TRAIN, cwd=root, start_new_session=True, preexec_fn=heed, **pipes) as dvc:
        output = ""
        while not epochs_in(output):
            output += (line := dvc.stdout.readline())
            assert line, f"training ended before it could be stopped:\n{output}"
        time.sleep(delay)
        os.killpg(dvc.pid, how)
        return output + dvc.stdout.read()


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_kills_at_random_moments_change_no_bit_and_repeat_no_finished_epoch(tmp_path, kills):
    epochs = 5 * kills + 15
    changes = {"schedules.scratch": {"epochs": epochs, "patience": epochs}}
    steady, broken = tmp_path / "steady", tmp_path / "broken"
    for root in (steady, broken):
        tiny_study(root, changes, classes=12, per_class=30)
        commit(root)
    calm = run(steady, *TRAIN).stdout
    epoch_seconds = float(calm.rpartition(" s\n")[0].split()[-1]) / epochs

    rng = random.Random(0)
    signals = [signal.SIGINT] + [signal.SIGKILL] * (kills - 1)
    output = "".join(
        killed_in_training(broken, rng.uniform(0, 2 * epoch_seconds), s) for s in signals
    )
    output += run(broken, *TRAIN).stdout

    assert "Traceback" not in output
    assert output.count("resuming after") == kills
    assert set(Counter(epochs_in(output)).values()) == {1}
    results = [*steady.glob("data/study/checkpoints/*"), *steady.glob("data/study/runs/*/*.csv")]
    assert len(results) == 3
    for path in results:
        assert path.read_bytes() == (broken / path.relative_to(steady)).read_bytes()
    assert not list((broken / ".featherbench" / "unfinished").iterdir())
