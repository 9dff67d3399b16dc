"""Stages that run in this process, set against the `dvc` command."""

import io
import json
import sys

import pytest

from featherbench.core.errors import FeatherbenchError
from featherbench.pipeline.stages import repro
from tests.tiny import commit, epochs_in, run, set_params, tiny_study

OWN_STAGE = """
  mine:
    cmd: python -c "open('mine.txt', 'w').write('made'); print('mine ran')"
    deps: [data/splits/toy.csv]
    outs: [mine.txt]

plots:"""


def test_dvc_takes_what_ran_here_as_its_own_and_a_users_stage_gets_a_process(tmp_path, capfd):
    layout = tiny_study(tmp_path)
    pipeline = tmp_path / "dvc.yaml"
    pipeline.write_text(pipeline.read_text().replace("\nplots:", OWN_STAGE))
    commit(tmp_path)
    repro(layout, "No luck", "scratch", "train_focus", "mine")
    out, err = capfd.readouterr()
    assert (out, "mine ran" in err, "dvc push" in err) == ("", True, False)
    assert [epoch for _, epoch in epochs_in(err)] == [1, 2, 3]
    assert (tmp_path / "mine.txt").read_text() == "made"
    due = run(
        tmp_path, "dvc", "status", "--json", "split", "scratch", "train_focus", "mine", "focus"
    )
    assert list(json.loads(due.stdout)) == ["focus"]


def test_a_stages_error_is_raised_with_its_cause(tmp_path):
    layout = tiny_study(tmp_path)
    commit(tmp_path)
    set_params(tmp_path, {"datasets.toy.path": "nowhere"})
    with pytest.raises(FeatherbenchError, match=r"No luck: .*nowhere"):
        repro(layout, "No luck", "split")


def test_a_stage_that_the_study_lacks_is_refused(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tiny_study(tmp_path).root)
    done = cli("stage", "train", "other", "toy", "scratch", "42")
    assert (done.returncode, 'no stage "train other' in done.stderr) == (2, True)


def test_dvc_draws_no_bar_on_a_terminal(tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    layout = tiny_study(tmp_path)
    commit(tmp_path)
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    repro(layout, "No luck", "split")
    assert "42 train" in screen.getvalue()
    assert "/s]" not in screen.getvalue()
