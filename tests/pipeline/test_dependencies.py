"""A stage after training must rerun whenever code that it runs has changed."""

import re

import grimp
import pytest
from ruamel.yaml import YAML

from featherbench.core.versions import layers_under
from featherbench.pipeline.project import PIPELINE_FILE
from featherbench.pipeline.upgrade.yaml_files import stage_bodies


@pytest.mark.parametrize(
    "name", ["profile", "profile_focus", "runtime", "analyze", "report", "focus"]
)
def test_a_stages_fingerprint_covers_every_layer_that_it_imports(name):
    body = stage_bodies(YAML(typ="safe").load(PIPELINE_FILE))[name]
    (mark,) = re.findall(r"inputs/code/(\w+)", " ".join(body["deps"]))
    graph = grimp.build_graph("featherbench", exclude_type_checking_imports=True, cache_dir=None)
    imported = graph.find_upstream_modules(body["cmd"].split()[2]) - {"featherbench"}
    assert {module.split(".")[1] for module in imported} <= set(layers_under(mark))
