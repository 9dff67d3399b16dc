"""What quantization costs and saves in each runtime, on photos that had no part in choosing it.

    python benchmarks/quantization.py FOLDER --work DIR [--runtimes onnx openvino litert]

FOLDER holds the scoreboard's datasets. Five checkpoints are fine-tuned on each one's `photos` under
the `custom` preset at 128 px, and every file is scored on `future`. Each figure is a mean over the
datasets. Sizes and latencies are shares of the FP32 file's, which is timed in the same turns. The
studies are kept in DIR, so a stopped run goes on.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np
from scoreboard import datasets

from featherbench.core.config import Config, ProfileConfig
from featherbench.core.layout import Layout
from featherbench.core.resources import RUNTIME_LABELS, fp32_form
from featherbench.data.images import load_pixels
from featherbench.export.exporter import export_run
from featherbench.export.timing import time_exports
from featherbench.inference.session import normalize
from featherbench.pipeline.editing import editing_params
from featherbench.tables.write import markdown_text

CHECKPOINTS = {
    "MobileNetV3-Small": "timm/mobilenetv3_small_100.lamb_in1k",
    "MobileNetV3-Large": "timm/mobilenetv3_large_100.ra_in1k",
    "MobileNetV2": "timm/mobilenetv2_100.ra_in1k",
    "MobileNetV4": "timm/mobilenetv4_conv_small.e2400_r224_in1k",
    "EfficientNet-B0": "timm/efficientnet_b0.ra_in1k",
}
PROTOCOL = ProfileConfig(threads=[1], warmup=10, rounds=5, passes=30)
Row = dict[str, object]


def trained_study(data: Path, study: Path) -> Layout:
    if not study.exists():
        command = [sys.executable, "-m", "featherbench", "init", study, "--data", data / "photos"]
        subprocess.run(command, check=True, stdout=sys.stderr)
        with editing_params(study) as params:
            params["image_size"], params["study"]["pretrained"] = 128, [*CHECKPOINTS.values()]
            params["model"] = params["reference"] = params["study"]["pretrained"][0]
    subprocess.run(["dvc", "repro", "train"], cwd=study, check=True, stdout=sys.stderr)
    return Layout(study)


def measure(layout: Layout, data: Path, runtimes: list[str]) -> Iterator[Row]:
    files, images = sorted(data.glob("future/*/*")), None
    for key in Config.load(layout.root).study.runs:
        exports = {runtime: export_run(layout, key, runtime) for runtime in runtimes}
        timing = time_exports(layout, {e.workload: e.folder for e in exports.values()}, PROTOCOL)
        for runtime, exported in exports.items():
            run, session = exported.run, exported.open()
            images = images or [load_pixels(file, run.shape) for file in files]
            scaling = run.normalization.mean, run.normalization.std
            answers = [session(normalize([image], *scaling)).argmax() for image in images]
            right = np.take(run.classes, answers) == [file.parent.name for file in files]
            costs = exported.timed_by(timing).costs.measurements
            yield {
                "dataset": data.name,
                "model": key.model,
                "runtime": runtime,
                "top1": 100 * float(right.mean()),
                "setting": exported.record.int8 and exported.record.int8.setting,
                **{row.resource: row.value for row in costs},
            }


def table(rows: list[Row], runtime: str) -> str:
    lines = []
    for title, model in CHECKPOINTS.items():
        own, fp32 = (
            [row for row in rows if (row["model"], row["runtime"]) == (model, each)]
            for each in (runtime, fp32_form(runtime))
        )
        pairs = list(zip(own, fp32, strict=True))
        losses = [before["top1"] - after["top1"] for after, before in pairs]
        shares = (
            f"{100 * fmean(after[cost] / before[cost] for after, before in pairs):.0f}%"
            for cost in ("file_mib", "cpu_1t_ms")
        )
        lines.append([title, f"{fmean(losses):.1f}", f"{max(losses):.1f}", *shares])
    return markdown_text([RUNTIME_LABELS[runtime], "points lost", "worst", "size", "time"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--runtimes", nargs="+", default=["onnx", "openvino", "litert"])
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME")
    options = parser.parse_args()
    work = options.work.resolve()
    runtimes = [each for each in RUNTIME_LABELS if fp32_form(each) in options.runtimes]
    rows: list[Row] = []
    for data in datasets(options.folder.resolve(), work / "data", options.only):
        rows += measure(trained_study(data, work / data.name), data, runtimes)
        (work / f"{'-'.join(options.runtimes)}.json").write_text(json.dumps(rows, indent=1))
    for runtime in runtimes:
        if runtime != fp32_form(runtime):
            print(table(rows, runtime))


if __name__ == "__main__":
    main()
