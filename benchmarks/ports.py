"""How often classifier.onnx gives `predict`'s answer in Python, Node, C++ and Chromium.

    python benchmarks/ports.py BUNDLE PHOTOS [Python | Node | C++ | Chromium]...

Each photo is decoded once, and all get those pixels: the examples, the demo page and `predict`.
An answer agrees if its class and both flags do. It exits with 1 if a port is under the target.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import featherbench
from featherbench.core.errors import FeatherbenchError, exit_on_error, some
from featherbench.data.images import find_images

TARGET = 0.99


def main(bundle: Path, photos: Path, only: list[str]) -> bool:
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.ports import PORTS, decisions, write_pixels

    if unknown := set(only) - set(PORTS):
        raise FeatherbenchError(f"There is no port {some(unknown)}.")
    ports = {name: PORTS[name] for name in only or PORTS}
    model, expected, met = featherbench.load(bundle), [], True
    files: dict[str, list[Path]] = {port.suffix: [] for port in ports.values()}
    with TemporaryDirectory() as scratch:
        for number, photo in enumerate(find_images(photos)):
            image = featherbench.read_image(photo)
            expected += model.predict(image)
            for suffix, written in files.items():
                written.append(write_pixels(image, Path(scratch, f"{number}{suffix}")))
        if not expected:
            raise FeatherbenchError(f"{photos} holds no images.")
        unsure, unfamiliar = (sum(row[key] for row in expected) for key in ("unsure", "unfamiliar"))
        print(f"{len(expected)} photos: {unsure} unsure and {unfamiliar} unfamiliar to predict")
        for name, port in ports.items():
            if port.lacks:
                print(f"{name:9} not measured: {port.lacks}")
                continue
            rows = port.answers(bundle, files[port.suffix])
            same = sum(a == b for a, b in zip(decisions(rows), decisions(expected), strict=True))
            gap = max(
                abs(a["confidence"] - b["confidence"]) for a, b in zip(rows, expected, strict=True)
            )
            share = same / len(rows)
            met &= share >= TARGET
            print(
                f"{name:9} {share:7.2%} agree ({same} of {len(rows)}; the target is {TARGET:.0%}), "
                f"and confidences differ by at most {gap:.4f}"
            )
    return met


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    with exit_on_error():
        sys.exit(not main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
