import argparse
import os
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

from featherbench.core.errors import FeatherbenchError
from featherbench.core.shape import InputShape
from featherbench.models.build import build_model, load_weights
from featherbench.models.weights import build_pretrained


class HyperParameters(dict):
    pass


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def weights(name="test_resnet", classes=5, **options):
    return timm.create_model(name, num_classes=classes, **options).state_dict()


def under(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


def holds(loaded, state, head="fc."):
    return all(torch.equal(loaded[k], state[k]) for k in loaded if not k.startswith(head))


@pytest.fixture
def load(tmp_path):
    def load(content, name="test_resnet", size=32, source="w.pt", **options):
        torch.save(content, tmp_path / "w.pt", **options)
        torch.manual_seed(0)
        model = build_pretrained(name, 3, InputShape.of(size), source, tmp_path / "w.pt")
        return model.state_dict()

    return load


LAYOUTS = {
    "timm": lambda s: {"args": argparse.Namespace(opt="sgd"), "state_dict": s},
    "numpy": lambda s: {"weights": s, "loss": np.float32(1), "curve": np.arange(3)},
    "lightning": lambda s: {
        "state_dict": under("net.backbone.", s) | {"criterion.weight": torch.ones(5)},
        "hyper_parameters": HyperParameters(folder=Path("logs"), seen=defaultdict(list, a=[1])),
    },
    "history": lambda s: {"model": s, "losses": deque([0.5, 0.4])},
    "ddp of compile": lambda s: under("module._orig_mod.", s),
    "compile of ddp": lambda s: under("_orig_mod.module.", s),
    "compiled part": lambda s: {k.replace("layer2.", "layer2._orig_mod."): s[k] for k in s},
    "averaged": lambda s: under("module.", s) | {"n_averaged": torch.tensor(2)},
    "thop": lambda s: s | {"total_params": torch.ones(1), "conv1.total_ops": torch.ones(1)},
    "tuple": lambda s: (s, 7),
    "no head": lambda s: {key: s[key] for key in s if not key.startswith("fc.")},
    "deeper head": lambda s: {key.replace("fc.", "fc.1."): s[key] for key in s},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_trainers_checkpoint_gives_the_weights_of_the_bare_file(load, layout):
    state = weights()
    bare, wrapped = load(state), load(LAYOUTS[layout](state))
    assert holds(wrapped, state)
    assert torch.equal(wrapped["fc.weight"], bare["fc.weight"])


def test_torchs_older_format_loads_too(load):
    state = weights()
    assert holds(load(LAYOUTS["timm"](state), _use_new_zipfile_serialization=False), state)


def test_pickled_calls_are_passed_over_or_refused_and_never_made(load, tmp_path):
    state, made = weights(), tmp_path / "made"
    assert holds(load({"model": state, "x": Calls(open, str(made), "w")}), state)
    with pytest.raises(FeatherbenchError, match=r'mkdir" cannot be passed over'):
        load({"model": state, "x": Calls(os.mkdir, str(made))})
    assert not made.exists()


@pytest.mark.parametrize(
    ("layout", "taken"),
    [
        (lambda s, ema: {"state_dict_ema": ema, "state_dict": s}, "state_dict"),
        (lambda s, ema: {"ema": ema, "net": s}, "net"),
        (lambda s, ema: under("ema.module.", ema) | under("classifier.", s), "classifier.*"),
    ],
)
def test_of_a_model_and_its_average_the_model_is_taken_and_named(load, capsys, layout, taken):
    state = weights()
    assert holds(load(layout(state, weights())), state)
    assert f'Taking "{taken}", and not' in capsys.readouterr().err


def test_a_deeper_network_is_not_cut_down_to_fit(load):
    with pytest.raises(FeatherbenchError, match="has extra keys"):
        load(under("model.", weights("test_vit", depth=8, img_size=32)), "test_vit")


def test_a_file_at_another_size_is_resized_as_timm_resizes_it(load, capsys):
    state = weights("test_vit")
    loaded = load(state, "test_vit", (32, 64))
    expected = timm.layers.resample_abs_pos_embed(state["pos_embed"], (2, 4))
    assert holds(loaded, state | {"pos_embed": expected}, "head.")
    assert "adapted" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("saved_at", "source"), [(96, "w.pt"), (224, "timm/levit_128s.fb_dist_in1k")]
)
def test_a_size_that_cannot_be_reached_is_refused_with_both_sizes(load, saved_at, source):
    with pytest.raises(FeatherbenchError, match=f"for {saved_at} px images.* to 128 px"):
        load(weights("levit_128s", img_size=saved_at), "levit_128s", 128, source)


@pytest.mark.parametrize("classes", [3, 1000])
def test_a_models_own_checkpoint_loads_and_draws_as_in_timm(tmp_path, classes):
    save_file(weights("test_vit", 1000), path := tmp_path / "model.safetensors")
    source, overlay = timm.get_pretrained_cfg("test_vit").hf_hub_id, {"file": str(path)}
    torch.manual_seed(0)
    expected = weights(
        "test_vit", classes, img_size=64, pretrained=True, pretrained_cfg_overlay=overlay
    )
    after = torch.get_rng_state()
    torch.manual_seed(0)
    model = build_pretrained("test_vit", classes, InputShape.of(64), source, path)
    assert holds(model.state_dict(), expected, head=())
    assert torch.equal(torch.get_rng_state(), after)


def test_a_plain_dict_loads_into_a_module_that_wants_metadata():
    state = dict(torchvision.models.mnasnet0_5(num_classes=3).state_dict())
    load_weights(model := build_model("mnasnet0_5", 3, InputShape.of(32)), state)
    assert holds(model.state_dict(), state)
