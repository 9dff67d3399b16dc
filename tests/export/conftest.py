import pytest


@pytest.fixture
def work(monkeypatch):
    """The class of each model that gets converted, and the number of files in each timing."""
    from featherbench.export import convert, timing

    done = {"converted": [], "timed": []}
    write, time = convert.write_fp32, timing.time_interleaved

    def writing(runtime, model, *rest):
        done["converted"].append(type(model).__name__)
        return write(runtime, model, *rest)

    def in_turns(calls, *rest):
        done["timed"].append(len(calls))
        return time(calls, *rest)

    monkeypatch.setattr(convert, "write_fp32", writing)
    monkeypatch.setattr(timing, "time_interleaved", in_turns)
    return done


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
