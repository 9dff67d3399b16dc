import pytest

from tests.labelling.folders import with_tiny_teacher, write_photos
from tests.web.shipped import ruled_bundle

__all__ = ["ruled_bundle"]


@pytest.fixture(scope="package")
def teachers_home(tmp_path_factory):
    return with_tiny_teacher(tmp_path_factory.mktemp("study"))


@pytest.fixture(autouse=True)
def tiny_teacher(teachers_home, tmp_path, monkeypatch):
    monkeypatch.chdir(teachers_home)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


@pytest.fixture
def truth(tmp_path):
    """The class of each of the photos in `tmp_path / "photos"`, by its path in a table."""
    return {f"photos/{n}": label for n, label in write_photos(tmp_path / "photos", 200).items()}
