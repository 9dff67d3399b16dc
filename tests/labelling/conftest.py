import pytest

from tests.labelling.folders import with_tiny_teacher


@pytest.fixture(scope="package")
def teachers_home(tmp_path_factory):
    return with_tiny_teacher(tmp_path_factory.mktemp("study"))


@pytest.fixture(autouse=True)
def tiny_teacher(teachers_home, tmp_path, monkeypatch):
    monkeypatch.chdir(teachers_home)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
