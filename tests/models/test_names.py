import shutil

import pytest
import timm
import torch
from pydantic import TypeAdapter
from safetensors.torch import save_file

from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.core.study import ModelName
from featherbench.models import sources
from featherbench.models.build import architecture_of
from featherbench.models.inputs import describe_pretrained
from featherbench.models.weights import build_pretrained
from tests.tiny import commit, run, tiny_study


def test_the_timm_prefix_passes_over_the_catalogue():
    libraries = [architecture_of(name).library for name in ("resnet18", "timm/resnet18")]
    assert libraries == ["torchvision", "timm"]
    with pytest.raises(FeatherbenchError, match='Did you mean "timm/lcnet_050"'):
        architecture_of("timm/lcnet050")


@pytest.mark.parametrize(
    "name", ["timm/..", "timm/../a", "hf-hub:../a", "/a", "timm/", "a/b", "timm/a/b", "timm/a b"]
)
def test_a_name_cannot_lead_out_of_its_folder(name):
    with pytest.raises(ValueError, match="cannot be a name"):
        TypeAdapter(ModelName).validate_python(name)


@pytest.mark.parametrize("name", ["hf-hub:acme/net", "hf_hub:acme/net"])
def test_a_repository_gives_the_architecture_weights_and_normalization(tmp_path, repository, name):
    stated = {"mean": [0, 0, 0], "std": [1, 1, 1]}
    config = {"architecture": "test_vit", "model_args": {"depth": 2}, "pretrained_cfg": stated}
    saved = timm.create_model("test_vit", depth=2, num_classes=4).state_dict()
    save_file(saved, repository("acme/net", config) / "model.safetensors")
    shape, layout = InputShape.of(32), Layout(tmp_path)
    found = describe_pretrained(name, shape, layout, None, True)
    assert (found.architecture, found.normalization.mean) == ("test_vit", (0, 0, 0))
    source = found.weights.source
    model = build_pretrained(name, 2, shape, source, sources.fetch(source, layout))
    assert torch.equal(model.blocks[-1].mlp.fc1.weight, saved["blocks.1.mlp.fc1.weight"])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architectures": ["ViTModel"]}, "not in timm's format"),
        ({"architecture": "theirs"}, "code from the hub is never run"),
        ({"architecture": "test_vit", "model_args": {"checkpoint_path": "a"}}, "other files"),
    ],
)
def test_a_repository_that_timm_alone_cannot_build_is_refused(repository, config, message):
    repository("acme/net", config)
    with pytest.raises(FeatherbenchError, match=message):
        architecture_of("hf-hub:acme/net")


@pytest.mark.slow
def test_names_with_a_slash_go_through_an_experiment_the_report_and_export(tmp_path, repository):
    pytest.importorskip("onnxruntime")
    name, root = "hf-hub:acme/net", tmp_path / "study"
    folder = repository("acme/net", {"architecture": "test_resnet"})
    save_file(timm.create_model("test_resnet").state_dict(), folder / "model.safetensors")
    focus = timm.get_pretrained_cfg("test_resnet").hf_hub_id
    shutil.copy(folder / "model.safetensors", repository(focus, {}))
    changes = {"study.scratch": [], "study.pretrained": [name], "schedule": "pretrained"}
    tiny_study(root, changes | {"reference": name, "image_size": 32}, per_class=10)
    commit(root)
    hub = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    run(root, "dvc", "exp", "run", "-S", f"model={focus}", **hub)
    run(root, "featherbench", "export", focus, "--out", "bundle", **hub)
    assert name in (root / "plots" / "report.html").read_text()
    assert (root / "data" / "focus" / "runs" / f"{focus}-toy-pretrained-42").is_dir()
