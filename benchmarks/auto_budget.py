"""`auto` against what a user got by hand from the first release, on photos that neither has seen.

    python benchmarks/auto_budget.py CLASS_FOLDERS [--ms 3] [--time 10m]

300 photos are kept aside. By hand is the `custom` preset of commit ae012ee, taken from this clone's
history, with ResNet18 in FP32 at the largest multiple of 8 px that fits in any of five timings, so
that noise favours it. Both bundles are timed in a plain ONNX Runtime loop. With HF_HUB_OFFLINE=1,
`auto` searches the checkpoints that are on disk.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import takewhile
from pathlib import Path
from statistics import fmean, median

import numpy as np

import featherbench
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.export.untrained import export_untrained
from featherbench.inference.runtimes.onnx import import_onnxruntime
from featherbench.pipeline.editing import editing_params

FIRST_RELEASE = "ae012ee"
KEPT_ASIDE = 300
TRIES = 5


def run(module: str, *words: object, cwd: Path, **variables: str) -> bytes:
    path = str(Path(sys.executable).parent) + os.pathsep + os.environ["PATH"]
    command = [sys.executable, "-m", module, *map(str, words)]
    environment = os.environ | {"PATH": path} | variables
    return subprocess.check_output(command, cwd=cwd, env=environment)


def set_aside(source: Path, photos: Path) -> list[Path]:
    """Copy the rest to ``photos``. A name that is in two classes is left out of both."""
    files = sorted(source.glob("*/*.jpg"))
    names = [file.name for file in files]
    files = [file for file in files if names.count(file.name) == 1]
    random.Random(0).shuffle(files)
    for file in files[KEPT_ASIDE:]:
        (photos / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, photos / file.parent.name)
    return files[:KEPT_ASIDE]


def plain_ms(folder: Path) -> float:
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(folder / "model.onnx", options)
    image = np.random.default_rng(0).random((1, *session.get_inputs()[0].shape[1:]), np.float32)
    times = []
    for _ in range(550):
        started = time.perf_counter()
        session.run(None, {"images": image})
        times.append(time.perf_counter() - started)
    return 1000 * median(times[50:])


def by_hand(home: Path, limit_ms: float) -> Path:
    classes = len(list((home / "photos").iterdir()))
    for side in range(128, 8, -8):
        sized = export_untrained(Layout(home), "resnet18", classes, InputShape.of(side), "onnx")
        timings = (plain_ms(sized.folder) for _ in range(TRIES))
        if any(ms <= limit_ms for ms in takewhile(lambda ms: ms < 2 * limit_ms, timings)):
            break
    archive = home / "old.tar"
    subprocess.run(["git", "archive", "--output", archive, FIRST_RELEASE, "src"], check=True)
    shutil.unpack_archive(archive, home / "old")
    old, study = {"PYTHONPATH": str(home / "old" / "src")}, home / "by_hand"
    run("featherbench", "init", study, "--data", home / "photos", cwd=home, **old)
    with editing_params(study) as params:
        params.update(model="resnet18", image_size=side)
        params["study"]["pretrained"] = ["resnet18"]
    run("dvc", "repro", "train", cwd=study, **old)
    run("featherbench", "export", "resnet18", "--out", "bundle", cwd=study, **old)
    return study / "bundle"


def judged(bundle: Path, aside: list[Path]) -> dict[str, object]:
    rows = featherbench.load(bundle).predict(aside)
    record = json.loads((bundle / "bundle.json").read_bytes())
    right = (row["prediction"] == file.parent.name for row, file in zip(rows, aside, strict=True))
    return {
        "model": record["provenance"]["model"],
        "precision": record["precision"],
        "image_size": record["preprocessing"]["image_size"],
        "top1": 100 * fmean(right),
        "ms": plain_ms(bundle),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ms", type=float, default=3)
    parser.add_argument("--time", default="10m")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        aside, started = set_aside(options.folder, home / "photos"), time.perf_counter()
        flags = ["--max", f"cpu_1t_ms={options.ms}", "--time", options.time]
        said = run("featherbench", "auto", "photos", "--out", "auto", *flags, "--json", cwd=home)
        minutes = (time.perf_counter() - started) / 60
        found = {
            "auto": judged(home / "auto" / "bundle", aside)
            | {"minutes": minutes, "seconds": json.loads(said)["seconds"]},
            "by_hand": judged(by_hand(home, options.ms), aside),
        }
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
