"""The paper's protocol as three training loops: the plain one, timm's, and featherbench's."""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import torch
from ruamel.yaml import YAML
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from featherbench.core.config import Recipe
from featherbench.core.layout import Layout
from featherbench.core.study import RunKey
from featherbench.data.prepare import prepare
from featherbench.data.split import split
from featherbench.data.store import load_split, open_store
from featherbench.models.records import Normalization
from featherbench.pipeline.project import preset_text, with_dataset
from featherbench.pipeline.resolve import resolve
from featherbench.training.job import read_jobs
from featherbench.training.loop import starting_model
from featherbench.training.trainer import Trainer

BICUBIC = transforms.InterpolationMode.BICUBIC
IMAGENET = Normalization()
Batches = Iterable[tuple[Tensor, Tensor]]


def plain_transform(recipe: Recipe, size: int, train: bool = True) -> transforms.Compose:
    a = recipe.augment
    steps = [
        transforms.RandomResizedCrop(size, a.crop_scale, a.crop_ratio, BICUBIC),
        transforms.RandomHorizontalFlip(a.flip),
        transforms.ColorJitter(a.brightness, a.contrast, a.saturation, a.hue),
    ]
    return transforms.Compose(
        (steps if train else [transforms.Resize((size, size), BICUBIC)])
        + [transforms.ToTensor(), transforms.Normalize(IMAGENET.mean, IMAGENET.std)]
    )


def plain_loader(folder: Path, recipe: Recipe, size: int, workers: int) -> Batches:
    return DataLoader(
        datasets.ImageFolder(folder, plain_transform(recipe, size)),
        recipe.batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=torch.cuda.is_available(),
    )


def timm_loader(
    folder: Path, recipe: Recipe, size: int, workers: int, prefetch: bool, device: torch.device
) -> Batches:
    from timm.data import create_dataset, create_loader

    a = recipe.augment
    return create_loader(
        create_dataset("", str(folder)),
        (3, size, size),
        recipe.batch_size,
        is_training=True,
        scale=a.crop_scale,
        ratio=a.crop_ratio,
        hflip=a.flip,
        color_jitter=(a.brightness, a.contrast, a.saturation, a.hue),
        interpolation="bicubic",
        num_workers=workers,
        persistent_workers=workers > 0,
        use_prefetcher=prefetch,
        pin_memory=device.type == "cuda",
        device=device,
    )


def adamw_settings(recipe: Recipe) -> dict[str, object]:
    return recipe.model_dump(include={"lr", "betas", "eps", "weight_decay"})


def plain_steps(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    batches: Batches,
    recipe: Recipe,
    memory_format: torch.memory_format = torch.preserve_format,
) -> Iterator[Tensor]:
    """Train on each batch and yield its loss. Precision is mixed on CUDA, as in the paper."""
    device = next(model.parameters()).device
    mixed = device.type == "cuda"
    scaler = torch.amp.GradScaler("cuda", enabled=mixed)
    criterion = nn.CrossEntropyLoss(label_smoothing=recipe.label_smoothing)
    model.train()
    for images, labels in batches:
        images = images.to(device, non_blocking=True, memory_format=memory_format)
        optimizer.zero_grad()
        with torch.autocast(device.type, enabled=mixed):
            loss = criterion(model(images), labels.to(device, non_blocking=True))
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), recipe.clip_norm)
        scaler.step(optimizer)
        scaler.update()
        yield loss.detach()


def endless(loader: Batches) -> Batches:
    return chain.from_iterable(repeat(loader))


def paper_study(root: Path, folder: Path, models: list[str], compute: dict[str, object]) -> Layout:
    """Prepare ``folder`` for scratch runs of ``models`` under the paper preset."""
    yaml = YAML()
    params = yaml.load(with_dataset(preset_text("paper"), str(folder.resolve())))
    params.update(model=models[0], reference=models[0], schedule="scratch")
    params["study"].update(pretrained=[], scratch=models, scratch_long=[])
    params["compute"].update(compute)
    root.mkdir(exist_ok=True)
    yaml.dump(params, root / "params.yaml")
    layout = Layout(root)
    resolve(layout)
    (name,) = params["study"]["datasets"]
    prepare(layout, name)
    split(layout, name)
    return layout


def stage_trainer(layout: Layout, model: str, images: int | None = None) -> Trainer:
    """The trainer of a ``dvc repro`` stage, its training rows repeated up to ``images``."""
    (name,) = (path.name for path in layout.dataset("").iterdir())
    (job,) = read_jobs(layout, [RunKey(model, name, "scratch", 42)])
    store = open_store(layout.dataset(name))
    rows = load_split(layout.split(name), store)["train"]
    network = starting_model(job, len(store.info.classes), None)
    return Trainer(job, network, store.images, store.labels, np.resize(rows, images or len(rows)))
