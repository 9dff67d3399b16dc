"""Time and peak memory of the analyze stage on 40 models, 5 seeds and 10,000 examples.

The study is made up, and the stage runs in a fresh process with all 780 pairs turned on.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

TARGET_SECONDS = 60
TARGET_GIB = 2


def measure(root: Path) -> tuple[float, float]:
    """Seconds and peak resident GiB of the stage, sampled every 20 ms."""
    start, peak = time.perf_counter(), 0
    stage = psutil.Popen([sys.executable, "-m", "featherbench", "stage", "analyze"], cwd=root)
    while stage.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, stage.memory_info().rss)
        time.sleep(0.02)
    if stage.returncode:
        raise subprocess.CalledProcessError(stage.returncode, stage.args)
    return time.perf_counter() - start, peak / 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--score", default="top1", help="top1, macro_f1 or balanced_accuracy")
    score = parser.parse_args().score
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.synthetic import write_study

    with tempfile.TemporaryDirectory() as folder:
        params = {"score": score, "analysis": {"all_pairs": True}}
        write_study(Path(folder), models=40, seeds=5, examples=10_000, classes=100, params=params)
        seconds, gib = measure(Path(folder))
    for label, value, target in (("seconds", seconds, TARGET_SECONDS), ("GiB", gib, TARGET_GIB)):
        print(
            f"{value:.2f} {label}; target under {target}: {'met' if value < target else 'MISSED'}"
        )


if __name__ == "__main__":
    main()
