"""Whether the model that ships under a required recall is about the best that was trained.

    python benchmarks/required_choice.py PHOTOS NEW_PHOTOS --good functional --work DIR

Both folders hold class folders, which become two classes: ``--good`` and the rest, of which 90%
must be found. Three pretrained models are trained on three of five folds, and ranked in ONNX
Runtime with and without int8. Each seed is then a study of its own, as when ``auto`` has time for
one fold. The runs are kept in ``--work``.

A file's quality is its specificity on the new photos, at the threshold that finds 90% of the rest
there. The target: the file that ships is within 5 points of the best, as a mean over the seeds.
"""

import argparse
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_curve

from featherbench.analysis.select import select
from featherbench.core.config import Config
from featherbench.core.layout import Layout
from featherbench.core.requirements import RequireConfig
from featherbench.core.study import RunKey
from featherbench.data.images import find_images, load_pixels
from featherbench.export.exporter import export_run
from featherbench.inference.session import normalize
from featherbench.pipeline.editing import editing_params
from featherbench.pipeline.project import create_study
from featherbench.pipeline.stages import repro
from featherbench.runs.rule import decide

MODELS = ["mobilenetv3_small_100", "mobilenetv4", "resnet18"]
SEEDS = [0, 1, 2]
SIDE, RECALL, MOST_POINTS = 112, 90, 5
GOOD, REST = "good", "rest"


def train(photos: Path, good: str, work: Path) -> Layout:
    layout = Layout(work / "study")
    if not layout.root.exists():
        for folder in sorted(photos.iterdir()):
            merged = work / "photos" / (GOOD if folder.name == good else REST)
            shutil.copytree(folder, merged, dirs_exist_ok=True)
        create_study(layout.root, "custom", work / "photos")
        with editing_params(layout.root) as params:
            params["image_size"], params["split"]["folds"] = SIDE, 5
            params["study"].update(pretrained=MODELS, seeds=SEEDS)
            params["model"] = MODELS[0]
            params["profile"].update(threads=[1], warmup=5, passes=20)
    with chdir(layout.root):
        repro(layout, "The study could not be run", "runtime", "profile")
    return layout


def logits_on(files: list[Path], layout: Layout, key: RunKey, runtime: str) -> np.ndarray:
    exported = export_run(layout, key, runtime)
    session, run = exported.open(), exported.run
    scaling = run.normalization.mean, run.normalization.std
    batches = (normalize([load_pixels(file, run.shape)], *scaling) for file in files)
    return np.concatenate([session(batch) for batch in batches])


def specificity(logits: np.ndarray, rest: np.ndarray) -> float:
    alarms, found, _ = roc_curve(rest, logits[:, 1] - logits[:, 0], drop_intermediate=False)
    return 100 * (1 - alarms[found >= RECALL / 100].min())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("new_photos", type=Path)
    parser.add_argument("--good", required=True)
    parser.add_argument("--work", type=Path, required=True)
    given = parser.parse_args()
    layout = train(given.photos, given.good, given.work.resolve())
    config, files = Config.load(layout.root), find_images(given.new_photos)
    rest = np.array([file.parent.name != given.good for file in files])

    gaps = []
    for seed in SEEDS:
        study = config.study.model_copy(update={"seeds": [seed]})
        alone = config.model_copy(update={"study": study})
        found = select(layout, {}, config=alone, asked=RequireConfig(recall={REST: RECALL}))
        logits = {
            (key.model, runtime): logits_on(files, layout, key, runtime)
            for key in study.runs
            for runtime in config.runtimes
        }
        scores = {point: specificity(own, rest) for point, own in logits.items()}
        shipped = found.choice.model, found.choice.runtime
        gaps.append(max(scores.values()) - scores[shipped])
        print(f"Seed {seed}, {found.verdict}. Specificity at a recall of {RECALL}%:")
        for point, score in scores.items():
            print(f"  {score:5.1f}  {' '.join(point)}{'  <- ships' if point == shipped else ''}")
        called = decide(logits[shipped], dict(found.assessment.rule))[0] == 1
        print(
            f"  Under its own threshold it finds {called[rest].mean():.1%}, with a specificity of "
            f"{1 - called[~rest].mean():.1%}. {found.choice.rule.promises[0].text}"
        )
    print(f"Behind the best by {np.mean(gaps):.1f} points (target: at most {MOST_POINTS}).")
    raise SystemExit(0 if np.mean(gaps) <= MOST_POINTS else "The target is missed.")


if __name__ == "__main__":
    main()
