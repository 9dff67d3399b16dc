import platform
import subprocess
import sys

import pytest

from featherbench.core import system
from featherbench.profiling import machine


def version_1(quota_us):
    return {"cpu/cpu.cfs_quota_us": quota_us, "cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("", {}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "350000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "1600000 100000"}, 8),
        ("0::/pod/job", {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "max 100000"}, 3),
        ("0::/pod/job", {"pod/other/cpu.max": "100000 100000"}, 8),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/abc", version_1("400000"), 4),
        ("1:cpu:/", version_1("-1"), 8),
    ],
)
def test_usable_cores_obey_affinity_and_quotas(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(system.os, "sched_getaffinity", lambda _: range(8), raising=False)
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert system.usable_cores(tmp_path) == cores


def test_only_threads_above_the_usable_cores_get_a_reason():
    assert machine.too_many_threads(2, 2) is None
    assert "2 usable cores" in machine.too_many_threads(3, 2)


def test_the_description_repeats_and_names_no_host():
    described = machine.describe_machine()
    assert described == machine.describe_machine()
    assert described.cpu
    assert platform.node() not in described.name.split(", ")


def test_the_stage_itself_and_targets_load_without_torch():
    code = (
        "import sys; from featherbench.profiling import machine, stage, targets, timing;"
        "machine.describe_machine(); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
