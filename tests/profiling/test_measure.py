import os
from collections import Counter

import pytest

from featherbench.core.config import ProfileConfig
from featherbench.core.errors import FeatherbenchError
from featherbench.core.shape import InputShape
from featherbench.profiling import stage
from featherbench.profiling.flops import MACS
from featherbench.profiling.records import Machine, caveats, wide
from featherbench.profiling.request import Subject
from featherbench.profiling.worker import run_request


def test_each_thread_count_that_fits_gets_a_fresh_process(nets, monkeypatch):
    monkeypatch.setattr(stage, "describe_machine", lambda: Machine(name="m", usable_cores=2))
    config = ProfileConfig(threads=[1, 4, 2], warmup=2, rounds=3, passes=5)
    profile = stage.profile_models(
        {"nets:tiny": Subject("nets:tiny", InputShape.of(16))}, 7, 16, config
    )

    lines = Counter(tuple(line.split()) for line in (nets / "passes.log").read_text().splitlines())
    (first, *one_thread), (second, *two_threads) = lines
    assert len({first, second, str(os.getpid())}) == 3
    assert (one_thread, two_threads) == (["1", "False"], ["2", "False"])
    assert lines[second, "2", "False"] == 2 + 3 * 5

    rows = {row.resource: row for row in profile.measurements}
    assert len(rows["cpu_1t_ms"].rounds) == len(rows["cpu_2t_ms"].rounds) == 3
    assert {(row.classes, row.machine) for row in rows.values()} == {(7, "m")}
    assert wide(profile)["nets:tiny"]["cpu_4t_ms"] is None
    assert caveats(profile)[0].startswith("not measured: cpu_4t_ms: 4 threads exceed")


def test_a_model_that_cannot_be_counted_keeps_its_other_costs(nets, monkeypatch):
    monkeypatch.setattr(stage, "_run_in_fresh_process", run_request)
    config = ProfileConfig(threads=[10_000])
    profile = stage.profile_models(
        {"nets:uncountable": Subject("nets:uncountable", InputShape.of(16))}, 2, 16, config
    )
    costs = wide(profile)["nets:uncountable"]
    assert (costs["params"], costs["gmacs"]) == (8, None)
    assert costs["peak_cpu_mib"] > 0
    assert "nets:uncountable fails while counted: no counting here" in caveats(profile)[0]


def test_a_fault_of_the_counter_fails_the_command(nets, cli, monkeypatch):
    monkeypatch.setitem(MACS, "aten::mean", None)
    done = cli("profile", "nets:tiny", "--static", "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert "GMACs cannot be counted" in done.stderr
    assert "aten::mean" in done.stderr


def test_a_process_that_dies_is_an_error(nets):
    with pytest.raises(FeatherbenchError, match="ended with status 9"):
        stage.profile_models(
            {"nets:dies": Subject("nets:dies", InputShape.of(16))}, 2, 16, ProfileConfig()
        )
