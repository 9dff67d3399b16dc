"""The advice against pyproject.toml, and against what a shell makes of it."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from featherbench.core import extras
from featherbench.core.extras import install_advice

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


def command(extra):
    return install_advice(extra).split("`")[1]


@pytest.mark.parametrize("extra", ["heic", "ncnn", "openvino", "ray", "teacher"])
def test_a_shell_hands_this_pythons_pip_the_extras_own_packages(tmp_path, monkeypatch, extra):
    python = tmp_path / "it's my python"
    python.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(extras, "find_spec", lambda _: True)
    words = subprocess.check_output(command(extra), shell=True, cwd=tmp_path, text=True).split()
    assert words[:3] == ["-m", "pip", "install"]
    wanted = PROJECT["optional-dependencies"][extra]
    assert set(map(Requirement, words[3:])) == set(map(Requirement, wanted))


@pytest.fixture
def listed(monkeypatch):
    lines = [
        "numpy>=2",
        "always>=1; python_version >= '3'",
        "new>=1; python_version >= '3' and extra == 'some'",
        "old>=1; python_version < '3' and extra == 'some'",
        "old>=1; python_version < '3' and extra == 'none'",
    ]
    monkeypatch.setattr(extras, "requires", lambda _: lines)


def test_only_what_the_extra_adds_on_this_system_is_named(listed):
    assert command("some").endswith(" 'new>=1'")
    assert command("some").count(">=") == 1
    assert "no packages for this system" in install_advice("none")


def test_windows_gets_double_quotes_and_an_environment_with_no_pip_gets_uv(listed, monkeypatch):
    with monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        windows.setattr(sys, "executable", r"C:\env\python.exe")
        windows.setitem(sys.modules, "pip", None)
        found = command("some")
    assert found == r'uv pip install --python C:\env\python.exe "new>=1"'
