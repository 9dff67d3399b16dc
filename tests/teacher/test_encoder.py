"""The features against the libraries' own, from weights that are saved here."""

import json
import sys
from functools import partial
from hashlib import sha256

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from featherbench.core.config import DEFAULT_TEACHER
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.teacher import encoder
from featherbench.teacher.embeddings import FeatureCache
from featherbench.teacher.identity import describe_teacher
from tests.search.studies import params_with
from tests.teacher.studies import MEAN, STD, save_default_teacher

IMAGES = list(np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8))
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = TINY | {"image_size": 32, "patch_size": 8, "intermediate_size": 16}


def resized(side):
    return [np.array(Image.fromarray(image).resize((side, side))) for image in IMAGES]


def features(root, size=None, **params):
    layout = Layout(root)
    params.setdefault("teacher", {"model": "encoder", "image_size": size})
    teacher = describe_teacher(params_with({}, **params), layout)
    return FeatureCache(teacher, layout, "cpu").of(resized(teacher.image_size))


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


def batch(mean, std, side=32):
    scaled = (np.stack(resized(side)) / 255 - mean) / std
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


@pytest.fixture
def default(tmp_path, monkeypatch):
    """The default teacher in transformers, cut to two narrow blocks. Only the test may use that."""
    model = save_default_teacher(tmp_path / DEFAULT_TEACHER, hidden_size=24, num_hidden_layers=2)
    monkeypatch.setattr(timm, "create_model", partial(timm.create_model, embed_dim=24, depth=2))
    monkeypatch.setattr(encoder, "multiplies_in_bf16", lambda _: False)
    monkeypatch.setitem(sys.modules, "transformers", None)
    return model


def token_and_patches(model, pixels):
    states = model(pixel_values=pixels).last_hidden_state.detach()
    return torch.cat([states[:, 0], states[:, 1:].mean(1)], 1).numpy()


# 100 is no multiple of the patch, and 518 is the size that needs no resampling.
@pytest.mark.parametrize(("size", "side"), [(None, 168), (100, 100), (518, 518)])
def test_the_default_teacher_gives_the_features_of_transformers(tmp_path, default, size, side):
    wanted = token_and_patches(default, batch(MEAN, STD, side))
    assert abs(wanted[0] - wanted[1]).max() > 0.01
    assert features(tmp_path, teacher={"image_size": size}) == pytest.approx(wanted, abs=1e-4)


def test_the_default_teachers_record_is_the_one_that_finished_runs_hashed(tmp_path, default):
    weights = (tmp_path / DEFAULT_TEACHER / "model.safetensors").read_bytes()
    assert describe_teacher(None, Layout(tmp_path)).model_dump(mode="json", exclude_none=True) == {
        "model": "facebook/dinov2-small",
        "library": "transformers",
        "weights": {"source": "facebook/dinov2-small", "sha256": sha256(weights).hexdigest()},
        "normalization": {"mean": MEAN, "std": STD},
        "image_size": 168,
    }


def test_the_default_teacher_refuses_missing_weights_and_a_size_under_a_patch(tmp_path, default):
    with pytest.raises(FeatherbenchError, match=r"teacher\.image_size to a size that it takes"):
        features(tmp_path, teacher={"image_size": 8})
    file = tmp_path / DEFAULT_TEACHER / "model.safetensors"
    save_file({key: each for key, each in load_file(file).items() if "scale" not in key}, file)
    with pytest.raises(FeatherbenchError, match=r"cannot be loaded.*Missing key.*ls1"):
        features(tmp_path, teacher={})


def test_in_bf16_the_default_teachers_features_barely_move(tmp_path, monkeypatch, default):
    monkeypatch.setattr(encoder, "multiplies_in_bf16", lambda _: True)
    wanted = token_and_patches(default, batch(MEAN, STD, 168))
    error = np.linalg.norm(features(tmp_path, teacher={}) - wanted) / np.linalg.norm(wanted)
    assert 1e-4 < error < 0.02


def test_another_teacher_never_runs_in_bf16(tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "multiplies_in_bf16", lambda _: True)
    wanted = token_and_patches(saved(tmp_path, "dinov2"), batch(0.4, 0.2))
    assert features(tmp_path) == pytest.approx(wanted, abs=1e-5)


def test_another_encoder_asks_for_the_extra(tmp_path, monkeypatch):
    saved(tmp_path, "dinov2")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(FeatherbenchError, match=r"the teacher extra with `.* 'transformers<"):
        features(tmp_path)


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
