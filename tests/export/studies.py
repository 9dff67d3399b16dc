"""Finished studies for the tests of export, from a few plain steps of training."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from ruamel.yaml import YAML
from safetensors.torch import save_file
from torchvision import transforms
from torchvision.datasets import ImageFolder

from featherbench.core.config import Config
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.data.store import fold_name, load_split, save_split, write_store
from featherbench.models.build import build_model
from featherbench.models.records import Normalization
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import RUN_FILE, Environment, Epoch, Run, predictions_file
from tests.images import write_class_folders

SIZE = 24
NORMALIZATION = Normalization(mean=(0.3, 0.5, 0.7), std=(0.2, 0.3, 0.4))
TO_INPUT = transforms.Compose(
    [
        transforms.Resize((SIZE, SIZE), transforms.InterpolationMode.BICUBIC),
        transforms.ToTensor(),
        transforms.Normalize(NORMALIZATION.mean, NORMALIZATION.std),
    ]
)


def network(name):
    return f"tests.export.networks:{name}"


SMALL = network("Small")


def run_without(modules, code, *arguments):
    """Run code in a fresh Python in which the modules cannot be imported."""
    blocked = f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", blocked + code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def write_study(
    root, models=(SMALL,), *, seeds=(0,), focus=None, groups=None, runtimes=("torch",), folds=False
):
    """Train on root/images, stored at 16 px, and keep the runs as a real study keeps them."""
    layout = Layout(root)
    folder = ImageFolder(write_class_folders(root / "images", classes=6, per_class=15))
    store = write_store(
        layout.dataset("hues"),
        np.stack([np.asarray(image) for image, _ in folder]),
        folder.targets,
        folder.classes,
        ids=["/".join(path.rsplit("/", 2)[1:]) for path, _ in folder.samples],
        groups=groups,
    )
    rows = {name: np.arange(start, 90, 3) for start, name in enumerate(("train", "val", "test"))}
    if folds:
        rows = {fold_name(0): rows["val"], fold_name(1): rows["train"], "test": rows["test"]}
    save_split(layout.split("hues"), store, rows)
    content = {
        "model": focus or models[0],
        "reference": models[0],
        "schedule": "scratch",
        "image_size": SIZE,
        "study": {
            "datasets": ["hues"],
            "seeds": list(seeds),
            "pretrained": [],
            "scratch": list(models),
            "scratch_long": [],
        },
        "runtimes": list(runtimes),
        "analysis": {"replicates": 100},
        "profile": {"threads": [1, 4096], "warmup": 1, "rounds": 2, "passes": 3},
    }
    YAML().dump(content, root / "params.yaml")
    params = Config.load(root)
    inputs = torch.stack([TO_INPUT(image) for image, _ in folder])
    for key in dict.fromkeys(params.study.runs + params.focus_runs):
        place = "study" if key.model in models else "focus"
        _train(layout, key, place, store, load_split(layout.split("hues"), store, key.seed), inputs)
    return layout


def _train(layout, key, place, store, rows, inputs):
    torch.manual_seed(key.seed)
    classes = store.info.classes
    model = build_model(key.model, len(classes), InputShape.of(SIZE))
    images, labels = inputs[rows["train"]], torch.from_numpy(store.labels[rows["train"]])
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(25):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    torch.optim.swa_utils.update_bn([images], model)
    layout.checkpoint(key, place).parent.mkdir(parents=True, exist_ok=True)
    save_file(model.state_dict(), layout.checkpoint(key, place))
    scores = {}
    for split in ("val", "test"):
        logits = model.eval()(inputs[rows[split]]).detach().numpy()
        ids = [store.ids[row] for row in rows[split]]
        predictions = Predictions.from_logits(classes, ids, store.labels[rows[split]], logits)
        predictions.save(predictions_file(layout.run(key, place), split))
        scores[split] = predictions.scores
    Run(
        **key._asdict(),
        **scores,
        library="user",
        architecture=key.model,
        weights=None,
        classes=classes,
        image_size=SIZE,
        normalization=NORMALIZATION,
        score="top1",
        recipe={},
        epochs=1,
        patience=1,
        best_epoch=1,
        history=[Epoch(epoch=1, lr=0.003, train_loss=1, val_loss=1, val=scores["val"], seconds=1)],
        environment=Environment(
            device="cpu", threads=1, precision="fp32", fast_paths=[], versions={}
        ),
        fingerprint="",
    ).save(layout.run(key, place) / RUN_FILE)


def in_runtimes(*names):
    """The quick tests cover ONNX and OpenVINO, and the slow ones the others."""
    quick = ("onnx", "onnx_int8", "openvino")
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in names]
