"""Draw the package's sample of Fashion-MNIST: 300 training and 100 test images of each class."""

import argparse
import gzip
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from featherbench.data.builtin import SAMPLE_FILE

SEED = 42
PARTS = {"train": ("train", 300), "test": ("t10k", 100)}


def read_idx(path: Path, header_bytes: int) -> NDArray[np.uint8]:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--source",
        type=Path,
        default=Path("/usr/share/datasets/fashion-mnist"),
        help="the four official files; Debian's dataset-fashion-mnist puts them at the default",
    )
    parser.add_argument("--out", type=Path, default=SAMPLE_FILE)
    arguments = parser.parse_args()

    rng = np.random.RandomState(SEED)  # Unlike Generator's, its stream is the same in any NumPy.
    arrays = {}
    for split, (prefix, per_class) in PARTS.items():
        images = read_idx(arguments.source / f"{prefix}-images-idx3-ubyte.gz", 16)
        labels = read_idx(arguments.source / f"{prefix}-labels-idx1-ubyte.gz", 8)
        drawn = [rng.permutation(np.flatnonzero(labels == k))[:per_class] for k in range(10)]
        rows = np.sort(np.concatenate(drawn))
        arrays[f"{split}_rows"] = rows.astype(np.int32)
        arrays[f"{split}_labels"] = labels[rows]
        arrays[f"{split}_images"] = images.reshape(-1, 28, 28)[rows]
    np.savez_compressed(arguments.out, allow_pickle=False, **arrays)
    print(f"{arguments.out}: {arguments.out.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
