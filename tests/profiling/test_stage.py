import json

import numpy as np
import pytest

from featherbench.core.layout import Layout
from featherbench.data.store import write_store
from featherbench.profiling.records import Profile, wide
from featherbench.profiling.stage import head_classes, profile


def write_study(root, **settings):
    lists = {"pretrained": [], "scratch": ["nets:tiny"], "scratch_long": ["nets:tiny"]}
    params = {
        "model": "nets:fixed_size",
        "reference": "nets:fixed_size",
        "schedule": "scratch",
        "image_size": 64,
        "study": {"datasets": ["two", "five"], "seeds": [0], **lists},
        "profile": {"threads": [1], "warmup": 1, "rounds": 2, "passes": 2, **settings},
    }
    (root / "params.yaml").write_text(json.dumps(params))
    layout = Layout(root)
    for name, classes in (("two", "ab"), ("five", "abcde"), ("removed", "abcdefgh")):
        write_store(layout.dataset(name), np.zeros((1, 8, 8, 3), np.uint8), [0], classes)
    return layout


@pytest.mark.parametrize(
    ("place", "model", "params"),
    [("study", "nets:tiny", 4 * 5), ("focus", "nets:fixed_size", (3 * 64 * 64 + 1) * 5)],
)
def test_the_stage_profiles_its_models_with_the_largest_datasets_head(nets, place, model, params):
    layout = write_study(nets)
    profile(layout, place)
    stored = Profile.load(layout.profile(place))
    assert {name: costs["params"] for name, costs in wide(stored).items()} == {model: params}
    assert [len(row.rounds) for row in stored.measurements if row.rounds] == [2]


def test_a_configured_head_size_wins(tmp_path):
    assert head_classes(write_study(tmp_path, num_classes=200)) == 200
