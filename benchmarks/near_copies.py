"""How many copies stay with their originals, how many distinct photos are joined, and the cost.

    python benchmarks/near_copies.py flowers cifar10_subset [--timed 50000]

The timed images are distinct random crops of the last folder's, as PNGs of 32 px.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from featherbench.core.shape import InputShape
from featherbench.data.checks import linked_rows
from featherbench.data.images import find_images, read_image
from featherbench.data.inspection import inspect_source
from featherbench.data.scan import Scan
from featherbench.data.sources import open_source
from featherbench.data.store import Example

COPIED = 100


def copy_of(image: Image.Image, kind: str, rng: np.random.Generator, stem: Path) -> Path:
    if kind == "resized":
        scale = rng.uniform(0.5, 1.5)
        image = image.resize((round(scale * image.width), round(scale * image.height)))
    if kind == "mirrored":
        image = ImageOps.mirror(image)
    path = stem.with_suffix(".jpg" if kind == "JPEG 60" else ".png")
    image.save(path, quality=60)
    return path


def quality(folder: Path, root: Path) -> str:
    plain = inspect_source(folder)
    joined = sum(map(len, plain.near_duplicates))
    rng, files, pairs = np.random.default_rng(0), find_images(folder), {}
    for at, file in enumerate(files):
        (root / file.parent.name).mkdir(exist_ok=True)
        (root / file.parent.name / f"{at}{file.suffix}").symlink_to(file.resolve())
    for kind in ("resized", "JPEG 60", "mirrored"):
        pairs[kind] = []
        for at in rng.choice(len(files), COPIED, replace=False):
            label = files[at].parent.name
            copy = copy_of(read_image(files[at]), kind, rng, root / label / f"{at} {kind}")
            pairs[kind].append((f"{label}/{at}{files[at].suffix}", f"{label}/{copy.name}"))
    found = inspect_source(root)
    examples = [Example(f"{path.parent.name}/{path.name}", "") for path in find_images(root)]
    parts = linked_rows(examples, found.duplicates + found.near_duplicates)
    part = {examples[row].id: at for at, rows in enumerate(parts) for row in rows}
    kept = {kind: np.mean([part[a] == part[b] for a, b in own]) for kind, own in pairs.items()}
    shares = ", ".join(f"{kind} {share:.0%}" for kind, share in kept.items())
    return f"{shares} (target 95%); joined {joined / plain.images:.2%} (limit 0.5%)"


def cost(folder: Path, count: int, root: Path) -> str:
    rng, images = np.random.default_rng(0), [read_image(f) for f in find_images(folder)]
    for at in range(count):
        image = images[at % len(images)]
        corner = rng.uniform(0, 0.4, 2) * image.size
        box = (*corner, *(corner + rng.uniform(0.4, 0.6) * np.array(image.size)))
        (root / f"photos/{at % 10}").mkdir(parents=True, exist_ok=True)
        image.resize((32, 32), box=box).save(root / f"photos/{at % 10}/{at}.png", compress_level=1)
    seconds = {}
    for seeks in (False, True, False, True):
        scan, started = Scan(seeks_copies=seeks), time.perf_counter()
        with open_source(root / "photos") as listing:
            for _ in scan.read(listing, InputShape.of(32)):
                pass
        scan.near_duplicates()
        seconds[seeks] = min(seconds.get(seeks, np.inf), time.perf_counter() - started)
    plain, sought = seconds[False], seconds[True]
    return f"{plain:.1f} s without, {sought:.1f} s with: {sought / plain:.2f} times (limit 2)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--timed", type=int, default=50_000, help="0 for no timing")
    options = parser.parse_args()
    for folder in options.folders:
        with tempfile.TemporaryDirectory() as root:
            print(f"{folder.name}: {quality(folder, Path(root))}", flush=True)
    if options.timed:
        with tempfile.TemporaryDirectory() as root:
            print(f"Preparing: {cost(options.folders[-1], options.timed, Path(root))}")


if __name__ == "__main__":
    main()
