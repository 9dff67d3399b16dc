"""The thread count under other programs' load, on a made-up clock and machine."""

from types import SimpleNamespace

import psutil
import pytest
import torch

from featherbench.models import threads


@pytest.fixture
def machine(monkeypatch):
    """Four cores. `machine(seconds, others, own)` passes time, and returns torch's thread count."""
    state = SimpleNamespace(now=0.0, busy=0.0, own=0.0, threads=4, quota=4)

    def cpu_times(percpu):
        # Cores 4 to 7 are outside the affinity, and always busy.
        own_cores = [SimpleNamespace(user=state.busy / 4, system=0)] * 4
        return own_cores + [SimpleNamespace(user=state.now, system=0)] * 4

    def passing(seconds, others, own=1):
        state.now += seconds
        state.busy += seconds * (others + own)
        state.own += seconds * own
        threads.share_cores()
        return state.threads

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(psutil, "cpu_times", cpu_times)
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: state.now))
    monkeypatch.setattr(threads.os, "times", lambda: SimpleNamespace(user=state.own, system=0))
    monkeypatch.setattr(threads, "_allowed_cores", lambda: [0, 1, 2, 3])
    monkeypatch.setattr(threads, "usable_cores", lambda: state.quota)
    monkeypatch.setattr(torch, "get_num_threads", lambda: state.threads)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: setattr(state, "threads", count))
    passing.state = state
    threads.watch_cores.cache_clear()
    threads._most_threads.cache_clear()
    yield passing
    threads.watch_cores.cache_clear()
    threads._most_threads.cache_clear()


def test_threads_follow_the_free_cores_down_and_up(machine):
    loads = [(0, 0, 0), (5, 0, 4), (5, 0.9, 3), (5, 3.9, 0.1), (5, 0.1, 1)]
    assert [machine(*load) for load in loads] == [4, 4, 3, 1, 4]


def test_a_short_burst_changes_nothing(machine):
    assert [machine(0, 0), machine(1, 1), machine(4, 0)] == [4, 4, 4]


def test_a_quota_is_kept_on_an_idle_host(machine):
    machine.state.quota = 2
    assert [machine(0, 0), machine(5, 0), machine(5, 2), machine(5, 3)] == [2, 2, 2, 1]


def test_load_during_the_imports_counts_before_the_first_step(machine):
    threads.watch_cores()
    assert machine(3, 2) == 2


def test_a_count_that_the_user_sets_stands(machine, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert [machine(0, 0), machine(5, 3)] == [4, 4]
