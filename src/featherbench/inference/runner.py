"""``run.py``, the script in a bundle or a kit: it labels images, and times models on a device.

Each round of each model has a process of its own. So a small device holds one model at a time, the
peak of memory is that model's, and a runtime that crashes costs only its own rows.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import numpy as np
import PIL
from PIL import Image

from featherbench.core.errors import FeatherbenchError, exit_on_error, note
from featherbench.core.files import json_text, write_json
from featherbench.core.resources import cpu_latency
from featherbench.core.shape import InputShape
from featherbench.core.system import usable_cores
from featherbench.data.images import PILLOW, decode, load_pixels
from featherbench.inference.classifier import Classifier
from featherbench.inference.predict import Shipped, list_images, print_labels, read_folder
from featherbench.inference.session import one_pass
from featherbench.profiling.machine import machine_fields, too_many_threads
from featherbench.profiling.timing import time_passes, timing_fields

Json = dict[str, Any]

ROUND_FLAG = "--round-of"

_OLDEST_PILLOW = (11, 3)
_PHOTO_SIZE = (640, 480)
_PREPROCESSING_PASSES = 20


def load(bundle: str | Path | None = None) -> Classifier:
    """Open a bundle, by default this script's own. ``predict`` then takes paths or RGB arrays."""
    return Classifier(Path(bundle or Path(__file__).parent).expanduser().absolute(), _model_in)


def _model_in(folder: Path) -> Shipped:
    models, record = read_folder(folder)
    if "entries" in record:
        raise FeatherbenchError("A kit only times its models. Give --time --out FILE.")
    return models[0]


def time_here(
    script: Path,
    models: list[Shipped],
    record: Mapping[str, Any],
    photos: list[Path],
    out: Path | None,
    as_json: bool,
) -> None:
    if out:
        _check_target_file(out)
    protocol, machine = record["protocol"], machine_fields()
    folders = [shipped.folder for shipped in models]
    timed_as = [folders.index(folder) for folder in folders]
    distinct = {at: models[at] for at in timed_as}
    with TemporaryDirectory() as scratch:
        rounds, failures = _rounds(script, distinct, protocol, _photo(photos, Path(scratch)))
    rows = [
        {
            "model": shipped.model,
            "image_size": shipped.shape.size,
            "classes": len(shipped.classes),
            "machine": machine["name"],
            "runtime": shipped.runtime,
            **fields,
        }
        for at, shipped in zip(timed_as, models, strict=True)
        for fields in _figures(rounds[at], failures.get(at), protocol)
    ]
    if not any(row["threads"] and row["value"] for row in rows):
        raise FeatherbenchError(f"No model could be timed. {rows[0]['reason']}")
    target = {
        "format_version": 1,
        "image_size": models[0].shape.size,
        "machine": machine,
        "protocol": protocol,
        "measurements": rows,
    }
    if out:
        write_json(out, target)
    print(json_text(target) if as_json else "".join(map(_row_line, rows)), end="")
    if out:
        note(f"Wrote {out}. Copy it to the study, and name it under targets in params.yaml.")


def one_round(shipped: Shipped, protocol: Mapping[str, Any], photo: Path) -> Json:
    """Measure each pass's milliseconds by resource, and peak memory at the fewest threads."""

    def preprocess() -> object:
        return shipped.batch([load_pixels(photo, shipped.shape)])

    found: Json = {"preprocess_ms": time_passes(preprocess, 1 + _PREPROCESSING_PASSES)[1:]}
    for threads in sorted(n for n in protocol["threads"] if n <= usable_cores()):
        call = one_pass(shipped.open(threads), shipped.shape)
        time_passes(call, protocol["warmup"])
        found[cpu_latency(threads)] = time_passes(call, protocol["passes"])
        found.setdefault("peak_process_mib", _peak_mib())
        del call
    return found


def _rounds(
    script: Path, models: Mapping[int, Shipped], protocol: Mapping[str, Any], photo: Path
) -> tuple[dict[int, list[Json]], dict[int, str]]:
    """Time the models in rounds, and return the timings and the failures.

    Each round visits every model, so that a device that heats up affects them alike.
    """
    rounds: dict[int, list[Json]] = {at: [] for at in models}
    failures: dict[int, str] = {}
    for turn in range(1, protocol["rounds"] + 1):
        for at, shipped in models.items():
            if at in failures:
                continue
            note(f"Round {turn} of {protocol['rounds']}: {shipped.model} ({shipped.runtime})")
            command = [sys.executable, str(script), ROUND_FLAG, str(at), str(photo)]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if done.returncode:
                said = done.stderr.partition("error: ")[2].strip() if done.returncode == 2 else ""
                failures[at] = said or f"Its process ended with status {done.returncode}."
                note(
                    f"warning: {shipped.model} ({shipped.runtime}) is not measured. {failures[at]}"
                )
            else:
                # A runtime may have printed lines of its own.
                (line,) = (line for line in done.stdout.splitlines() if line.startswith("{"))
                rounds[at].append(json.loads(line))
    return rounds, failures


def _figures(
    rounds: list[Json], failure: str | None, protocol: Mapping[str, Any]
) -> Iterator[Json]:
    columns = {cpu_latency(n): n for n in protocol["threads"]}
    for name, threads in (columns | {"preprocess_ms": None, "peak_process_mib": None}).items():
        values = [each.get(name) for each in rounds]
        reason = failure or (threads and too_many_threads(threads, usable_cores()))
        if reason or None in values:
            fields = {"value": None, "reason": reason or "this system does not report it"}
        else:
            measured = [each[name] for each in rounds]
            fields = timing_fields(measured) if name.endswith("_ms") else {"value": max(measured)}
        yield {"threads": threads, "resource": name, **fields}


def _row_line(row: Json) -> str:
    figure = f"not measured: {row['reason']}" if row["value"] is None else f"{row['value']:.4g}"
    noise = " (noisy)" if row.get("noisy") else ""
    return f"{row['model']} ({row['runtime']}): {row['resource']} {figure}{noise}\n"


def _peak_mib() -> float | None:
    if sys.platform == "win32":
        return None
    from resource import RUSAGE_SELF, getrusage

    return round(
        getrusage(RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), 1
    )


def _photo(given: list[Path], scratch: Path) -> Path:
    """Return the first image of those given, or else a JPEG of a usual camera's size."""
    if given:
        files, problems = list_images(given)
        if not files:
            raise problems[0]
        decode(files[0], InputShape.of(1))
        return files[0].resolve()
    width, height = _PHOTO_SIZE
    detail = np.random.default_rng(0).integers(
        256, size=(height // 8, width // 8, 3), dtype=np.uint8
    )
    Image.fromarray(detail).resize(_PHOTO_SIZE).save(scratch / "photo.jpg", quality=90)
    return scratch / "photo.jpg"


def _check_target_file(out: Path) -> None:
    """Check that the file can be written, and holds nothing else of the user's.

    This comes before minutes of timing.
    """
    if out.exists() and not (out.is_file() and b'"measurements":' in out.read_bytes()):
        raise FeatherbenchError(f"{out} exists, and is not a file of timings. Give another --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=out.parent).close()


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
    if PILLOW < _OLDEST_PILLOW:
        raise FeatherbenchError(
            f"Pillow {PIL.__version__} is too old. Run `pip install -U pillow`."
        )
    models, record = read_folder(script.parent)
    if given.round_of is not None:
        print(json.dumps(one_round(models[given.round_of], record["protocol"], given.paths[0])))
    elif given.time:
        time_here(script, models, record, given.paths, given.out, given.json)
    else:
        shipped = _model_in(script.parent)
        if given.out or not given.paths:
            raise FeatherbenchError("Give images to label, or --time --out FILE.")
        print_labels(
            shipped, given.paths, given.csv, given.json, lambda *_: nullcontext(lambda _: None)
        )
