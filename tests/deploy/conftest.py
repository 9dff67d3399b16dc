import pytest


@pytest.fixture(scope="session")
def small_study(tmp_path_factory):
    """A finished study of one small model. Do not write to it."""
    from tests.deploy.studies import write_study

    return write_study(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="session")
def small_bundle(small_study, tmp_path_factory):
    """The FP32 bundle of `small_study`. Do not write to it."""
    from featherbench.deploy.export import export_bundle
    from featherbench.deploy.trained import choose_run
    from featherbench.profiling.config import ProfileParams
    from tests.deploy.studies import SMALL

    out = tmp_path_factory.mktemp("bundles") / "small"
    config = ProfileParams.load(small_study.root).profile
    export_bundle(choose_run(small_study, SMALL, None, None, None), out, config, "onnx")
    return out
