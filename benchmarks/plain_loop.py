"""The scoreboard's plain rival: a timm loop that an expert might write. It prints its top-1.

    python benchmarks/plain_loop.py PHOTOS NEW_PHOTOS

MobileNetV3-Small at 128 px trains for 900 steps on every photo, from a head that is fitted by
logistic regression. It uses nothing of featherbench's.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torchvision.transforms import v2

STEPS, BATCH, SIDE, KEPT_SIDE, RATE = 900, 16, 128, 192, 2.4e-4
VARY = v2.Compose(
    [
        v2.RandomResizedCrop(SIDE, (0.4, 1), (0.9, 1.1)),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(0.15, 0.15, 0.15),
    ]
)
SCALE = v2.Compose(
    [
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
)


def read(folder: Path, classes: list[str], side: int) -> tuple[Tensor, Tensor]:
    files = sorted(folder.glob("*/*"))
    images = (Image.open(file).convert("RGB").resize((side, side)) for file in files)
    labels = torch.tensor([classes.index(file.parent.name) for file in files])
    return torch.stack([v2.functional.pil_to_tensor(image) for image in images]), labels


@torch.no_grad()
def features(model: nn.Module, images: Tensor) -> Tensor:
    maps = (model.forward_features(SCALE(batch)) for batch in images.split(64))
    return torch.cat([model.forward_head(each, pre_logits=True) for each in maps])


@torch.no_grad()
def fit_head(model: nn.Module, images: Tensor, labels: Tensor) -> None:
    found = features(model, images)
    centre = found.mean(0)
    scale = (found - centre).norm(dim=1).mean()
    fitted = LogisticRegression(C=5, max_iter=500).fit((found - centre) / scale, labels)
    weight, bias = (torch.tensor(each).float() for each in (fitted.coef_, fitted.intercept_))
    if len(weight) == 1:
        weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
    model.classifier.weight.copy_(weight / scale)
    model.classifier.bias.copy_(bias - weight @ centre / scale)


def batches(count: int) -> Iterator[Tensor]:
    order = torch.cat([torch.randperm(count) for _ in range(STEPS * BATCH // count + 1)])
    return iter(order.split(BATCH)[:STEPS])


def main(photos: Path, new_photos: Path) -> None:
    torch.manual_seed(0)
    classes = sorted(folder.name for folder in photos.iterdir())
    name = "mobilenetv3_small_100.lamb_in1k"
    # It stays in eval mode, so batch norm keeps the checkpoint's statistics.
    model = timm.create_model(name, pretrained=True, num_classes=len(classes)).eval()
    model.to(memory_format=torch.channels_last)
    fit_head(model, *read(photos, classes, SIDE))
    for early in (model.conv_stem, model.bn1, model.blocks[:2]):
        early.requires_grad_(False)
    body = [p for n, p in model.named_parameters() if p.requires_grad and "classifier" not in n]
    groups = {
        RATE: [p for p in body if p.ndim > 1],
        10 * RATE: [p for p in body if p.ndim == 1],
        0.3 * RATE: list(model.classifier.parameters()),
    }
    optimizer = torch.optim.AdamW([{"params": own} for own in groups.values()], weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, list(groups), STEPS, cycle_momentum=False
    )
    images, labels = read(photos, classes, KEPT_SIDE)
    for rows in batches(len(labels)):
        inputs = SCALE(torch.stack([VARY(image) for image in images[rows]]))
        logits = model(inputs.contiguous(memory_format=torch.channels_last))
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits, labels[rows], label_smoothing=0.1).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
    images, labels = read(new_photos, classes, SIDE)
    answers = model.classifier(features(model, images)).argmax(1)
    print(100 * (answers == labels).float().mean().item())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
