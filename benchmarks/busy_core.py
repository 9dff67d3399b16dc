"""How much longer a run takes while three busy loops share one of its cores. Linux only.

    python benchmarks/busy_core.py CLASS_FOLDERS [--model mobilenetv3_small_100] [--size 160]

It times the whole training stage of the `custom` preset, and its epochs alone, with the default
thread settings. The target for the stage is 2.5 times its time on an idle machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from featherbench.core.config import Config
from featherbench.core.layout import Layout
from featherbench.pipeline.editing import editing_params
from featherbench.pipeline.project import create_study
from featherbench.pipeline.stages import prepare_for_training
from featherbench.runs.records import load_run


def timed_run(layout: Layout, busy_loops: int) -> tuple[float, float]:
    (key,) = Config.load(layout.root).study.runs
    command = [sys.executable, "-m", "featherbench", "stage", "train", *map(str, key)]
    with ExitStack() as stack:
        for _ in range(busy_loops):
            loop = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(loop.kill)
            os.sched_setaffinity(loop.pid, {max(os.sched_getaffinity(0))})
        started = time.perf_counter()
        subprocess.run(command, cwd=layout.root, stdout=sys.stderr, check=True)
        return time.perf_counter() - started, load_run(layout.run(key)).train_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="mobilenetv3_small_100")
    parser.add_argument("--size", type=int, default=160)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        layout = Layout(Path(home))
        create_study(layout.root, "custom", options.folder)
        with editing_params(layout.root) as params:
            params.update(model=options.model, reference=options.model, image_size=options.size)
            params["study"]["pretrained"] = [options.model]
        prepare_for_training(layout)
        idle, busy = timed_run(layout, 0), timed_run(layout, 3)
    for part, before, after in zip(("stage", "epochs"), idle, busy, strict=True):
        print(f"{part}: {before:.1f} s idle, {after:.1f} s busy, {after / before:.2f} times")


if __name__ == "__main__":
    main()
