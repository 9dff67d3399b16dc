"""A search from scratch over 30 small architectures, against training them all.

    python benchmarks/search_scratch.py DATASET_FOLDER [--json]

All train once for 8 epochs at 32 px with the `quick` recipe, in one process, so that no start-up
counts. Three searches with other seeds then get a third of that time each, start-up and preparing
included. A search's pick is its first finalist, and is judged by its test score in the full runs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean

from featherbench.core.config import Config
from featherbench.core.layout import Layout
from featherbench.pipeline.editing import editing_params
from featherbench.pipeline.project import create_study
from featherbench.pipeline.stages import prepare_for_training
from featherbench.runs.records import load_run
from featherbench.training.stage import import_loop, train_run

IN_TIMM = """convnext_atto dla46_c edgenext_xx_small efficientnet_lite0 fasternet_t0 ghostnet_100
    hardcorenas_a lcnet_050 lcnet_075 lcnet_100 mnasnet_small mobilenetv2_050 mobilenetv2_100
    mobilenetv3_large_100 mobilenetv3_small_050 mobilenetv3_small_100 mobilenetv4_conv_small
    mobilenetv4_conv_small_050 regnetx_002 regnety_002 resnet10t resnet18 semnasnet_075 starnet_s1
    tinynet_d tinynet_e"""
IN_TORCHVISION = "mnasnet0_5 shufflenet_v2_x0_5 shufflenet_v2_x1_0 squeezenet1_1"
MODELS = [
    *(f"timm/{name}" for name in IN_TIMM.split()),
    *(f"torchvision/{name}" for name in IN_TORCHVISION.split()),
]
SEARCH_SEEDS = (1, 2, 3)


def new_study(root: Path, data: Path, seed: int) -> Layout:
    create_study(root, "quick", data)
    with editing_params(root) as params:
        params["study"].update(seeds=[seed], pretrained=[], scratch=MODELS, scratch_long=[])
        params.update(model=MODELS[0], reference=MODELS[0], schedule="scratch", image_size=32)
        params["schedules"]["scratch"].update(epochs=8, patience=8)
        params["analysis"]["pairs"] = []
        params["search"] = {"models": list(MODELS), "sizes": [32], "schedule": "scratch"}
    return Layout(root)


def train_all(layout: Layout) -> tuple[dict[str, float], float]:
    prepare_for_training(layout)
    import_loop()
    keys, started = Config.load(layout.root).study.runs, time.perf_counter()
    for key in keys:
        train_run(layout, key)
    seconds = time.perf_counter() - started
    return {key.model: load_run(layout.run(key)).test.top1 for key in keys}, seconds


def search(layout: Layout, seconds: float) -> dict[str, object]:
    command = [sys.executable, "-m", "featherbench", "search", "--json", f"--time={seconds:.0f}s"]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=layout.root, stdout=subprocess.PIPE, check=True)
    finalists = [each["model"] for each in json.loads(done.stdout)["finalists"]]
    return {"finalists": finalists, "seconds": time.perf_counter() - started}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, redirect_stdout(sys.stderr):
        top1, seconds = train_all(new_study(Path(home, "all"), options.folder, 42))
        searches = [
            search(new_study(Path(home, str(seed)), options.folder, seed), seconds / 3)
            for seed in SEARCH_SEEDS
        ]
    lost = [max(top1.values()) - top1[each["finalists"][0]] for each in searches]
    if options.json:
        found = {"regret": fmean(lost), "seconds": seconds, "searches": searches, "top1": top1}
        print(json.dumps(found, indent=2))
        return
    print(f"All in full: {seconds:.0f} s. The best is {max(top1, key=top1.get)}.")
    for each, points in zip(searches, lost, strict=True):
        print(f"{each['finalists'][0]} in {each['seconds']:.0f} s, {points:.1f} points behind")
    print(f"Mean: {fmean(lost):.1f} points. Target: at most 2.")


if __name__ == "__main__":
    main()
