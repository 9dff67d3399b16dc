"""Studies to search in, and their settings alone."""

import json

from ruamel.yaml import YAML

from featherbench.core.config import Config
from featherbench.pipeline.project import preset_text
from tests.tiny import commit, tiny_study

OWN = {
    "models": [],
    "candidates": ["tiny_nets:small", "tiny_nets:wide"],
    "sizes": [8, 16],
    "schedule": "scratch",
    "finalists": 2,
}


def params_with(search, **keys):
    return Config.parse(YAML(typ="safe").load(preset_text("custom")) | keys | {"search": search})


def searchable(root, search=None, changes=None, **images):
    settings = {"search": search or OWN, "runtimes": ["onnx"], "image_size": 16}
    layout = tiny_study(root, settings | (changes or {}), **images)
    commit(root)
    return layout


def found_by(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
