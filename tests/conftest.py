import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# DVC stages run the `featherbench` on PATH, which must be the one under test.
os.environ["PATH"] = str(Path(sys.executable).parent) + os.pathsep + os.environ["PATH"]
os.environ["DVC_NO_ANALYTICS"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def real_data(pytestconfig):
    """The folder of real images and tables. Tests that use it are skipped when there is none."""
    folder = os.environ.get("FEATHERBENCH_TEST_DATA")
    if not folder:
        pytest.skip("FEATHERBENCH_TEST_DATA is not set")
    return (pytestconfig.invocation_params.dir / folder).resolve(strict=True)


@pytest.fixture(scope="session")
def unzipped(real_data, tmp_path_factory):
    """`unzipped("flowers")` is the one folder inside flowers.zip. Do not write to it."""
    root = tmp_path_factory.mktemp("unzipped")

    def unzip(name):
        if not (root / name).exists():
            with zipfile.ZipFile(real_data / f"{name}.zip") as archive:
                archive.extractall(root / name)
        (folder,) = (root / name).iterdir()
        return folder

    return unzip


@pytest.fixture
def cli(monkeypatch, capsys):
    """`cli("compare", a, b)` runs the command in this process and returns a CompletedProcess."""
    from featherbench.cli.app import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["featherbench", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(arguments, stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def hub(tmp_path, monkeypatch):
    from tests.hub import serving

    with serving(tmp_path, monkeypatch) as server:
        yield server
