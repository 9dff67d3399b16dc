import os
import re
import secrets
import shutil
import signal
import subprocess
import time

import pytest
import torch
from safetensors.torch import save_file

from featherbench.core.study import RunKey
from featherbench.core.versions import PACKAGE
from featherbench.runs.records import load_run
from tests.cluster.loopback import (
    addresses,
    can_hide_folders,
    cluster_without,
    family,
    kill_family,
    outward,
)
from tests.tiny import NETS, commit, epochs_in, run, set_params, tiny_study

pytest.importorskip("ray")
needs_mounts = pytest.mark.skipif(not can_hide_folders(), reason="needs mount namespaces")

# `stalling` waits to be killed in its third epoch, if its node has a trap that is not yet sprung.
MODELS = """
import os
import time
from itertools import count
from pathlib import Path

from tiny_nets import small


def in_training(num_classes, act):
    model, steps = small(num_classes), count(1)
    model.register_forward_pre_hook(lambda m, _: act(next(steps)) if m.training else None)
    return model


def stalling(num_classes):
    def act(step):
        trap = Path(os.environ.get("TRAP", "."))
        if step == 13 and not trap.exists():
            assert not Path(os.environ["STUDY"], "params.yaml").exists()
            trap.write_text(str(os.getpid()))
            time.sleep(300)

    return in_training(num_classes, act)


def broken(num_classes):
    # Its first steps work, so that it passes the trial in `resolve`.
    return in_training(num_classes, lambda step: None if step < 3 else 1 / 0)
"""


@pytest.fixture(autouse=True)
def _own_token(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))


def study(root, changes):
    layout = tiny_study(root, changes)
    (root / "odd_nets.py").write_text(MODELS)
    commit(root)
    return layout


def watch(root, *options, each_tick, threads="1"):
    """Run `distribute`, calling `each_tick(pid)` meanwhile. Return its exit code and output."""
    log = root.with_suffix(".log")
    with log.open("w") as file:
        driver = subprocess.Popen(
            ["featherbench", "distribute", *options],
            cwd=root,
            env=os.environ | {"OMP_NUM_THREADS": threads},
            stdout=file,
            stderr=file,
        )
    deadline = time.monotonic() + 400
    try:
        while driver.poll() is None:
            assert time.monotonic() < deadline, log.read_text()
            each_tick(driver.pid)
            time.sleep(0.5)
    finally:
        if driver.poll() is None:
            kill_family(driver.pid)
    return driver.returncode, log.read_text()


def results(root):
    patterns = ("data/*/checkpoints/*", "data/*/runs/*/*.csv")
    return {p.relative_to(root): p.read_bytes() for pattern in patterns for p in root.glob(pattern)}


@pytest.mark.slow
def test_a_local_cluster_stays_on_loopback_and_a_failing_run_loses_no_other(tmp_path):
    layout = study(tmp_path / "study", {"study.scratch": ["odd_nets:broken", "tiny_nets:small"]})
    seen, programs = set(), set()

    def look(pid):
        seen.update(addresses(pid))
        commands = subprocess.run(
            ["ps", "-ww", "-o", "args=", "-p", ",".join(str(p.pid) for p in family(pid))],
            capture_output=True,
            text=True,
        )
        programs.update(re.findall(r"gcs_server|dashboard\.py", commands.stdout))

    code, output = watch(layout.root, each_tick=look)

    assert code == 2, output
    assert "odd_nets:broken-toy-scratch-42 failed: ZeroDivisionError" in output
    assert "Traceback" not in output
    good = RunKey("tiny_nets:small", "toy", "scratch", 42)
    assert epochs_in(output) == [(str(good), epoch) for epoch in (1, 2, 3)]
    assert layout.checkpoint(good).read_bytes() == layout.checkpoint(good, "focus").read_bytes()
    lock = (layout.root / "dvc.lock").read_text()
    assert f"scratch@{good}" in lock
    assert f"train_focus@{good}" in lock
    assert "broken" not in lock
    assert not layout.profile().exists()
    assert not list(layout.scratch.glob("parcels"))

    assert ("LISTEN", "127.0.0.1") in {(s, ip.removeprefix("::ffff:")) for s, ip in seen}
    assert outward(seen) == set()
    # dashboard.py is the process that reports usage and asks for cloud metadata.
    assert programs == {"gcs_server"}


@pytest.mark.slow
@needs_mounts
def test_two_nodes_match_dvc_repro_though_a_worker_and_a_node_are_killed(tmp_path):
    root, twin = tmp_path / "study", tmp_path / "twin"
    changes = {
        "study.scratch": ["odd_nets:stalling"],
        "study.seeds": [1, 2],
        "study.pretrained": ["tiny_nets:small"],
        "weights": {"tiny_nets:small": "start.safetensors"},
        "schedule": "pretrained",
    }
    study(root, changes)
    nets = {}
    exec(NETS, nets)
    torch.manual_seed(0)
    save_file(nets["small"](5).state_dict(), root / "start.safetensors")
    shutil.copytree(root, twin)
    stages = ("train", "scratch", "train_focus")
    run(twin, "dvc", "repro", *stages, OMP_NUM_THREADS="1")

    worker_trap, node_trap = tmp_path / "worker", tmp_path / "node"
    killed, seen = set(), set()
    with cluster_without(root) as cluster:
        head = cluster.add_node(TRAP=str(worker_trap), STUDY=str(root))
        other = cluster.add_node(TRAP=str(node_trap), STUDY=str(root))

        def kill(pid):
            seen.update(addresses(pid), addresses(head.pid), addresses(other.pid))
            for trap in {worker_trap, node_trap} - killed:
                if trap.exists() and (worker := trap.read_text()):
                    killed.add(trap)
                    if trap == node_trap:
                        kill_family(other.pid)
                    else:
                        os.kill(int(worker), signal.SIGKILL)

        code, output = watch(root, "--address", cluster.address, each_tick=kill)
        received = [p for p in cluster.folder.glob("0/session_2*/*/parcels/*") if p.is_dir()]

    assert code == 0, output
    assert len(killed) == 2
    assert output.count("its worker was lost") >= 2
    assert "resuming after 2 finished epoch" in output
    assert len(received) == 3  # The dataset, the weights and the modules, for all of its runs.
    assert outward(seen) == set()
    assert len(results(twin)) == 6 * 3
    assert results(root) == results(twin)
    again = run(root, "dvc", "repro", *stages).stdout
    assert "featherbench.training.stage" not in again
    assert "Nothing to train" in run(root, "featherbench", "distribute").stdout


@pytest.mark.slow
@needs_mounts
def test_other_code_is_refused_and_runs_whose_inputs_changed_stay_out_of_dvc(tmp_path):
    changes = {"study.scratch_long": ["tiny_nets:small"], "schedules.scratch_long.epochs": 4}
    layout = study(tmp_path / "study", changes)
    edited = tmp_path / "edited"
    shutil.copytree(PACKAGE, edited / "featherbench")
    with (edited / "featherbench/training/loop.py").open("a") as file:
        file.write("# Not the driver's code.\n")

    with cluster_without(layout.root) as cluster:
        cluster.add_node(cpus=2, PYTHONPATH=str(edited))
        options = ("--address", cluster.address)
        code, output = watch(layout.root, *options, each_tick=lambda _: None)
        assert code == 2, output
        assert "refused: the code of featherbench.training differs" in output
        assert epochs_in(output) == []

        cluster.add_node(cpus=2, OMP_NUM_THREADS="1")
        edits = [{"schedules.scratch.epochs": 2}]

        def edit(_):
            if edits and "Training 2 run" in layout.root.with_suffix(".log").read_text():
                set_params(layout.root, edits.pop())

        code, output = watch(layout.root, *options, each_tick=edit, threads="2")

    short, long = (RunKey("tiny_nets:small", "toy", s, 42) for s in ("scratch", "scratch_long"))
    assert code == 2, output
    assert [key for key, _ in epochs_in(output)] == [str(long)] * 4 + [str(short)] * 3
    assert f"{short} was not recorded: its inputs changed" in output
    assert not layout.checkpoint(short).exists()
    assert not layout.checkpoint(short, "focus").exists()
    threads = run(
        tmp_path,
        "python",
        "-c",
        "import torch; print(torch.get_num_threads())",
        OMP_NUM_THREADS="2",
    )
    assert load_run(layout.run(long)).environment.threads == int(threads.stdout)
