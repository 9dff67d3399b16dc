"""What classifier.onnx costs on a camera's frames, beside the network alone and `run.py`'s way.

    python benchmarks/classifier_cost.py BUNDLE

All take turns on one thread. `run.py` resizes with Pillow, and does the other steps in NumPy.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from featherbench.core.config import ProfileConfig
from featherbench.data.images import resize
from featherbench.inference.bundle import CLASSIFIER_FILE, open_bundle
from featherbench.inference.predict import Predictor
from featherbench.inference.runtimes.onnx import open_graph
from featherbench.inference.session import one_pass
from featherbench.profiling.timing import time_interleaved

FRAMES = ((320, 240), (640, 480), (1920, 1080), (4000, 3000))


def main(bundle: Path) -> None:
    shipped = open_bundle(bundle)
    predictor, graph = Predictor(shipped), open_graph(bundle / CLASSIFIER_FILE)

    def in_python(frame: np.ndarray) -> object:
        return predictor.answers([resize(Image.fromarray(frame), shipped.shape)])

    for width, height in FRAMES:
        frame = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
        calls = {
            "the network": one_pass(predictor.session, shipped.shape),
            CLASSIFIER_FILE: partial(graph.run, None, {"image": frame}),
            "run.py": partial(in_python, frame),
        }
        times_ms = time_interleaved(calls, ProfileConfig(warmup=3, rounds=5, passes=10))
        figures = (f"{name} {np.median(each):.3g} ms" for name, each in times_ms.items())
        print(f"{width} x {height}: {', '.join(figures)}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
