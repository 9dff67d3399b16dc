import socket
import sys

import pytest
from filelock import FileLock

pytest.importorskip("ray")

from featherbench.cluster import nodes
from featherbench.cluster.nodes import NodeNeeds, threads_of_a_run
from featherbench.cluster.tasks import differences, identity, longest_first
from featherbench.core.config import Config
from featherbench.training.job import read_jobs
from tests.tiny import prepared_study, tiny_study


@pytest.fixture
def in_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tiny_study(tmp_path)


def test_runs_are_ranked_by_epochs_times_the_models_work(tmp_path):
    changes = {
        "study.scratch": ["tiny_nets:small", "tiny_nets:wide"],
        "study.scratch_long": ["tiny_nets:small"],
        "schedules.scratch_long.epochs": 4,
    }
    layout = prepared_study(tmp_path, changes)
    jobs = longest_first(layout, read_jobs(layout, Config.load(tmp_path).study.runs))
    # Twice as wide for 3 epochs, then 4 epochs, then 3.
    assert [(job.key.model, job.duration.epochs) for job in jobs] == [
        ("tiny_nets:wide", 3),
        ("tiny_nets:small", 4),
        ("tiny_nets:small", 3),
    ]


@pytest.mark.parametrize(
    ("needs", "resources", "places"),
    [
        (NodeNeeds(4, 0), {"CPU": 10.0, "GPU": 1.0}, 2),
        (NodeNeeds(4, 0), {"CPU": 3.0}, 0),
        (NodeNeeds(1, 1), {"CPU": 8.0, "GPU": 2.0}, 2),
        (NodeNeeds(8, 1), {"CPU": 8.0, "GPU": 2.0}, 1),
        (NodeNeeds(1, 1), {"CPU": 8.0}, 0),
    ],
)
def test_a_node_holds_as_many_runs_as_its_scarcer_resource_allows(needs, resources, places):
    assert needs.places(resources) == places


def test_a_run_has_one_thread_unless_told_otherwise(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert threads_of_a_run() == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert threads_of_a_run() == 4


def test_another_library_version_is_named():
    ours = identity()
    assert differences(ours, ours) == ""
    assert differences(ours | {"timm": "0.1"}, ours) == f"it has timm 0.1, not {ours['timm']}"


@pytest.mark.parametrize("address", ["", "head", "127.0.0.1:port", "ray://127.0.0.1:10001"])
def test_a_malformed_address_is_refused(cli, in_study, address):
    done = cli("distribute", "--address", address)
    assert done.returncode == 2
    assert "is not HOST:PORT" in done.stderr


def test_an_address_where_nothing_listens_is_refused_before_any_work(cli, in_study):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        done = cli("distribute", "--address", f"127.0.0.1:{silent.getsockname()[1]}")
    assert done.returncode == 2
    assert "nothing answers" in done.stderr
    assert not in_study.inputs.exists()


def test_a_thread_count_that_is_no_number_is_refused(cli, in_study, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "many")
    assert 'OMP_NUM_THREADS is "many"' in cli("distribute").stderr


def test_a_second_distribute_in_one_study_is_refused(cli, in_study):
    in_study.scratch.mkdir(exist_ok=True)
    with FileLock(in_study.scratch / "distribute.lock"):
        assert "Another `featherbench distribute`" in cli("distribute").stderr


def test_without_ray_it_says_what_to_install(cli, in_study, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    done = cli("distribute")
    assert done.returncode == 2
    assert " install " in done.stderr
    assert " 'ray<" in done.stderr


def test_another_build_of_the_same_torch_is_accepted():
    ours = identity() | {"torch": "2.14.1"}
    assert differences(ours | {"torch": "2.14.1+cpu"}, ours) == ""
    assert differences(ours, ours | {"torch": "2.14.1+cu130"}) == ""
    assert "2.14.0+cpu" in differences(ours | {"torch": "2.14.0+cpu"}, ours)


@pytest.mark.parametrize(("device", "places"), [("auto", 1), ("mps", 1), ("cpu", 8)])
def test_a_macs_one_gpu_gets_one_run(monkeypatch, device, places):
    monkeypatch.setattr(nodes.ray, "nodes", list)
    needs = nodes.needs_of_a_run(device, 1, still_joining=False)
    assert (needs.places({"CPU": 8}, has_mps=True), needs.places({"CPU": 8})) == (places, 8)


def test_gpu_nodes_that_are_still_joining_are_counted(monkeypatch):
    head, plain, gpu = (
        {"Alive": True, "Resources": r} for r in ({}, {"CPU": 4}, {"CPU": 4, "GPU": 1})
    )
    tables = iter([[head], [head], [head, plain], [head, plain, gpu], [head, plain, gpu]])
    monkeypatch.setattr(nodes.ray, "nodes", lambda: next(tables))
    monkeypatch.setattr(nodes, "_SETTLED_SECONDS", 0)
    assert nodes.needs_of_a_run("auto", 1, still_joining=True).gpus == 1
