"""Small generated datasets."""

import colorsys

import numpy as np
from PIL import Image


def write_class_folders(root, classes=3, per_class=20, size=16, splits=False):
    """Write root/class_<k>/<i>.png, distinct noisy images with a hue for each class; return root.

    With `splits`, train/ holds `per_class` images of a class, and test/ a quarter as many.
    """
    rng = np.random.default_rng(0)
    parts = {"train": per_class, "test": max(1, per_class // 4)} if splits else {"": per_class}
    for part, count in parts.items():
        for label in range(classes):
            folder = root / part / f"class_{label}"
            folder.mkdir(parents=True)
            colour = 255 * np.array(colorsys.hsv_to_rgb(label / classes, 0.7, 0.8))
            for index in range(count):
                pixels = rng.normal(colour, 25, (size, size, 3)).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(folder / f"{index:03}.png")
    return root
