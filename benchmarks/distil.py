"""What a teacher gives ResNet18 at 64 px, and how many flipped labels it finds.

    python benchmarks/distil.py flowers --labels 100
    python benchmarks/distil.py cifar10_subset --labels 200

With few labels, the other training images are unlabelled. The student is set against the best, by
test score, of four untaught recipes: the preset's, the same for as many steps as the student,
that with 65% of the network frozen, and that with crops down to 60% of the area too. Then both
get every label, and no further photos.
"""

import argparse
import csv
import json
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from featherbench.core.config import Duration
from featherbench.core.errors import exit_on_error
from featherbench.core.layout import Layout
from featherbench.core.study import RunKey
from featherbench.data.prepare import prepare
from featherbench.data.split import split
from featherbench.data.store import load_split, open_store
from featherbench.pipeline.editing import editing_params
from featherbench.pipeline.project import preset_text
from featherbench.pipeline.resolve import resolve
from featherbench.teacher.identity import TeacherInput
from featherbench.teacher.label_issues import find_label_issues
from featherbench.teacher.stage import ProbedTeacher
from featherbench.training.distillation import epoch_images
from featherbench.training.job import Job, files_of, read_jobs
from featherbench.training.loop import train

FLIPPED = 0.05


def set_up(layout: Layout, dataset: dict[str, str], seeds: list[int]) -> ProbedTeacher:
    (layout.root / "params.yaml").write_text(preset_text("custom"))
    with editing_params(layout.root) as params:
        params.update(model="resnet18", image_size=64, datasets={"photos": dataset})
        params["variants"] = {"taught": {"model": "resnet18", "recipe": {"distil": True}}}
        params["study"].update(seeds=seeds, pretrained=["resnet18", "taught"])
    resolve(layout)
    prepare(layout, "photos")
    split(layout, "photos")
    teaching = TeacherInput.load(layout.teacher_input).teaching
    assert teaching
    return ProbedTeacher(layout, "photos", teaching, "auto")


def with_few_labels(layout: Layout, folder: Path, labels: int) -> dict[str, str]:
    """The same validation and test sets, with training labels drawn at random."""
    store, table, further = open_store(layout.dataset("photos")), "few.csv", layout.root / "further"
    rows = load_split(layout.split("photos"), store)
    rows["train"], rest = np.split(np.random.default_rng(0).permutation(rows["train"]), [labels])
    shutil.rmtree(further, ignore_errors=True)
    further.mkdir()
    for row in rest:
        shutil.copy(folder / store.ids[row], further / f"{row}{Path(store.ids[row]).suffix}")
    with (layout.root / table).open("w", newline="") as file:
        csv.writer(file).writerow(["path", "label", "split"])
        for name, own in rows.items():
            examples = (store.examples[row] for row in np.sort(own))
            csv.writer(file).writerows([folder / e.id, e.label, name] for e in examples)
    return {"path": table, "unlabelled": further.name}


def scores(layout: Layout, model: str, seeds: list[int], **changes: Any) -> list[float]:
    keys = [RunKey(model, "photos", "pretrained", seed) for seed in seeds]
    return [top1(job.model_copy(update=changes), layout) for job in read_jobs(layout, keys)]


def top1(job: Job, layout: Layout) -> float:
    with tempfile.TemporaryDirectory() as name:
        out = Path(name)
        score = train(
            job, files_of(job, layout), out / "state", out / "run", out / "best"
        ).test.top1
    print(f"{job.key}: test top-1 {score:.1f}", flush=True)
    return score


def flips_found(teacher: ProbedTeacher, seed: int) -> tuple[float, float]:
    """The percentage of flips that are suspects, and that of suspects that are flips."""
    rng, store = np.random.default_rng(seed), teacher.store
    examples, classes = list(store.examples), store.info.classes
    rows = rng.choice(len(examples), round(FLIPPED * len(examples)), replace=False)
    for row in rows:
        other = (store.labels[row] + rng.integers(1, len(classes))) % len(classes)
        examples[row] = replace(examples[row], label=classes[other])
    suspects = {each.id for each in find_label_issues(examples, teacher.labelled.features)}
    found = len(suspects & {store.ids[row] for row in rows})
    return 100 * found / len(rows), 100 * found / len(suspects)


def measure(layout: Layout, folder: Path, labels: int, seeds: list[int]) -> dict[str, list[float]]:
    teacher = set_up(layout, {"path": str(folder)}, seeds)
    recall, precision = zip(*(flips_found(teacher, seed) for seed in seeds), strict=True)
    found = {"flips found": list(recall), "suspects that are flips": list(precision)}
    print(found, flush=True)

    teacher = set_up(layout, with_few_labels(layout, folder, labels), seeds)
    (job,) = read_jobs(layout, [RunKey("resnet18", "photos", "pretrained", seeds[0])])
    shown = epoch_images(labels + len(teacher.kept), job.duration.epochs, job.recipe.batch_size)
    epochs = round(job.duration.epochs * shown / labels)
    longer = Duration(epochs=epochs, patience=epochs)
    stiffer = job.recipe.changed({"frozen": 0.65})
    closer = stiffer.changed({"augment": {"crop_scale": (0.6, 1.0)}})
    found |= {
        "teacher": [teacher.predictions(seeds[0], "test").scores.top1],
        "taught": scores(layout, "taught", seeds),
        "untaught": scores(layout, "resnet18", seeds),
        "untaught, as long": scores(layout, "resnet18", seeds, duration=longer),
        "untaught, as long and more frozen": scores(
            layout, "resnet18", seeds, duration=longer, recipe=stiffer
        ),
        "untaught, as long, more frozen and more cropped": scores(
            layout, "resnet18", seeds, duration=longer, recipe=closer
        ),
    }
    set_up(layout, {"path": str(folder)}, seeds)
    return found | {
        "every label, taught": scores(layout, "taught", seeds),
        "every label, untaught": scores(layout, "resnet18", seeds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--labels", type=int, default=100)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--work", type=Path, help="a folder that keeps the teacher's cache")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with exit_on_error(), tempfile.TemporaryDirectory() as root, redirect_stdout(sys.stderr):
        layout = Layout((options.work or Path(root)).resolve())
        layout.root.mkdir(parents=True, exist_ok=True)
        by_seed = measure(layout, options.folder.resolve(), options.labels, options.seeds)
    means = {name: fmean(values) for name, values in by_seed.items()}
    best = max(mean for name, mean in means.items() if name.startswith("untaught"))
    gain = means["taught"] - best
    share = gain / (means["teacher"] - best)
    if options.json:
        print(json.dumps({"gain": gain, "share": share, "means": means, "runs": by_seed}, indent=2))
        return
    for name, values in by_seed.items():
        print(f"{name}: {means[name]:.1f} ({', '.join(f'{value:.1f}' for value in values)})")
    print(f"Teaching gives {gain:.1f} points (target 6): {share:.0%} of the way (goal 50%).")


if __name__ == "__main__":
    main()
