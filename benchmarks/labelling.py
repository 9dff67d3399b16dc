"""Chosen labels against random ones, with the true labels standing in for the user.

    python benchmarks/labelling.py FOLDER --json [--only NAME...] [--ship NAME...] [--work DIR]

FOLDER is the scoreboard's. A dataset's `photos` and `unlabelled` become one flat folder with no
labels, which is labelled sheet by sheet as in the page. Every score is top-1 on `future`.

    teacher   200 chosen training labels against 200 to 400 random ones, for each seed
    stop      the labels at which the page says to stop, and what labelling all the rest then adds
    --ship    `auto` on 200 chosen or 200 random training labels, beside the same held-out photos

Download the checkpoints first and set HF_HUB_OFFLINE=1. With `--work`, a stopped run goes on.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import numpy as np
from scoreboard import datasets

import featherbench
from featherbench.labelling.edits import Change
from featherbench.labelling.labeller import Labeller
from featherbench.labelling.start import open_labeller
from featherbench.labelling.table import LabelTable, Row
from featherbench.models.linear_probe import Examples, LinearProbe, tuned_c
from featherbench.teacher.embeddings import embed
from featherbench.teacher.label_issues import features_here

CHOSEN, RANDOM, SEEDS = 200, (200, 260, 300, 340, 400, 500), (0, 1, 2)


def unsorted(data: Path, folder: Path) -> dict[str, str]:
    """Copy the photos into `folder`/photos, and return the true label of each path."""
    with (data / "unlabelled_truth.csv").open(newline="", encoding="utf-8") as file:
        truth = {
            data / "unlabelled" / Path(r["path"]).name: r["label"] for r in csv.DictReader(file)
        }
    truth |= {photo: photo.parent.name for photo in data.glob("photos/*/*")}
    (folder / "photos").mkdir(parents=True, exist_ok=True)
    for photo in truth:
        if not (folder / "photos" / photo.name).exists():
            shutil.copyfile(photo, folder / "photos" / photo.name)
    return {f"photos/{photo.name}": label for photo, label in truth.items()}


def started(folder: Path, name: str, seed: int) -> Labeller:
    (folder / name).unlink(missing_ok=True)
    labeller = open_labeller(folder / "photos", folder / name, seed=seed)
    labeller.intake.read_all()
    return labeller


def label_sheet(labeller: Labeller, truth: dict[str, str], most: int) -> bool:
    """Label the next sheet, unless it would pass `most` training labels or there is none."""
    sheet = labeller.sheet("next")
    if not sheet.sections or (sheet.kind != "blind" and len(labeller.pool().training) >= most):
        return False
    paths = [tile.path for section in sheet.sections for tile in section.photos]
    labeller.apply([Change(path, "", truth[path]) for path in paths])
    return True


def shuffled(paths: list[str], seed: int) -> list[str]:
    return np.random.default_rng(seed).permutation(sorted(paths)).tolist()


def score_teacher(data: Path, folder: Path, truth: dict[str, str], seed: int) -> dict[str, object]:
    files = sorted(data.glob("future/*/*"))
    with tempfile.TemporaryDirectory() as scratch:
        future = np.array(
            embed(features_here(), [(f.name, f) for f in files], Path(scratch)).features
        )
    labeller = started(folder, "teacher.csv", seed)
    album = labeller.pool().album

    def top1(paths: list[str]) -> float:
        """Fit the probe as a study's teacher does."""
        classes, labels = np.unique([truth[path] for path in paths], return_inverse=True)
        examples = Examples.of(
            album.features[labeller.pool().positions(paths)], labels, len(classes)
        )
        answers = classes[
            LinearProbe.fit(examples, tuned_c(examples)).logits(future).argmax(axis=1)
        ]
        return 100 * fmean(answers == [file.parent.name for file in files])

    found: dict[str, object] = {"stop": None, "gain_after_stop": None}
    at_stop = None
    while label_sheet(labeller, truth, len(truth)):
        training = list(labeller.pool().training)
        if len(training) == CHOSEN and "chosen" not in found:
            found["chosen"] = top1(training)
        if at_stop is None and labeller.curve().stopped:
            found["stop"], at_stop = len(training), top1(training)
    if at_stop is not None:
        found["gain_after_stop"] = top1(training) - at_stop
    return found | {f"random {n}": top1(shuffled(list(truth), seed)[:n]) for n in RANDOM}


def score_shipped(
    data: Path, folder: Path, truth: dict[str, str], way: str, allowed: str
) -> dict[str, object]:
    labeller = started(folder, f"{way}.csv", SEEDS[0])
    while label_sheet(labeller, truth, CHOSEN):
        pass
    if way == "random":
        pool = labeller.pool()
        spare = [p for p, side in zip(pool.album.paths, pool.sides, strict=True) if side == "train"]
        with LabelTable(labeller.table.file).editing() as rows:
            for path in pool.training:
                del rows[path]
            rows |= {p: Row(truth[p], "train") for p in shuffled(spare, SEEDS[0])[:CHOSEN]}
    shutil.rmtree(study := folder / way, ignore_errors=True)
    command = [sys.executable, "-m", "featherbench", "auto", labeller.table.file, "--out", study]
    command += ["--unlabelled", folder / "photos", "--max", "cpu_1t_ms=1", "--time", allowed]
    done = subprocess.run([*command, "--json"], stdout=subprocess.PIPE, check=False)
    if not done.stdout:
        raise SystemExit(f"auto made no bundle of {way} labels for {data.name}.")
    said, files = json.loads(done.stdout), sorted(data.glob("future/*/*"))
    answers = zip(featherbench.load(study / "bundle").predict(files), files, strict=True)
    future = 100 * fmean(row["prediction"] == file.parent.name for row, file in answers)
    low, high = said["top1_interval"]
    own = {key: said[key] for key in ("model", "top1", "top1_interval", "n")}
    return own | {"future": future, "within": low <= future <= high}


def worth_in_random(chosen: float, curve: dict[int, float]) -> float:
    """Return the random labels that score as the chosen ones do, within the range tried."""
    return float(np.interp(chosen, np.maximum.accumulate([*curve.values()]), [*curve]))


def measure(options: argparse.Namespace, work: Path) -> dict[str, object]:
    teachers, shipped = {}, {}

    def kept(file: Path, make: Callable[..., object], *arguments: object) -> dict:
        if not file.exists():
            file.write_text(json.dumps(make(*arguments)))
        return json.loads(file.read_bytes())

    for data in datasets(options.folder.resolve(), work / "data", options.only):
        truth = unsorted(data, folder := work / data.name)
        teachers[data.name] = [
            kept(folder / f"teacher-{seed}.json", score_teacher, data, folder, truth, seed)
            for seed in SEEDS
        ]
        for way in options.ways if data.name in options.ship else ():
            arguments = data, folder, truth, way, options.time
            own = kept(folder / f"{way}-{options.time}.json", score_shipped, *arguments)
            shipped.setdefault(data.name, {})[way] = own
    runs = [run for own in teachers.values() for run in own]
    if not runs:
        raise SystemExit(f"{options.folder} holds no such dataset.")
    chosen = fmean(run["chosen"] for run in runs)
    curve = {n: fmean(run[f"random {n}"] for run in runs) for n in RANDOM}
    means = {"chosen": chosen, "random": curve, "worth": worth_in_random(chosen, curve)}
    return means | {"teacher": teachers, "shipped": shipped}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME")
    parser.add_argument("--ship", nargs="+", default=[], metavar="NAME")
    parser.add_argument(
        "--ways", nargs="+", choices=("chosen", "random"), default=("chosen", "random")
    )
    parser.add_argument("--time", default="3m")
    parser.add_argument("--work", type=Path)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = measure(options, (options.work or Path(folder)).resolve())
    if options.json:
        print(json.dumps(found, indent=2))
        return
    for name, runs in found["teacher"].items():
        ways = ["chosen", *(f"random {n}" for n in RANDOM)]
        scores = ", ".join(f"{way} {fmean(run[way] for run in runs):.1f}" for way in ways)
        stops = [(run["stop"], round(run["gain_after_stop"], 1)) for run in runs if run["stop"]]
        print(f"{name}: {scores}; stops, with the gain after each: {stops}")
    randoms = ", ".join(f"{score:.1f} at {n}" for n, score in found["random"].items())
    print(f"{CHOSEN} chosen score {found['chosen']:.1f}, as {found['worth']:.0f} random: {randoms}")
    for name, ways in found["shipped"].items():
        for way, own in ways.items():
            low, high = own["top1_interval"]
            test = f"{own['top1']:.1f} ({low:.1f} to {high:.1f}) on {own['n']} test photos"
            print(f"{name}, {way}: {own['future']:.1f} on future, {test}, {own['model']}")


if __name__ == "__main__":
    main()
