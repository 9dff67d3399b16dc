"""How many copies are found, how many distinct photos are taken for related, and the cost.

    python benchmarks/near_copies.py flowers cifar10_subset clothing [--sheets DIR] [--timed 50000]

Each folder holds classes, or else `photos` with classes and `future` with more of them. A bundle's
record is made of `photos`, or of every other image, and is asked about the rest. `--sheets` draws
the photos that were joined. The timed images are distinct random crops of the last folder's, as
PNGs of 32 px.
"""

import argparse
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from featherbench.core.shape import InputShape
from featherbench.data.checks import linked_rows
from featherbench.data.fingerprints import BYTES, Known, Print, fingerprints_of, marks_of
from featherbench.data.images import find_images, load_pixels, read_image
from featherbench.data.inspection import inspect_source
from featherbench.data.scan import Scan
from featherbench.data.sources import open_source
from featherbench.data.store import Example

COPIED = 100
KINDS = ("resized", "JPEG 60", "mirrored", "turned")
INPUT = InputShape.of(128)
TILE, ACROSS = 128, 5


def copy_of(image: Image.Image, kind: str, rng: np.random.Generator, stem: Path) -> Path:
    if kind == "resized":
        scale = rng.uniform(0.5, 1.5)
        image = image.resize((round(scale * image.width), round(scale * image.height)))
    if kind == "mirrored":
        image = ImageOps.mirror(image)
    if kind == "turned":
        image = image.rotate(90 * rng.integers(1, 4), expand=True)
    path = stem.with_suffix(".jpg" if kind == "JPEG 60" else ".png")
    image.save(path, quality=60)
    return path


def draw(pairs: list[tuple[Path, Path]], file: Path) -> None:
    sheet = Image.new(
        "RGB", (ACROSS * (2 * TILE + 12), -(-len(pairs) // ACROSS) * (TILE + 8)), "red"
    )
    for at, pair in enumerate(pairs):
        for side, path in enumerate(pair):
            corner = at % ACROSS * (2 * TILE + 12) + side * (TILE + 2), at // ACROSS * (TILE + 8)
            sheet.paste(read_image(path).resize((TILE, TILE)), corner)
    sheet.save(file)


def joined(folder: Path, shown: list[tuple[Path, Path]]) -> str:
    found = inspect_source(folder)
    shown += [(folder / a, folder / b) for ids in found.near_duplicates for a, b in pairwise(ids)]
    return f"joined {sum(map(len, found.near_duplicates)) / found.images:.2%} (limit 2%)"


def taken_for_seen(
    old: list[Path], new: list[Path], root: Path, shown: list[tuple[Path, Path]]
) -> str:
    def examples(files: list[Path]) -> list[Example]:
        return [Example(f"{file.parent.name}/{file.name}", file.parent.name) for file in files]

    def find(files: list[Path]) -> list[int | None]:
        prints = [Print.of(load_pixels(file, INPUT)) for file in files]
        return known.find(examples(files), prints, [None] * len(files), np.arange(len(files)))

    prints = fingerprints_of(load_pixels(file, INPUT) for file in old)
    marks = marks_of(prints, examples(old), [None] * len(old))
    known = Known(prints[:, :BYTES].copy(), np.arange(len(old)), marks)
    taken = [(old[row], file) for row, file in zip(find(new), new, strict=True) if row is not None]
    shown += taken
    rng = np.random.default_rng(0)
    copies = [
        copy_of(read_image(old[row]), KINDS[at % len(KINDS)], rng, root / f"copy{at}")
        for at, row in enumerate(rng.choice(len(old), COPIED, replace=False))
    ]
    caught = np.mean([row is not None for row in find(copies)])
    return f"new taken for seen {len(taken) / len(new):.2%} (limit 2%), copies known {caught:.0%}"


def copies_kept(folder: Path, root: Path) -> str:
    rng, files, pairs = np.random.default_rng(0), find_images(folder), {}
    for at, file in enumerate(files):
        (root / file.parent.name).mkdir(exist_ok=True)
        (root / file.parent.name / f"{at}{file.suffix}").symlink_to(file.resolve())
    for kind in KINDS:
        pairs[kind] = []
        for at in rng.choice(len(files), COPIED, replace=False):
            # The name must not give the copy away.
            label, stem = files[at].parent.name, f"x{rng.integers(10**9)}"
            copy = copy_of(read_image(files[at]), kind, rng, root / label / stem)
            pairs[kind].append((f"{label}/{at}{files[at].suffix}", f"{label}/{copy.name}"))
    found = inspect_source(root)
    examples = [Example(f"{path.parent.name}/{path.name}", "") for path in find_images(root)]
    parts = linked_rows(examples, found.near_duplicates)
    part = {examples[row].id: at for at, rows in enumerate(parts) for row in rows}
    kept = {kind: np.mean([part[a] == part[b] for a, b in own]) for kind, own in pairs.items()}
    shares = ", ".join(f"{kind} {share:.0%}" for kind, share in kept.items())
    return f"copies kept together: {shares}"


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
        scan, started = Scan(seeks_copies=seeks), time.process_time()
        with open_source(root / "photos") as listing:
            for _ in scan.read(listing, InputShape.of(32)):
                pass
        scan.related()
        seconds[seeks] = min(seconds.get(seeks, np.inf), time.process_time() - started)
    plain, sought = seconds[False], seconds[True]
    return f"{plain:.1f} CPU s without, {sought:.1f} s with: {sought / plain:.2f} times (limit 2)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--timed", type=int, default=50_000, help="0 for no timing")
    parser.add_argument("--sheets", type=Path)
    options = parser.parse_args()
    for folder in options.folders:
        photos, files, shown = folder, find_images(folder), []
        old, new = files[::2], files[1::2]
        if (folder / "future").is_dir():
            photos = folder / "photos"
            old, new = find_images(photos), find_images(folder / "future")
        with tempfile.TemporaryDirectory() as a, tempfile.TemporaryDirectory() as b:
            lines = joined(photos, shown), taken_for_seen(old, new, Path(a), shown)
            print(f"{folder.name}:", *lines, copies_kept(photos, Path(b)), sep="\n  ", flush=True)
        if options.sheets and shown:
            draw(shown, options.sheets / f"{folder.name}.png")
    if options.timed:
        with tempfile.TemporaryDirectory() as root:
            print(f"Preparing: {cost(options.folders[-1], options.timed, Path(root))}")


if __name__ == "__main__":
    main()
