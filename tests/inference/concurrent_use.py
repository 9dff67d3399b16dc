"""Use a bundle from threads and processes, and print whether each way gave the right rows.

Run as `python concurrent_use.py BUNDLE IMAGES`. A hang is given up after a minute.
"""

import gc
import json
import multiprocessing
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import featherbench
from featherbench.inference import predict

# With one core, no runtime starts the threads that a fork loses.
predict.usable_cores = lambda: 3
PATIENCE = 60


def in_fork(work):
    """Whether `work` returns true in a child, which then ends as a Python program does."""
    if not (child := os.fork()):
        signal.alarm(PATIENCE)
        sys.exit(0 if work() else 1)
    return os.waitpid(child, 0)[1] == 0


if __name__ == "__main__":
    bundle, files = sys.argv[1], sorted(Path(sys.argv[2]).rglob("*.png"))[::4]
    model = featherbench.load(bundle)
    right = [model.predict(file) for file in files]
    assert len({row["confidence"] for (row,) in right}) > len(files) / 2

    def agrees(classifier):
        with ThreadPoolExecutor(6) as threads:
            return list(threads.map(classifier.predict, files * 3)) == right * 3

    def drops_it():
        globals().pop("model")
        return gc.collect() >= 0

    found = {
        "threads": agrees(model),
        "used after a fork": in_fork(lambda: agrees(model)),
        "used after two": in_fork(lambda: agrees(model) and in_fork(lambda: agrees(model))),
        "loaded after a fork": in_fork(lambda: agrees(featherbench.load(bundle))),
        "dropped after a fork": in_fork(drops_it),
    }
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            found[f"{method} pool"] = pool.map_async(model.predict, files).get(PATIENCE) == right
    drops_it()
    found["dropped before a fork"] = in_fork(lambda: agrees(featherbench.load(bundle)))
    print(json.dumps(found))
