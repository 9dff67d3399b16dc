"""How near `featherbench predict` comes to the best possible rate, and whether its memory is flat.

    python benchmarks/predict_speed.py [--runtime NAME] [--scale X]

Decoding alone and the runtime alone each get every core, in their quickest arrangement. Sharing the
cores, the two can do no better than the sum of those times. `predict` is the whole command,
printing JSON, less the time that it takes to start. Models are at 224 px, with random weights.
"""

import argparse
import contextlib
import io
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from PIL import Image

from featherbench.cli.predict import predict_command
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.core.system import usable_cores
from featherbench.data.images import find_images, load_pixels
from featherbench.export.untrained import export_untrained
from featherbench.inference.bundle import Bundle, Check, Provenance, open_bundle
from featherbench.inference.predict import BUNDLE_FILE, Predictor, files_sha256
from featherbench.inference.session import Preprocessing
from featherbench.models.records import Normalization
from featherbench.profiling.machine import describe_machine
from featherbench.runs.predictions import Scores

TARGET_SHARE = 0.85
FLAT_GROWTH = 1.15
ROUNDS = 3
# A model, the height of each JPEG, and how many: from a slow model to slow decoding.
CASES = [
    ("resnet18", 64, 384),
    ("mobilenetv3_small", 64, 1920),
    ("mobilenetv3_small", 500, 768),
    ("mobilenetv3_small", 3000, 64),
]
MEMORY_IMAGES = 1600


def write_bundle(folder: Path, name: str, runtime: str) -> Path:
    """A bundle that is fit for timing only: it has no data, so its scores are placeholders."""
    with TemporaryDirectory() as scratch:
        export = export_untrained(Layout(Path(scratch)), name, 10, InputShape.of(224), runtime)
        shutil.copytree(export.folder, folder, dirs_exist_ok=True)
    zero = Scores(top1=0, top5=None, macro_f1=0, balanced_accuracy=0)
    texts = {name: "" for name, field in Provenance.model_fields.items() if field.annotation is str}
    Bundle(
        classes=list("0123456789"),
        preprocessing=Preprocessing(image_size=224, **Normalization().model_dump()),
        runtime=runtime,
        precision="int8" if "int8" in runtime else "fp32",
        model_sha256=files_sha256(folder, runtime),
        provenance=Provenance(
            **texts,
            schedule="scratch",
            seed=0,
            weights=None,
            best_epoch=0,
            fused=False,
            opset=None,
            versions={},
        ),
        check=Check(images=0, test=zero, test_torch=zero, agreement=0, fp32_logit_error=0),
        machine=describe_machine(),
        costs=[],
        int8=None,
        warnings=[],
    ).save(folder / BUNDLE_FILE)
    return folder


def write_photos(folder: Path, side: int, count: int) -> Path:
    folder.mkdir()
    detail = np.random.default_rng(0).integers(256, size=(side // 8, side // 8, 3), dtype=np.uint8)
    Image.fromarray(detail).resize((side * 4 // 3, side)).save(folder / "0.jpg", quality=90)
    for index in range(1, count):
        shutil.copy(folder / "0.jpg", folder / f"{index}.jpg")
    return folder


def spread_over(workers: int, call: Callable[..., object], items: list) -> None:
    with ThreadPoolExecutor(workers) as pool:
        for _ in pool.map(call, items):
            pass


def run_predict(bundle: Path, folder: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        predict_command(bundle, [folder], as_json=True)


def images_per_second(bundle: Path, folder: Path) -> dict[str, float]:
    """The median over interleaved rounds, for the quickest arrangement of each contender."""
    shipped, cores = open_bundle(bundle), usable_cores()
    files, decode = find_images(folder), partial(load_pixels, shape=shipped.shape)
    image = shipped.batch([decode(files[0])])
    calls = {
        ("predict", ""): partial(run_predict, bundle, folder),
        ("start", ""): lambda: Predictor(open_bundle(bundle)),
    }
    for workers in {1, cores}:
        calls["decoding", f"{workers}"] = partial(spread_over, workers, decode, files)
        session = shipped.open(threads=cores // workers, callers=workers)
        for size in (1, 8):
            whole, rest = divmod(len(files), size)
            batches = [image.repeat(size, axis=0)] * whole + [image] * rest
            calls["runtime", f"{workers} {size}"] = partial(spread_over, workers, session, batches)
    seconds = {key: [] for key in calls}
    for _ in range(ROUNDS):
        for key, call in calls.items():
            start = time.perf_counter()
            call()
            seconds[key].append(time.perf_counter() - start)
    best = {
        part: min(median(times) for key, times in seconds.items() if key[0] == part)
        for part, _ in seconds
    }
    best["predict"] -= best.pop("start")
    return {part: len(files) / taken for part, taken in best.items()}


def peak_mib(bundle: Path, folder: Path) -> float:
    """Polled, since the peak that the system reports for a child includes its parent's."""
    arguments = [sys.executable, "-m", "featherbench", "predict", bundle, folder, "--json"]
    process, peak = psutil.Popen(arguments, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        time.sleep(0.02)
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, process.memory_info().rss)
    if process.returncode:
        raise SystemExit("featherbench predict failed")
    return peak / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the image counts")
    parser.add_argument("--runtime", default="onnx")
    given = parser.parse_args()
    scale = given.scale
    print(describe_machine().name)
    with TemporaryDirectory() as scratch:
        for index, (model, side, count) in enumerate(CASES):
            bundle = Path(scratch, model)
            if not bundle.exists():
                write_bundle(bundle, model, given.runtime)
            folder = write_photos(Path(scratch, f"case{index}"), side, int(count * scale))
            rate = images_per_second(bundle, folder)
            reached = rate["predict"] * (1 / rate["decoding"] + 1 / rate["runtime"])
            print(
                f"{model}, {side} px JPEGs: decoding {rate['decoding']:.0f}, {given.runtime} "
                f"{rate['runtime']:.0f} and predict {rate['predict']:.0f} images a second\n"
                f"  {reached:.0%} of what the two allow (target {TARGET_SHARE:.0%}: "
                f"{'met' if reached >= TARGET_SHARE else 'not met'})"
            )
        counts = (int(MEMORY_IMAGES * scale), 10 * int(MEMORY_IMAGES * scale))
        few, many = (peak_mib(bundle, write_photos(Path(scratch, str(n)), 64, n)) for n in counts)
    print(
        f"peak memory: {few:.0f} MiB for {counts[0]} images, {many:.0f} MiB for {counts[1]}; "
        f"{many / few:.2f} times (target at most {FLAT_GROWTH}: "
        f"{'met' if many / few <= FLAT_GROWTH else 'not met'})"
    )


if __name__ == "__main__":
    main()
