"""The command line of ``run.py``, the script in a bundle or a kit. See ``standalone.py``."""

import argparse
import json
from contextlib import nullcontext
from pathlib import Path

import PIL

from featherbench.core.errors import FeatherbenchError, exit_on_error
from featherbench.deploy.device import ROUND_FLAG, one_round, time_here
from featherbench.deploy.labels import print_labels
from featherbench.deploy.shipped import read_folder

_OLDEST_PILLOW = (11, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description="Label images, or time the models in this folder.")
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="images, or folders")
    parser.add_argument("--csv", action="store_true", help="print the labels as CSV")
    parser.add_argument("--json", action="store_true", help="print JSON, and nothing else")
    parser.add_argument(
        "--time",
        action="store_true",
        help="measure latency, preprocessing and memory; a PATH is the photo to preprocess",
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="save the timings as a target")
    parser.add_argument(ROUND_FLAG, type=int, help=argparse.SUPPRESS)
    given = parser.parse_intermixed_args()
    with exit_on_error():
        _run(given, Path(__file__).resolve())


def _run(given: argparse.Namespace, script: Path) -> None:
    if tuple(map(int, PIL.__version__.split(".")[:2])) < _OLDEST_PILLOW:
        raise FeatherbenchError(
            f"Pillow {PIL.__version__} is too old. Run `pip install -U pillow`."
        )
    models, record = read_folder(script.parent)
    if given.round_of is not None:
        print(json.dumps(one_round(models[given.round_of], record["protocol"], given.paths[0])))
    elif given.time:
        time_here(script, models, record, given.paths, given.out, given.json)
    elif "entries" in record:
        raise FeatherbenchError("A kit only times its models. Give --time --out FILE.")
    elif given.out or not given.paths:
        raise FeatherbenchError("Give images to label, or --time --out FILE.")
    else:
        print_labels(
            models[0], given.paths, given.csv, given.json, lambda *_: nullcontext(lambda _: None)
        )
