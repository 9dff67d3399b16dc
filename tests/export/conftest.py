import pytest


@pytest.fixture(scope="session")
def small_study(tmp_path_factory):
    """A finished study of one small model. Do not write to it."""
    from tests.export.studies import write_study

    return write_study(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="session")
def small_bundle(small_study, tmp_path_factory):
    """The FP32 bundle of `small_study`. Do not write to it."""
    from featherbench import Study
    from tests.export.studies import SMALL

    out = tmp_path_factory.mktemp("bundles") / "small"
    Study(small_study.root).export(SMALL, out)
    return out
