import pytest
from ruamel.yaml import YAML

from featherbench.core.config import DatasetConfig
from featherbench.core.layout import Layout
from featherbench.data.inputs import describe_dataset
from featherbench.data.prepare import prepare
from featherbench.data.split import split
from featherbench.data.store import load_split, open_store


@pytest.fixture
def layout(tmp_path):
    (tmp_path / "study").mkdir()
    return Layout(tmp_path / "study")


@pytest.fixture
def run_stages(layout):
    """`run_stages(path)` describes, prepares and splits a source, and returns (store, rows)."""

    def run(path=None, *, name="photos", size=16, fit="stretch", skip_unreadable=False):
        study = {"datasets": [name], "seeds": [0], "pretrained": [], "scratch": ["resnet18"]}
        params = {"model": "resnet18", "reference": "resnet18", "schedule": "scratch"}
        params |= {"image_size": size, "study": study | {"scratch_long": []}}
        config = DatasetConfig(path=path and str(path), skip_unreadable=skip_unreadable)
        YAML().dump(params | {"datasets": {name: config.model_dump()}}, layout.root / "params.yaml")
        describe_dataset(name, config, layout, fit).save(layout.dataset_input(name))
        prepare(layout, name)
        split(layout, name)
        store = open_store(layout.dataset(name))
        return store, load_split(layout.split(name), store)

    return run
