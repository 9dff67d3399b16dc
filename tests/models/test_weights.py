import hashlib
import http.server
import re
import threading
from functools import partial
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.models import sources
from featherbench.models.build import architecture_of, timm_name
from featherbench.models.catalogue import CATALOGUE
from featherbench.models.inputs import describe_pretrained
from featherbench.models.weights import build_pretrained, own_checkpoint

PUBLISHED = {
    "squeezenet": "squeezenet1_1-b8a52dc0.pth",
    "resnet18": "resnet18-f37072fd.pth",
    "mobilenetv2": "mobilenet_v2-7ebf99e0.pth",
    "shufflenetv2": "shufflenetv2_x1-5666bf0f80.pth",
    "mobilenetv3_small": "mobilenet_v3_small-047dcff4.pth",
    "efficientnet_b0": "efficientnet_b0_rwightman-7f5810bc.pth",
    "efficientnetv2_s": "efficientnet_v2_s-dd5fe13b.pth",
    "repvit_m1": "timm/repvit_m1_0.dist_450e_in1k",
    "mobilenetv4": "timm/mobilenetv4_conv_small.e2400_r224_in1k",
}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The URL of a folder served on loopback, with an empty torch cache."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", CATALOGUE)
def test_each_of_the_nine_loads_a_checkpoint_in_its_published_form(name, tmp_path):
    architecture = architecture_of(name)
    source, _ = own_checkpoint(architecture)
    assert source.endswith(PUBLISHED[name])
    if architecture.library == "timm":
        saved = timm.create_model(timm_name(architecture)).state_dict()
        save_file(saved, path := tmp_path / "model.safetensors")
    else:
        saved = torchvision.models.get_model(architecture.name).state_dict()
        torch.save(saved, path := tmp_path / "model.pth")
    loaded = build_pretrained(name, 3, InputShape.of(64), source, path).state_dict()
    replaced = [key for key in saved if not torch.equal(saved[key], loaded[key])]
    assert len(replaced) == (4 if name == "repvit_m1" else 2)
    assert all((len(saved[key]), len(loaded[key])) == (1000, 3) for key in replaced)


def test_densenets_published_key_names_load(tmp_path):
    saved = torchvision.models.densenet121().state_dict()
    published = {
        re.sub(r"(denselayer\d+\.[a-z]+)(\d)", r"\1.\2", key): tensor
        for key, tensor in saved.items()
        if not key.endswith("num_batches_tracked")
    }
    assert "features.denseblock1.denselayer1.norm.1.weight" in published
    torch.save(published, path := tmp_path / "model.pth")
    model = build_pretrained("torchvision/densenet121", 3, InputShape.of(32), path.name, path)
    assert all(
        torch.equal(saved[f"features.{k}"], v) for k, v in model.features.state_dict().items()
    )


def test_inception_gives_the_features_that_torchvisions_own_loading_does(tmp_path):
    theirs = torchvision.models.inception_v3(transform_input=True, init_weights=False)
    pixels = torch.rand(2, 3, 96, 96, generator=torch.Generator().manual_seed(0))
    usual = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    torch.save(theirs.state_dict(), path := tmp_path / "model.pth")
    name = "torchvision/inception_v3"
    ours = build_pretrained(name, 3, InputShape.of(96), path.name, path)
    scaling = own_checkpoint(architecture_of(name))[1]
    seen = []
    for model in (theirs, ours):
        model.Conv2d_1a_3x3.register_forward_hook(lambda *call: seen.append(call[2]))
    with torch.no_grad():
        theirs.eval()(usual(pixels))
        ours.eval()(torchvision.transforms.Normalize(scaling.mean, scaling.std)(pixels))
    torch.testing.assert_close(*seen)


def test_a_wrapped_training_checkpoint_loads_and_is_recorded(tmp_path):
    saved = torchvision.models.squeezenet1_1(num_classes=4).state_dict()
    path = tmp_path / "mine é.pt"
    torch.save({"epoch": 3, "state_dict": {f"module.{k}": v for k, v in saved.items()}}, path)
    described = describe_pretrained(
        "squeezenet", InputShape.of(32), Layout(tmp_path), path.name, True
    )
    assert described.weights.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    model = build_pretrained("squeezenet", 2, InputShape.of(32), path.name, path)
    assert torch.equal(model.features[0].weight, saved["features.0.weight"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: torchvision.models.shufflenet_v2_x0_5().state_dict(), "it lacks.*has extra keys"),
        (lambda: torch.nn.Linear(1, 1), "more than tensors"),
        (lambda: [1], "no state dict"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, content, message):
    torch.save(content(), tmp_path / "w.pth")
    with pytest.raises(FeatherbenchError, match=message):
        describe_pretrained("squeezenet", InputShape.of(32), Layout(tmp_path), "w.pth", True)


def test_a_missing_file_is_not_taken_for_a_hub_id(tmp_path):
    with pytest.raises(FeatherbenchError, match="no weights file"):
        sources.fetch("weights/best.pth", Layout(tmp_path))


def test_a_url_is_downloaded_into_torchs_own_cache(tmp_path, served):
    name = f"net-{hashlib.sha256(b'weights').hexdigest()[:8]}.pth"
    (tmp_path / name).write_bytes(b"weights")
    path = sources.fetch(f"{served}/{name}", Layout(tmp_path))
    assert (path.read_bytes(), str(path.parents[1])) == (b"weights", torch.hub.get_dir())


@pytest.mark.parametrize("name", ["wrong-0123abcd.pth", "absent-0123abcd.pth"])
def test_a_failed_download_says_how_to_supply_the_file_and_leaves_nothing(tmp_path, served, name):
    (tmp_path / "wrong-0123abcd.pth").write_bytes(b"other weights")
    with pytest.raises(FeatherbenchError, match=f"Download it yourself to .*{name}"):
        sources.fetch(f"{served}/{name}", Layout(tmp_path))
    assert not list(sources.torch_checkpoints().iterdir())


def test_a_hub_checkpoint_brings_its_own_normalization_unless_told_not_to(tmp_path, monkeypatch):
    repository = tmp_path / "models--acme--net"
    (snapshot := repository / "snapshots" / "abc").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    save_file(torchvision.models.squeezenet1_1().state_dict(), snapshot / "model.safetensors")
    (snapshot / "config.json").write_text('{"pretrained_cfg": {"mean": [0,0,0], "std": [1,1,1]}}')
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    own, imagenet = (
        describe_pretrained(
            "squeezenet", InputShape.of(32), Layout(tmp_path), "acme/net", flag
        ).normalization
        for flag in (True, False)
    )
    assert (own.mean, imagenet.mean) == ((0, 0, 0), (0.485, 0.456, 0.406))


@pytest.mark.parametrize("name", ["best.pth", "net-20240131.pth"])
def test_two_urls_with_one_file_name_keep_their_own_files(tmp_path, served, name):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).write_text(folder)
    fetched = [sources.fetch(f"{served}/{folder}/{name}", Layout(tmp_path)) for folder in "aba"]
    assert [path.read_text() for path in fetched] == ["a", "b", "a"]


def test_a_file_put_where_the_error_says_is_used(tmp_path, served):
    with pytest.raises(FeatherbenchError) as refusal:
        sources.fetch(f"{served}/gone.pth", Layout(tmp_path))
    Path(re.search(r"yourself to (.*?), or", str(refusal.value))[1]).write_text("mine")
    assert sources.fetch(f"{served}/gone.pth", Layout(tmp_path)).read_text() == "mine"
