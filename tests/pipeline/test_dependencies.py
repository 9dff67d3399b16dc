"""A stage after training must rerun whenever code that it runs has changed."""

import ast
import inspect
import re

import grimp
import pytest
from ruamel.yaml import YAML

from featherbench.core.versions import layers_under
from featherbench.pipeline.project import PIPELINE_FILE
from featherbench.pipeline.stages import run_stage
from featherbench.pipeline.upgrade.yaml_files import stage_bodies


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("featherbench", exclude_type_checking_imports=True, cache_dir=None)


def modules_run_by(command):
    """What `run_stage` imports in the case for this command."""
    for case in ast.walk(ast.parse(inspect.getsource(run_stage))):
        if isinstance(case, ast.match_case) and isinstance(case.pattern, ast.MatchSequence):
            words = [p.value.value for p in case.pattern.patterns if isinstance(p, ast.MatchValue)]
            if command.split()[2 : 2 + len(words)] == words:
                return [node.module for node in case.body if isinstance(node, ast.ImportFrom)]
    return []


@pytest.mark.parametrize(
    "name", ["profile", "profile_focus", "runtime", "analyze", "report", "focus"]
)
def test_a_stages_fingerprint_covers_every_layer_that_it_imports(graph, name):
    body = stage_bodies(YAML(typ="safe").load(PIPELINE_FILE))[name]
    (mark,) = re.findall(r"inputs/code/(\w+)", " ".join(body["deps"]))
    (module,) = modules_run_by(body["cmd"])
    imported = {module, *graph.find_upstream_modules(module)} - {"featherbench"}
    assert {each.split(".")[1] for each in imported} <= set(layers_under(mark))
