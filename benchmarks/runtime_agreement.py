"""Our median latency in each runtime against that runtime's own tool, on one thread at 224 px.

    python benchmarks/runtime_agreement.py [RUNTIME...]

The tools are OpenVINO's benchmark_app and LiteRT's litert-benchmark. The wheels of ONNX Runtime and
NCNN have none, so there it is a plain loop over their own calls. The two sides take turns.
"""

import json
import re
import subprocess
import sys
import timeit
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from featherbench.core.config import ProfileConfig
from featherbench.core.layout import Layout
from featherbench.core.resources import RUNTIME_LABELS, fp32_form
from featherbench.core.shape import InputShape
from featherbench.export.timing import time_exports
from featherbench.export.untrained import export_untrained
from featherbench.inference.runtimes.onnx import import_onnxruntime
from featherbench.profiling.machine import describe_machine

MODELS = ("mobilenetv3_small", "resnet18")
SHAPE = InputShape.of(224)
IMAGE = np.random.default_rng(0).standard_normal((1, *SHAPE.chw), np.float32)
TURNS, PASSES, WARMUP = 5, 60, 10
TOLERANCE = 0.10


def looped_ms(call: object) -> float:
    return 1000 * median(timeit.repeat(call, number=1, repeat=WARMUP + PASSES)[WARMUP:])


def onnx_ms(folder: Path) -> float:
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    return looped_ms(lambda: session.run(None, {"images": IMAGE}))


def ncnn_ms(folder: Path) -> float:
    import ncnn

    net, image = ncnn.Net(), ncnn.Mat(IMAGE[0]).clone()
    net.opt.num_threads = 1
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.load_param(str(folder / "model.ncnn.param"))
    net.load_model(str(folder / "model.ncnn.bin"))

    def call() -> None:
        with net.create_extractor() as extractor:
            extractor.input("in0", image)
            extractor.extract("out0")

    return looped_ms(call)


def openvino_ms(folder: Path) -> float:
    # The tool's own launcher would import OpenVINO with its telemetry on.
    tool = (
        "from featherbench.inference.runtimes.openvino import import_openvino; import_openvino();"
        "from openvino.tools.benchmark.main import main; main()"
    )
    flags = (
        f"-d CPU -api sync -hint none -nstreams 1 -nthreads 1 -infer_precision f32 -niter {PASSES}"
    )
    command = [sys.executable, "-c", tool, "-m", folder / "model.xml", *flags.split()]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    value, unit = re.search(r"Median: +([\d.]+) (ms|us)", printed).groups()
    return float(value) / (1000 if unit == "us" else 1)


def litert_ms(folder: Path) -> float:
    flags = {
        "model": folder / "model.tflite",
        "num_runs": PASSES,
        "warmup_runs": WARMUP,
        "result_json": folder / "result.json",
    }
    command = [sys.executable, "-m", "ai_edge_litert.tools.benchmark_litert_model"]
    subprocess.run(
        [*command, *(f"--{k}={v}" for k, v in flags.items())], capture_output=True, check=True
    )
    return json.loads(flags["result_json"].read_text())["latency"]["median_ms"]


TOOLS = {"onnx": onnx_ms, "openvino": openvino_ms, "ncnn": ncnn_ms, "litert": litert_ms}


def main() -> int:
    machine, worst = describe_machine(), 0.0
    protocol = ProfileConfig(threads=[1], warmup=WARMUP, rounds=1, passes=PASSES)
    print(
        f"{machine.name}\n{'model':<20}{'runtime':<15}{'ours, ms':>9}{'theirs, ms':>12}{'ratio':>7}"
    )
    for runtime in sys.argv[1:] or list(RUNTIME_LABELS)[1:]:
        for model in MODELS:
            with TemporaryDirectory() as name:
                layout, turns = Layout(Path(name)), []
                export = export_untrained(layout, model, 10, SHAPE, runtime)
                for _ in range(TURNS):
                    timing = time_exports(layout, {export.workload: export.folder}, protocol)
                    (row,) = timing.rows(model, export.workload)
                    turns.append((row.value, TOOLS[fp32_form(runtime)](export.folder)))
            ours, theirs = np.median(turns, axis=0)
            ratio = median(a / b for a, b in turns)
            worst = max(worst, abs(ratio - 1))
            print(f"{model:<20}{runtime:<15}{ours:>9.2f}{theirs:>12.2f}{ratio:>7.3f}", flush=True)
    met = worst <= TOLERANCE
    print(
        f"Target: within {TOLERANCE:.0%}. Largest gap {worst:.1%}: {'met' if met else 'NOT met'}."
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
