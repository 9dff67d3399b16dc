"""The adapter's answers, against what the `dvc` command then does with a plain pipeline."""

import re
import shutil

import pytest

from featherbench.core.dvc_adapter import content_entry, file_entry, open_project
from featherbench.core.errors import FeatherbenchError
from featherbench.pipeline.project import FIXED_FILES
from tests.tiny import commit, run

pytestmark = pytest.mark.xdist_group("adapter")

PIPELINE = """
stages:
  copy:
    foreach: [a, b]
    do:
      cmd: mkdir ${item} && cp ${item}.txt ${item}/inner && cp ${item}.txt ${item}.out
      deps: ["${item}.txt"]
      params: ["${item}"]
      outs: ["${item}", "${item}.out"]
"""


@pytest.fixture(scope="module")
def reproduced(tmp_path_factory):
    root = tmp_path_factory.mktemp("plain")
    (root / ".dvc").mkdir()
    files = {name: text for name, text in FIXED_FILES.items() if name.startswith(".dvc/")}
    files |= {"dvc.yaml": PIPELINE, "params.yaml": "a: 1\nb: 1\n", "a.txt": "a", "b.txt": "b"}
    for name, text in (files | {"added": "data"}).items():
        (root / name).write_text(text)
    run(root, "git", "init")
    run(root, "dvc", "add", "added")
    run(root, "dvc", "repro")
    return root


@pytest.fixture
def root(reproduced, tmp_path):
    return shutil.copytree(reproduced, tmp_path / "copy")


def would_run(root):
    with open_project(root, lock=True) as project:
        return {stage.name for stage in project.stages() if stage.would_run()}


def runs(root):
    return set(re.findall(r"Running stage '(.+)':", run(root, "dvc", "repro").stdout))


def test_it_foresees_what_repro_runs_or_restores_and_prints_nothing(root, capfd):
    assert would_run(root) == set()
    (root / "a.txt").write_text("new")
    shutil.rmtree(root / "b")
    assert would_run(root) == runs(root) == {"copy@a"}
    (root / "a.txt").write_text("a")
    (root / "params.yaml").write_text("a: 1\nb: 2\n")
    assert would_run(root) == runs(root) == {"copy@b"}
    assert capfd.readouterr().out == ""


def test_dvc_passes_over_its_run_cache_when_the_lock_names_lost_outputs(root):
    """If this stops holding, the training stage no longer needs to copy its twin."""
    lock = (root / "dvc.lock").read_text()
    md5 = re.findall(r"path: a.out\n.*\n.*md5: (\w+)", lock)[0]
    (root / "dvc.lock").write_text(re.sub(rf"(a.out\n.*\n.*){md5}", r"\g<1>" + "f" * 32, lock))
    with open_project(root) as project:
        assert [(s.is_lost, s.is_cached) for s in project.stages()] == [(True, True), (False, True)]
    assert would_run(root) == runs(root) == {"copy@a"}


def test_it_names_changes_and_finds_deleted_outputs_in_the_cache(root):
    (root / "params.yaml").write_text("a: 2\nb: 1\n")
    (root / "b.out").write_text("edited")
    shutil.rmtree(root / "a")
    with open_project(root) as project:
        a, b = project.stages(["copy"])
        assert (a.changed_params(), b.changed_params()) == (["a"], [])
        assert b.changed_files({root / "b.txt": "b"}) == [root / "b.out"]
        assert a.changed_files({root / "a.txt": "other"}) == [root / "a.txt", root / "a"]
        assert {name: file.read_text() for name, file in a.cached_files().items()} == {"inner": "a"}
        assert file_entry("b.txt", "b") in b.inputs()["deps"]
        assert project.stage("copy@c") is None


@pytest.mark.parametrize("by_adapter", [True, False])
def test_a_run_made_elsewhere_is_restored_and_not_run(root, tmp_path, by_adapter):
    (root / "a.txt").write_text("new")
    (tmp_path / "a").mkdir()
    for name in ("a/inner", "a.out"):
        (tmp_path / name).write_text("from afar")
    with open_project(root, lock=True) as project:
        stage = project.stage("copy@a")
        assert not stage.restore()
        project.cache_run(stage.inputs(), tmp_path)
        if by_adapter:
            assert stage.restore()
            project.record([stage])
    if by_adapter:
        assert run(root, "dvc", "status", "--json").stdout.strip() == "{}"
    assert runs(root) == set()
    assert (root / "a/inner").read_text() == "from afar"


def test_an_entry_that_dvc_wrote_is_filed_where_dvc_filed_it(root):
    with open_project(root) as project:
        assert [project.add_cached_run(*found) for found in project.cached_runs()] == [False] * 2


def test_content_is_hashed_as_dvc_hashes_it_and_found_in_the_cache(root):
    with open_project(root) as project:
        (entry, _), _ = project.cached_runs()
        for output in entry["outs"]:
            path = root / output["path"]
            assert content_entry(path) | {"path": output["path"], "hash": "md5"} == output
            (cached,) = project.cached(output["md5"]).values()
            assert cached.read_text() == path.stem
        assert project.cached("f" * 32) == {}


def test_a_folder_without_dvc_is_our_error(tmp_path):
    commit(tmp_path)
    with pytest.raises(FeatherbenchError, match="DVC cannot use"), open_project(tmp_path):
        pass
