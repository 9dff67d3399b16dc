import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage, stats
from torchvision import transforms
from torchvision.transforms import functional as F

from featherbench.core.config import Augment
from featherbench.core.shape import InputShape
from featherbench.data.images import load_pixels
from featherbench.models.records import Normalization
from featherbench.training import transforms as D
from featherbench.training.transforms import Transform

GREY_LEVELS = Normalization(mean=(0, 0, 0), std=(1 / 255,) * 3)
JITTERS = [F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue]
NO_JITTER = dict.fromkeys(["brightness", "contrast", "saturation", "hue"], 0)
CPU = torch.device("cpu")


def blotches(count, height, width):
    noise = np.random.default_rng(0).normal(size=(count, height, width, 3))
    smooth = ndimage.gaussian_filter(noise, (0, 1.5, 1.5, 0.5))
    return (128 + 70 * smooth / smooth.std()).clip(0, 255).astype(np.uint8)


def with_pillow(pixels, row, size, jitters=True):
    box = [int(row[column]) for column in (D.TOP, D.LEFT, D.HEIGHT, D.WIDTH)]
    image = F.resized_crop(Image.fromarray(pixels), *box, [size, size], F.InterpolationMode.BICUBIC)
    if row[D.FLIP]:
        image = F.hflip(image)
    if row[D.VERTICAL_FLIP]:
        image = F.vflip(image)
    if row[D.QUARTER_TURN]:
        image = image.rotate(90)
    for index in np.argsort(row[D.TURNS]) if jitters else []:
        image = JITTERS[index](image, float(row[D.FACTORS][index]))
    return np.asarray(image)


def errors_against_pillow(images, size, jitters=True):
    count, height, width, _ = images.shape
    augment = Augment(vertical_flip=0.5, quarter_turn=0.5, **{} if jitters else NO_JITTER)
    rows = D.draw(np.random.default_rng(1), count, height, width, augment)
    transform = Transform(InputShape.of(size), GREY_LEVELS, augment, CPU)
    ours = transform.train(torch.from_numpy(images), torch.from_numpy(rows))
    theirs = [with_pillow(*pair, size, jitters) for pair in zip(images, rows, strict=True)]
    return np.abs(ours.permute(0, 2, 3, 1).numpy() - np.stack(theirs))


@pytest.mark.parametrize(("height", "width", "size"), [(32, 32, 224), (64, 64, 64), (24, 40, 48)])
def test_augmentation_matches_torchvision_on_pillow_images(height, width, size):
    assert errors_against_pillow(blotches(24, height, width), size).mean() < 2


def test_the_crop_and_flip_alone_differ_from_pillow_only_by_rounding():
    assert errors_against_pillow(blotches(8, 32, 32), 96, jitters=False).max() < 1.5


@pytest.mark.parametrize(("name", "stored"), [("cifar10_subset", 32), ("flowers", 224)])
def test_augmentation_matches_torchvision_on_real_images(unzipped, name, stored):
    files = sorted(path for path in unzipped(name).rglob("*") if path.suffix in (".png", ".jpg"))
    images = np.stack(
        [load_pixels(path, InputShape.of(stored)) for path in files[:: len(files) // 32]]
    )
    error = errors_against_pillow(images, 224).mean()
    print(f"{name}: {error:.2f} grey levels")
    assert error < 2


@pytest.mark.parametrize("size", [32, 50])
def test_evaluation_is_a_direct_bicubic_resize_with_imagenet_normalization(size):
    images, imagenet = blotches(3, 32, 32), Normalization()
    ours = Transform(InputShape.of(size), imagenet, Augment(), CPU).evaluate(
        torch.from_numpy(images)
    )
    resized = [Image.fromarray(image).resize((size, size), Image.BICUBIC) for image in images]
    theirs = F.normalize(torch.stack(list(map(F.to_tensor, resized))), imagenet.mean, imagenet.std)
    assert (ours - theirs).abs().max() < 1.1 / 255 / min(imagenet.std)
    assert ((ours - theirs).abs() > 1e-4).float().mean() < 0.01


@pytest.mark.parametrize(("height", "width"), [(32, 32), (224, 224), (30, 60)])
def test_draws_follow_torchvisions_distributions(height, width):
    count, augment = 3000, Augment()
    ours = D.draw(np.random.default_rng(0), count, height, width, augment)
    torch.manual_seed(0)
    image, jitter = (
        Image.new("RGB", (width, height)),
        transforms.ColorJitter(0.15, 0.15, 0.15, 0.05),
    )
    crop = transforms.RandomResizedCrop.get_params
    reaches = (jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue)
    theirs = []
    for _ in range(count):
        order, *factors = jitter.get_params(*reaches)
        flip = float(torch.rand(1) < 0.5)
        theirs.append([*crop(image, (0.8, 1.0), (0.9, 1.1)), flip, *factors, *order.argsort()])
    for column, expected in zip(ours.T[: D.VERTICAL_FLIP], np.array(theirs).T, strict=True):
        assert stats.ks_2samp(column, expected, method="asymp").pvalue > 1e-3


def test_copies_of_one_image_come_out_different_within_a_batch():
    images = torch.from_numpy(blotches(1, 32, 32)).repeat(32, 1, 1, 1)
    rows = torch.from_numpy(D.draw(np.random.default_rng(0), 32, 32, 32, Augment()))
    batch = Transform(InputShape.of(32), GREY_LEVELS, Augment(), CPU).train(images, rows)
    assert len(batch.flatten(1).unique(dim=0)) == 32


def test_with_everything_turned_off_images_pass_unchanged():
    augment = Augment(crop_scale=(1, 1), crop_ratio=(1, 1), flip=0, **NO_JITTER)
    images = torch.from_numpy(blotches(4, 16, 16))
    rows = torch.from_numpy(D.draw(np.random.default_rng(0), 4, 16, 16, augment))
    for each in (augment, Augment()):
        batch = Transform(InputShape.of(16), GREY_LEVELS, each, CPU).train(images, rows)
        assert (batch.permute(0, 2, 3, 1) - images).abs().max() < 1e-2
