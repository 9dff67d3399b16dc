import io
import re

import pytest
from ruamel.yaml import YAML

from featherbench import FeatherbenchError
from featherbench.core.config import Config
from featherbench.pipeline.editing import yaml_text
from featherbench.pipeline.project import PIPELINE_FILE, preset_text

GONE = object()


@pytest.fixture
def load(tmp_path):
    """`load({"study.seeds": 42})` reads a study whose custom preset has those changes."""
    (tmp_path / "dvc.yaml").write_bytes(PIPELINE_FILE.read_bytes())

    def with_changes(changes):
        yaml = YAML(typ="safe")
        params = yaml.load(preset_text("custom"))
        for dotted, value in changes.items():
            *above, last = dotted.split(".")
            holder = params[above[0]] if above else params
            holder.pop(last) if value is GONE else holder.update({last: value})
        yaml.dump(params, tmp_path / "params.yaml")
        return Config.load(tmp_path)

    return with_changes


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("study.seeds", 42, "study.seeds: expected a list in brackets, such as [42]."),
        ("study.scratch", None, "study.scratch: expected a list. Write []"),
        ("study.seeds", [], "study.seeds: the list is empty."),
        ("runtimes", [], "runtimes: the list is empty."),
        ("study", None, "study.seeds: this key is required."),
        ("score", GONE, 'Add `score: "top1"`.'),
        ("budgets", GONE, "Add `budgets: {}`."),
        ("runtimes", GONE, "runtimes: this key is required, since dvc.yaml names it."),
        ("analysis", None, "Add `published: false` under analysis."),
        ("schedules.pretrained", GONE, "schedules.pretrained: this key is required"),
    ],
)
def test_what_dvc_would_fail_on_gets_our_message(load, key, value, message):
    with pytest.raises(FeatherbenchError, match=re.escape(message)):
        load({key: value})


def test_a_section_with_no_entries_is_an_empty_one(load):
    keys = ("split", "compute", "profile", "targets", "budgets", "weights", "recipe", "search")
    assert load(dict.fromkeys(keys)) == load({key: {} for key in keys})


def test_what_no_stage_names_may_be_left_out(load):
    assert load({"schedules.scratch": GONE, "compute": GONE}).compute.device == "auto"


@pytest.mark.parametrize(
    ("content", "message"), [("a: é".encode("utf-16"), "not UTF-8"), (b"a: 2024-13-01", "YAML")]
)
def test_a_file_that_cannot_be_parsed_gets_a_message(tmp_path, content, message):
    (tmp_path / "params.yaml").write_bytes(content)
    with pytest.raises(FeatherbenchError, match=message):
        Config.load(tmp_path)


def test_our_spelling_of_null_does_not_reach_the_files_that_dvc_writes():
    assert yaml_text({"steps": None}) == "steps: null\n"
    YAML().dump({"steps": None}, theirs := io.StringIO())
    assert theirs.getvalue() == "steps:\n"
