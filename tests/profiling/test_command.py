import json
import subprocess
import sys

import pytest

from featherbench.profiling.targets import load_target


def test_json_stands_alone_and_the_file_serves_as_a_target(nets):
    arguments = ["nets:tiny", "--image-size", "16", "--threads", "1", "--out", "pi.json", "--json"]
    command = [sys.executable, "-m", "featherbench", "profile", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    (row,) = json.loads(done.stdout)
    assert (row["model"], row["params"], row["fp32_mib"]) == ("nets:tiny", 800, 3200 / 2**20)
    assert 0 < row["cpu_1t_ms"] <= row["cpu_1t_p95_ms"]
    assert row["gpu_ms"] is None
    assert "no CUDA device" in row["not_measured"]["gpu_ms"]
    assert row["uncounted"] == {"aten::mean": 1}
    assert "aten::mean" in done.stderr
    assert "profiler" not in done.stderr
    assert load_target("pi", nets / "pi.json", 16, {}).measurements[0].value == row["cpu_1t_ms"]


def test_static_times_nothing_and_defaults_to_the_published_setting(nets, cli):
    done = cli("profile", "nets:tiny", "nets:tiny", "--static")
    assert done.stdout.startswith("224 px, 200 classes")
    assert done.stdout.count("nets:tiny") == 1
    assert "_ms" not in done.stdout
    assert not (nets / "passes.log").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mobilenet4"], 'Did you mean "mobilenetv4"'),
        (["nets:fixed_size", "--image-size", "32"], "cannot take 32 px"),
        (["nets:tiny", "--static", "--out", "pi.json"], "times nothing"),
        (["nets:tiny", "--out", "nets.py"], "is not a profile"),
        (["nets:tiny", "--out", "nets.py/pi.json"], "nets.py"),
    ],
)
def test_a_mistake_exits_2_before_any_timing(nets, cli, arguments, cause):
    done = cli("profile", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert not (nets / "passes.log").exists()
