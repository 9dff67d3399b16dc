"""Generated photos that are related, or only look so."""

import io

import numpy as np
from PIL import Image, ImageDraw


def scenes(count, seed):
    """Pictures with large shapes and finer detail, as photos have."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(count):
        layers = (rng.integers(30, 220, (side, side, 3), np.uint8) for side in (3, 9))
        large, fine = (Image.fromarray(each).resize((96, 72)) for each in layers)
        found.append(Image.blend(large, fine, 0.35))
    return found


def recompressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=70)
    return Image.open(file)


def cropped(image):
    return image.crop((8, 6, 92, 72))


def clip(scene, frames, rng, step=1.8):
    """The frames of a camera that wanders over a scene."""
    corners = 9 - np.abs(9 - np.abs(5 + rng.normal(0, step, (frames, 2)).cumsum(axis=0)) % 18)
    return [scene.resize((64, 48), box=(2 * x, y, 2 * x + 77, y + 62)) for x, y in corners]


def panned(scene, frames, step):
    """The frames of a camera that moves steadily to the right."""
    return [scene.resize((64, 48), box=(n * step, 12, n * step + 54, 60)) for n in range(frames)]


def parts(scene, count, rng, flawed=False, light=None):
    """Shots of one scene with a sensor's noise, each of another part."""
    found = []
    for level in rng.normal(1, 0.02, count) if light is None else light:
        x, y = rng.uniform(1, 2, 2)
        shot = scene.resize((64, 48), box=(x, y, x + 93, y + 69))
        if flawed:
            x, y = rng.uniform(6, 38, 2)
            ImageDraw.Draw(shot).rectangle([x, y, x + rng.uniform(2, 6), y + 4], "black")
        noisy = rng.normal(np.asarray(shot) * level, 3)
        found.append(Image.fromarray(noisy.clip(0, 255).astype(np.uint8)))
    return found
