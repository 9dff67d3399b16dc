"""One member of each timm and torchvision family is fine-tuned from a file, at another size."""

import math
import shutil

import pytest
import timm
import torch
import torchvision
from ruamel.yaml import YAML
from safetensors.torch import save_file

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.models.build import architecture_of, load_trained, own_shape
from featherbench.pipeline.project import preset_text
from featherbench.training.job import files_of, read_jobs
from featherbench.training.loop import train
from tests.tiny import prepared_study

# Counting every model's parameters takes minutes, so it is done only for a family with none here.
SMALL = """
    beit_base_patch16_224 eca_botnext26ts_256 test_byobnet cait_xxs24_224 coat_lite_tiny convit_tiny
    convmixer_1024_20_ks9_p14 test_convnext cpubone_nano crossvit_tiny_240 csatv2 cs3darknet_s
    cspnext_tiny davit_tiny deepseek_vit_412m deit_tiny_distilled_patch16_224 densenet121 dla46x_c
    dpn48b edgenext_xx_small efficientformer_l1 efficientformerv2_s0 test_efficientnet
    efficientvim_m1 efficientvit_b0 efficientvit_m0 emo_1m eva02_tiny_patch14_224 fasternet_t0
    fastvit_t8 focalnet_tiny_srf gcvit_xxtiny gemma4_vit_167m ghostnet_050 hardcorenas_a hgnetv2_b0
    hiera_tiny_224 sam2_hiera_tiny hrnet_w18_small iformer_t inception_next_atto lcnetv2_small
    levit_128s lowformer_b0 test_mambaout test_maxvit poolformer_s12 gmlp_ti16_224 lcnet_035
    mobilenetv5_base mobilevit_xxs mvitv2_tiny naflexvit_base_patch16_gap nest_tiny nextvit_small
    test_nfnet pit_ti_224 pvt_v2_b0 qwen3_vit_88m rdnet_tiny regnetx_002 repghostnet_050 repvit_m0_9
    res2net50_48w_2s resnest14d test_resnet resnetv2_18 rexnet_100 selecsls42 legacy_seresnet18
    sequencer2d_s shvit_s1 skresnet18 starnet_s050 swiftformer_xs swin_tiny_patch4_window7_224
    swinv2_tiny_window8_256 swinv2_cr_tiny_224 tiny_vit_5m_224 tinynext_t tnt_s_patch16_224
    tresnet_m twins_svt_small vgg11 visformer_tiny test_vit vit_tiny_r_s16_p8_224 test_vit_relpos
    samvit_base_patch16_224 vitamin_small_224 volo_d1_224 ese_vovnet19b_slim_dw xception41
    xcit_nano_12_p16_224
"""
# Where even the smallest is large, a hub repository's model_args cut it down.
CUT = {
    "beit_base_patch16_224": {"depth": 1},
    "davit_tiny": {"embed_dims": [24, 48, 96, 192]},
    "deepseek_vit_412m": {"depth": 1},
    "gemma4_vit_167m": {"depth": 1},
    "hiera_tiny_224": {"embed_dim": 24},
    "mobilenetv5_base": {"channel_multiplier": 0.125},
    "naflexvit_base_patch16_gap": {"depth": 1},
    "nasnetalarge": {"num_features": 384},
    "qwen3_vit_88m": {"depth": 1},
    "sam2_hiera_tiny": {"embed_dim": 24},
    "samvit_base_patch16_224": {"depth": 1},
    "swin_tiny_patch4_window7_224": {"embed_dim": 24},
    "swinv2_cr_tiny_224": {"embed_dim": 24},
    "swinv2_tiny_window8_256": {"embed_dim": 24},
    "tnt_s_patch16_224": {"depth": 2},
    "vgg11": {"mlp_ratio": 0.125},
    "vitamin_small_224": {"depth": 1},
}
# timm has every name in these families, and is asked first.
SHADOWED = {"convnext", "densenet", "inception", "vgg"}
SIDES = {
    "inception_resnet_v2": 96,
    "inception_v3": 96,
    "inception_v4": 96,
    "csatv2": 128,
    "deepseek_vit": 84,
    "eva": 56,
    "gemma4_vit": 96,
}
# Families that cannot take a file at another size, and whether they are small at their own.
ONE_SIZE = {
    "timm/byoanet": False,
    "timm/cait": False,
    "timm/convit": True,
    "timm/crossvit": False,
    "timm/efficientformer": False,
    "timm/efficientformer_v2": True,
    "timm/gcvit": False,
    "timm/levit": True,
    "timm/mlp_mixer": False,
    "timm/hiera": False,
    "timm/visformer": False,
    "timm/volo": False,
    "torchvision/maxvit": False,
}
QUICK = {
    "timm/efficientnet",
    "timm/maxxvit",
    "timm/vision_transformer",
    "torchvision/mnasnet",
    "torchvision/squeezenet",
}
SAVED_CLASSES, CLASSES, MARK = 11, 2, 0.25


def torchvision_members(family):
    models = torchvision.models
    return [
        name
        for name in models.list_models(models)
        if family in ("*", models.get_model_builder(name).__module__.rpartition(".")[2])
    ]


def families():
    builders = map(torchvision.models.get_model_builder, torchvision_members("*"))
    modules = {builder.__module__.rpartition(".")[2] for builder in builders}
    names = [f"timm/{module}" for module in timm.list_modules()]
    names += [f"torchvision/{module}" for module in sorted(modules - SHADOWED)]
    return [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in names]


def timm_parameters(name):
    try:
        with torch.device("meta"):
            return sum(each.numel() for each in timm.create_model(name).parameters())
    except (RuntimeError, NotImplementedError):
        return math.inf


def smallest(family, repository):
    """A member's name in a study, and that member as its library builds it."""
    library, module = family.split("/")
    if library == "torchvision":
        names = ["resnet18"] if module == "resnet" else torchvision_members(module)
        weights = torchvision.models.get_model_weights
        name = min(
            (name for name in names if architecture_of(name).library == library),
            key=lambda name: weights(name).DEFAULT.meta["num_params"],
        )
        options = {"init_weights": False} if name == "googlenet" else {}
        return name, torchvision.models.get_model(name, num_classes=SAVED_CLASSES, **options)
    members = timm.list_models(module=module)
    members = [name for name in members if name in SMALL.split()] or members
    name = min(members, key=timm_parameters) if len(members) > 1 else members[0]
    model = timm.create_model(name, num_classes=SAVED_CLASSES, **CUT.get(name, {}))
    if name not in CUT:
        return f"timm/{name}", model
    repository(f"cut/{name}", {"architecture": name, "model_args": CUT[name]})
    return f"hf-hub:cut/{name}", model


def study(root, name, side, file):
    changes = {
        "model": name,
        "reference": name,
        "schedule": "pretrained",
        "image_size": side,
        "study.pretrained": [name],
        "study.scratch": [],
        "weights": {name: str(file)},
        "recipe": YAML().load(preset_text("custom"))["recipe"] | {"batch_size": 2, "lr": 3e-4},
        "split": {"val_fraction": 0.25, "test_fraction": 0.25, "seed": 0},
    }
    return prepared_study(root, changes, classes=CLASSES, per_class=4)


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # All the families together write gigabytes.


def test_the_families_that_are_left_out_cannot_be_named():
    assert all(timm.is_model(name) for each in SHADOWED for name in torchvision_members(each))


@pytest.mark.parametrize("family", families())
def test_a_family_is_fine_tuned_from_a_file_at_another_size(family, folder, repository):
    torch.manual_seed(1)
    name, original = smallest(family, repository)
    saved = {
        key: each.detach().clone()
        for key, each in original.named_parameters(remove_duplicate=False)
    }
    for each in saved.values():
        each.view(-1)[:1] += MARK  # No initialization, even a constant one, comes near this.
    state = {key: each.clone() for key, each in original.state_dict().items()}
    save_file(state | saved, file := folder / "start.safetensors")
    own, side = own_shape(architecture_of(name)).height, SIDES.get(family.split("/")[1], 64)
    assert side != own

    if family in ONE_SIZE:
        with pytest.raises(FeatherbenchError) as refusal:
            study(folder / "refused", name, side, file)
        assert all(f"{each} px" in str(refusal.value) for each in (own, side))
        if not ONE_SIZE[family]:
            return
        side = own
    layout = study(folder / "study", name, side, file)
    (job,) = read_jobs(layout, Config.load(layout.root).study.runs)
    run = train(job, files_of(job, layout), folder / "state", folder / "run", folder / "trained")
    trained = dict(load_trained(name, CLASSES, job.shape, folder / "trained").named_parameters())

    assert all(math.isfinite(epoch.train_loss) for epoch in run.history)
    reshaped = {key for key in trained if trained[key].shape != saved[key].shape}
    assert any(SAVED_CLASSES in saved[key].shape for key in reshaped)
    moved = [(trained[k] - saved[k]).abs().max().item() for k in trained.keys() - reshaped]
    assert len(moved) > len(reshaped)
    assert 0 < max(moved) < MARK / 4
