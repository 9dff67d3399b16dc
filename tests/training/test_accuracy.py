"""Short real runs, against a plain loop and against each other."""

import numpy as np
import pytest
import torch
from scipy.stats import ttest_ind
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import ImageFolder

from benchmarks.training_setups import adamw_settings, plain_steps, plain_transform
from featherbench.data.store import open_store
from featherbench.training.loop import starting_model

pytestmark = pytest.mark.slow


def on_cifar(folder, model, schedule, epochs, **more):
    return {
        "datasets.toy.path": str(folder),
        "study.scratch": [],
        f"study.{schedule}": [model],
        f"schedules.{schedule}.epochs": epochs,
        "recipe.lr": 1e-3,
        "recipe.batch_size": 32,
    } | more


def plain_accuracy(study, folder):
    """The same run by the paper's loop: ImageFolder, Pillow, AdamW and torch's scheduler."""
    job, trainer = study.job, study.trainer()
    ids = open_store(study.files.dataset).ids
    training = {folder / ids[row] for row in trainer.rows}
    recipe, size = job.recipe, job.shape.size
    whole = ImageFolder(folder / "train", plain_transform(recipe, size))
    in_training = np.array([folder / path in training for path, _ in whole.samples])
    assert in_training.sum() == len(training)
    plain = plain_transform(recipe, size, train=False)
    val = Subset(ImageFolder(folder / "train", plain), np.flatnonzero(~in_training))
    loader = DataLoader(Subset(whole, np.flatnonzero(in_training)), 32, True, drop_last=True)
    model = starting_model(job, 10, None)
    optimizer = torch.optim.AdamW(model.parameters(), **adamw_settings(recipe))
    epochs = job.duration.epochs
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs, recipe.min_lr)

    @torch.no_grad()
    def accuracy(dataset):
        model.eval()
        right = sum((model(x).argmax(1) == y).sum() for x, y in DataLoader(dataset, 64))
        return 100 * right.item() / len(dataset)

    scores = []
    for _ in range(epochs):
        list(plain_steps(model, optimizer, loader, recipe))
        schedule.step()
        scores.append((accuracy(val), accuracy(ImageFolder(folder / "test", plain))))
    return max(scores, key=lambda pair: pair[0])[1]


def test_accuracy_over_seeds_agrees_with_the_plain_loop(bench, unzipped):
    """Welch's test on six seeds finds a true gap more often than the range of three seeds does."""
    folder, ours, theirs = unzipped("cifar10_subset"), [], []
    for seed in range(1, 7):
        more = {"study.seeds": [seed], "recipe.refresh_batch_norm": False}
        study = bench(on_cifar(folder, "resnet10t", "scratch", 3, **more))
        ours.append(study.train().test.top1)
        theirs.append(plain_accuracy(study, folder))
    print(f"featherbench {ours}, plain loop {theirs}")
    assert min(ours) > 25
    assert ttest_ind(ours, theirs, equal_var=False).pvalue > 0.05


def test_pretrained_resnet18_beats_scratch_under_the_same_schedule(bench, unzipped):
    more = {"weights": {"resnet18": "timm/resnet18.a1_in1k"}, "image_size": 64}
    pretrained, scratch = (
        bench(on_cifar(unzipped("cifar10_subset"), "resnet18", schedule, 3, **more)).train()
        for schedule in ("pretrained", "scratch")
    )
    print(f"pretrained {pretrained.test.top1}, scratch {scratch.test.top1}")
    assert (pretrained.weights.source, scratch.weights) == ("timm/resnet18.a1_in1k", None)
    assert pretrained.test.top1 > scratch.test.top1 + 5
