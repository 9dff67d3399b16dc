"""Exports with random weights, as a search and a kit use them."""

import os

import pytest

from featherbench.core.layout import Layout
from featherbench.core.resources import Limits
from featherbench.core.shape import InputShape
from featherbench.core.study import Variant
from featherbench.export import timing
from featherbench.export.cache import cached, trim
from featherbench.export.timing import Workload
from featherbench.search.budget import Budget
from featherbench.search.counts import count
from featherbench.search.space import SearchEntry
from featherbench.search.timing import Timer
from tests.export.studies import SMALL

SHAPE = InputShape.of(24)


@pytest.fixture
def judge(tmp_path):
    entry = SearchEntry(SMALL, Variant(model=SMALL), SMALL, count(SMALL, SHAPE), [SHAPE], None)

    def under(runtimes=("onnx", "onnx_int8"), **limits):
        budget = Budget(Limits(limits), list(runtimes), (0.05, 0.1))
        return Timer(Layout(tmp_path), budget, 3).judge(entry, SHAPE)

    return under


def test_a_candidate_is_converted_once_and_timed_again_only_after_a_miss(judge, work, monkeypatch):
    readings_ms = iter([9.0, 2.0])

    def scripted(calls, protocol):
        return {key: [[next(readings_ms)]] for key in calls}

    monkeypatch.setattr(timing, "time_interleaved", scripted)
    found = [judge(["onnx"], cpu_1t_ms=5) for _ in range(3)]
    assert [(each.fits, each.costs["cpu_1t_ms"]) for each in found] == [
        (False, 9),
        (True, 2),
        (True, 2),
    ]
    assert work["converted"] == ["Small"]


def test_a_limit_on_size_alone_times_nothing_and_int8_derives_from_fp32(judge, work):
    found = judge(file_mib=0.05)
    assert (found.runtime, found.fits) == ("onnx_int8", True)
    assert work == {"converted": ["Small"], "timed": []}


def test_a_limit_that_only_eager_pytorch_has_is_judged_there(judge, work):
    found = judge(["torch"], peak_cpu_mib=1, cpu_1t_ms=1000)
    assert (found.runtime, found.fits, work["converted"]) == ("torch", True, [])
    assert found.costs["peak_cpu_mib"] > (3 * 32 + 32 * 64) * 9 * 4 / 2**20
    assert judge(["torch"], peak_cpu_mib=1, cpu_1t_ms=1000).costs == found.costs


def test_checkpoints_of_one_architecture_share_a_workload_and_nothing_else_does():
    first = ("timm/resnet18.a1_in1k", SHAPE, 3, "onnx")
    assert Workload.of(*first) == Workload.of("timm/resnet18.tv_in1k", *first[1:])
    for at, other in enumerate(("torchvision/resnet18", InputShape.of(32), 4, "onnx_int8")):
        assert Workload.of(*first) != Workload.of(*first[:at], other, *first[at + 1 :])


def test_the_cache_drops_what_is_old_and_then_the_least_recently_used(tmp_path):
    def entry(key):
        return cached(
            Layout(tmp_path), "kind", key, lambda new: (new / "f").write_bytes(b"0" * 2**20)
        )

    folders = [entry(key) for key in range(4)]
    for folder, days in zip(folders, (15, 3, 2, 1), strict=True):
        os.utime(folder, (folder.stat().st_mtime - days * 24 * 3600,) * 2)
    used = entry(1)
    assert [folder.exists() for folder in folders] == [False, True, True, True]
    trim(used, 2.5)
    assert [folder.exists() for folder in folders] == [False, True, False, True]
