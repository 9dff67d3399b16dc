import json
import os

import numpy as np
import torch

from featherbench.core.layout import Layout
from featherbench.data.store import write_store
from featherbench.profiling.records import Profile, wide
from featherbench.profiling.stage import profile


def write_study(root, runtimes, **settings):
    lists = {"pretrained": [], "scratch": ["nets:tiny", "twin"], "scratch_long": ["nets:tiny"]}
    params = {
        "model": "nets:fixed_size",
        "reference": "nets:fixed_size",
        "schedule": "scratch",
        "image_size": 64,
        "runtimes": runtimes,
        "variants": {"twin": {"model": "nets:tiny", "recipe": {"lr": 0.1}}},
        "study": {"datasets": ["two", "five"], "seeds": [0], **lists},
        "profile": {"threads": [1], "warmup": 1, "rounds": 2, "passes": 2, **settings},
    }
    (root / "params.yaml").write_text(json.dumps(params))
    layout = Layout(root)
    for name, classes in (("two", "ab"), ("five", "abcde"), ("removed", "abcdefgh")):
        write_store(layout.dataset(name), np.zeros((1, 8, 8, 3), np.uint8), [0], classes)
    return layout


def passes(folder):
    """The process of each forward pass so far."""
    return [int(line.split()[0]) for line in (folder / "passes.log").read_text().splitlines()]


def test_twins_are_timed_once_with_the_largest_datasets_head(nets):
    layout = write_study(nets, ["torch"], passes=50)
    profile(layout)
    stored = Profile.load(layout.profile())
    costs = wide(stored)
    assert costs["twin"] == costs["nets:tiny"]
    assert costs["twin"]["params"] == 4 * 5
    assert [len(row.rounds) for row in stored.measurements if row.rounds] == [2, 2]
    assert 100 < len(passes(nets)) < 200


def test_without_torch_in_runtimes_nothing_is_timed_and_no_process_starts(nets, capfd):
    layout, threads = write_study(nets, ["onnx"], num_classes=200), torch.get_num_threads()
    profile(layout)
    rows = [row for row in Profile.load(layout.profile()).measurements if row.model == "twin"]
    measured = {row.resource: row.value for row in rows if row.value is not None}
    assert measured.keys() == {"params", "fp32_mib", "gmacs", "peak_cpu_mib"}
    assert measured["params"] == 4 * 200
    reasons = {row.resource: row.reason for row in rows if row.value is None}
    assert {"cpu_1t_ms", "gpu_ms"} <= reasons.keys()
    assert all("add torch to runtimes" in reason for reason in reasons.values())
    assert set(passes(nets)) == {os.getpid()}
    assert (torch.get_num_threads(), *capfd.readouterr()) == (threads, "", "a model that talks\n")
