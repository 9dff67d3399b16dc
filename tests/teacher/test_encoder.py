"""The features against the libraries' own, from weights that are saved here."""

import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.teacher import encoder
from featherbench.teacher.embeddings import FeatureCache
from featherbench.teacher.identity import describe_teacher
from tests.search.studies import params_with

IMAGES = list(np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8))
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = TINY | {"image_size": 32, "patch_size": 8, "intermediate_size": 16}


def features(root, size=None, **params):
    layout = Layout(root)
    params.setdefault("teacher", {"model": "encoder", "image_size": size})
    teacher = describe_teacher(params_with({}, **params), layout)
    side = (teacher.image_size,) * 2
    return FeatureCache(teacher, layout, "cpu").of(
        [np.array(Image.fromarray(i).resize(side)) for i in IMAGES]
    )


def saved(root, family):
    import transformers as t

    model = {
        "dinov2": lambda: t.Dinov2Model(t.Dinov2Config(**VISION)),
        "vit": lambda: t.ViTForImageClassification(t.ViTConfig(**VISION)),
        "registers": lambda: t.Dinov2WithRegistersModel(t.Dinov2WithRegistersConfig(**VISION)),
        "deit": lambda: t.DeiTModel(t.DeiTConfig(**VISION)),
        "mae": lambda: t.ViTMAEModel(t.ViTMAEConfig(**VISION)),
        "clip": lambda: t.CLIPModel(t.CLIPConfig(vision_config=VISION, text_config=TINY)),
        "resnet": lambda: t.ResNetModel(t.ResNetConfig(hidden_sizes=[8, 16], depths=[1, 1])),
    }[family]()
    model.save_pretrained(root / "encoder")
    stated = {"image_mean": [0.4] * 3, "image_std": [0.2] * 3, "size": {"shortest_edge": 32}}
    (root / "encoder/preprocessor_config.json").write_text(json.dumps(stated))
    return getattr(model, "vision_model", model.base_model).eval()


def batch(mean, std):
    scaled = (np.stack(IMAGES) / 255 - mean) / std
    return torch.tensor(scaled, dtype=torch.float32).permute(0, 3, 1, 2)


@pytest.mark.parametrize("family", ["dinov2", "vit", "registers", "deit", "mae", "clip", "resnet"])
def test_an_encoder_from_transformers_at_its_own_size_and_another(tmp_path, family):
    model = saved(tmp_path, family)
    model.config.mask_ratio = 0.0
    states = model(pixel_values=batch(0.4, 0.2)).last_hidden_state.detach()
    if family == "resnet":
        wanted = states.mean((2, 3))
    else:
        wanted = torch.cat([states[:, 0], states[:, -16:].mean(1)], 1)  # 4 x 4 patches.
    assert features(tmp_path) == pytest.approx(wanted.numpy(), abs=1e-4)
    assert features(tmp_path, size=48).shape == wanted.shape


@pytest.mark.parametrize(("is_default", "has_bf16"), [(True, True), (True, False), (False, True)])
def test_only_the_default_teacher_runs_in_bf16_and_its_features_barely_move(
    tmp_path, monkeypatch, is_default, has_bf16
):
    states = saved(tmp_path, "dinov2")(pixel_values=batch(0.4, 0.2)).last_hidden_state.detach()
    wanted = torch.cat([states[:, 0], states[:, 1:].mean(1)], 1)
    teacher = describe_teacher(params_with({}, teacher={"model": "encoder"}), Layout(tmp_path))
    monkeypatch.setattr(encoder, "DEFAULT_TEACHER", "encoder" if is_default else "another")
    monkeypatch.setattr(encoder, "multiplies_in_bf16", lambda _: has_bf16)
    found = torch.from_numpy(encoder.Encoder(teacher, Layout(tmp_path), "cpu")(IMAGES))
    assert torch.allclose(found, wanted, atol=1e-5) != (is_default and has_bf16)
    assert (found - wanted).norm() < 0.02 * wanted.norm()


def test_a_processor_that_transformers_saved_whole_gives_the_scaling(tmp_path):
    import transformers as t

    saved(tmp_path, "clip")
    images = t.CLIPImageProcessor(image_mean=[0.1] * 3, image_std=[0.3] * 3, crop_size=40)
    t.CLIPProcessor(images, t.CLIPTokenizer()).save_pretrained(tmp_path / "encoder")
    config = params_with({}, teacher={"model": "encoder"})
    beside_an_old_file = describe_teacher(config, Layout(tmp_path))
    (tmp_path / "encoder/preprocessor_config.json").unlink()
    for teacher in (beside_an_old_file, describe_teacher(config, Layout(tmp_path))):
        assert (teacher.normalization.mean, teacher.image_size) == ((0.1, 0.1, 0.1), 40)


def test_a_timm_checkpoint_gives_its_pre_logits(tmp_path):
    model = timm.create_model("test_resnet").eval()
    save_file(model.state_dict(), tmp_path / "own.safetensors")
    inputs = batch(*(np.array(model.pretrained_cfg[key]) for key in ("mean", "std")))
    wanted = model.forward_head(model.forward_features(inputs), pre_logits=True).detach()
    teacher = {"model": "test_resnet", "image_size": 32}
    found = features(tmp_path, teacher=teacher, weights={"test_resnet": "own.safetensors"})
    assert found == pytest.approx(wanted.numpy(), abs=1e-4)


def test_missing_weights_are_refused_and_a_repositorys_code_is_not_run(tmp_path):
    saved(tmp_path, "dinov2")
    folder = tmp_path / "encoder"
    tensors = load_file(folder / "model.safetensors")
    del tensors["layernorm.weight"]
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(FeatherbenchError, match=r"lacks weights.*layernorm\.weight"):
        features(tmp_path)

    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}}
    (folder / "config.json").write_text(json.dumps(own))
    with pytest.raises(FeatherbenchError, match="cannot be loaded"):
        features(tmp_path)
    assert not (tmp_path / "ran").exists()
