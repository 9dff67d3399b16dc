"""How often a bundle flags its own unseen photos, how often those of other datasets, and the cost.

    python benchmarks/unfamiliar.py flowers=FOLDER cifar10=FOLDER... [--size 64] [--study DIR]

Each model is trained on each dataset by the `custom` preset, exported, and given every dataset's
test images. "low confidence" is what the confidence would catch, at the same share of false flags.
The latency is that of a pass with the flag over that of the same network exported without it, as
the median ratio of short rounds that take turns on one thread.
"""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np

import featherbench
from featherbench.core.config import ProfileConfig
from featherbench.core.errors import exit_on_error
from featherbench.core.layout import Layout
from featherbench.core.study import RunKey
from featherbench.data.prepare import prepare
from featherbench.data.split import split
from featherbench.data.store import load_split, open_store
from featherbench.inference.bundle import open_bundle
from featherbench.inference.session import one_pass
from featherbench.pipeline.editing import editing_params
from featherbench.pipeline.project import preset_text, write_study_files
from featherbench.pipeline.resolve import resolve
from featherbench.profiling.machine import describe_machine
from featherbench.profiling.timing import time_interleaved
from featherbench.training.stage import train_run

MODELS = ["timm/resnet18.a1_in1k", "timm/mobilenetv3_small_100.lamb_in1k"]
ROUNDS = ProfileConfig(warmup=10, rounds=8, passes=7)
LOADS = 12


def name_of(model: str) -> str:
    return re.sub(r"\W", "_", model.rpartition("/")[2])


def trained_study(root: Path, datasets: dict[str, str], options: argparse.Namespace) -> Layout:
    layout, models = Layout(root), [name_of(model) for model in options.models]
    write_study_files(root, preset_text("custom"))
    with editing_params(root) as params:
        params["variants"] = {name_of(model): {"model": model} for model in options.models}
        params.update(image_size=options.size, model=models[0], reference=models[0], weights={})
        params["study"].update(datasets=list(datasets), seeds=[42], pretrained=models)
        params["datasets"] = {name: {"path": path} for name, path in datasets.items()}
        params["recipe"].update(options.recipe)
        params["profile"].update(threads=[1], rounds=1, passes=5)
    resolve(layout)
    for name in datasets:
        if not layout.split(name).exists():
            prepare(layout, name)
            split(layout, name)
    for model, name in product(models, datasets):
        if not layout.checkpoint(key := RunKey(model, name, "pretrained", 42)).exists():
            train_run(layout, key)
    return layout


def test_images(layout: Layout, name: str) -> np.ndarray:
    store = open_store(layout.dataset(name))
    return store.images[load_split(layout.split(name), store)["test"]]


def caught(bundle: Path, own: str, images: dict[str, np.ndarray]) -> dict[str, dict[str, float]]:
    model = featherbench.load(bundle)
    rows = {name: model.predict(each) for name, each in images.items()}
    flagged = {name: np.mean([r["unfamiliar"] for r in each]) for name, each in rows.items()}
    confidence = {name: np.array([r["confidence"] for r in each]) for name, each in rows.items()}
    low = np.quantile(confidence[own], flagged[own])
    return {
        "flagged": {name: 100 * share for name, share in flagged.items()},
        "low confidence": {name: 100 * np.mean(each < low) for name, each in confidence.items()},
    }


def latency(bundle: Path, plain: Path) -> dict[str, float]:
    """Where a small model's weights land in memory moves its time, so both are loaded afresh."""
    shipped, rounds = {"with": open_bundle(bundle), "without": open_bundle(plain)}, []
    for load in range(LOADS):
        order = sorted(shipped, reverse=load % 2 == 1)
        calls = {name: one_pass(shipped[name].open(), shipped[name].shape) for name in order}
        times_ms = time_interleaved(calls, ROUNDS)
        rounds.append([np.median(times_ms[name], axis=1) for name in shipped])
    flagged, bare = np.concatenate(rounds, axis=1)
    return {"ms": float(np.median(flagged)), "ratio": float(np.median(flagged / bare))}


def measure(root: Path, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    datasets = {n: str(Path(p).resolve()) for n, p in (d.split("=", 1) for d in options.datasets)}
    root.mkdir(parents=True, exist_ok=True)
    with chdir(root):
        layout, study = trained_study(root, datasets, options), featherbench.Study(root)
    images = {name: test_images(layout, name) for name in datasets}
    for model, runtime, name in product(map(name_of, options.models), options.runtimes, datasets):
        study.export(model, root / "bundle", dataset=name, runtime=runtime)
        row = {"model": model, "runtime": runtime, "trained_on": name}
        row |= caught(root / "bundle", name, images)
        if name == next(iter(datasets)):
            # An export is cached, so the one without features needs a cache of its own.
            with (
                patch("featherbench.export.convert.ood_feature_maps", return_value=[]),
                patch.object(Layout, "scratch", layout.scratch / "plain"),
            ):
                study.export(model, root / "plain", dataset=name, runtime=runtime)
            row["latency"] = latency(root / "bundle", root / "plain")
        print(json.dumps(row), flush=True)
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("datasets", nargs="+", metavar="NAME=PATH")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--runtimes", nargs="+", default=["onnx", "onnx_int8"])
    parser.add_argument("--recipe", type=json.loads, default={}, help="JSON for that section")
    parser.add_argument("--study", type=Path, help="keeps the runs, for a call with the same data")
    options = parser.parse_args()
    with exit_on_error(), TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        rows = list(measure(Path(options.study or scratch).resolve(), options))
    if options.json:
        print(json.dumps({"machine": describe_machine().name, "rows": rows}, indent=2))
        return
    for row in rows:
        print(f"{row['model']} in {row['runtime']}, trained on {row['trained_on']}")
        for name, share in row["flagged"].items():
            print(
                f"  {name}: {share:.1f}% flagged, {row['low confidence'][name]:.1f}% by confidence"
            )
        if cost := row.get("latency"):
            print(f"  {cost['ms']:.3f} ms, {cost['ratio']:.3f} times the network alone")
    print(
        "Targets: about 5% of a model's own images; 40% of CIFAR-10 for a flower model, with a "
        "goal of 80%; under 1.10 times the latency."
    )


if __name__ == "__main__":
    main()
