"""The paper's three models from scratch on CIFAR-10: keep a study's records, and draw them.

    python benchmarks/paper.py [STUDY]

docs/paper.md says how to make the study. Each `run.json` goes to benchmarks/results/paper/, with
the paired comparison of the MobileNets. With no study, only the figure is drawn again.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

from matplotlib.figure import Figure

from featherbench.core.layout import Layout
from featherbench.core.study import RunKey
from featherbench.report.figures.style import model_colours
from featherbench.runs.records import RUN_FILE, load_run, predictions_file

RESULTS = Path(__file__).parent / "results/paper"
COMPARISON = RESULTS / "comparison.json"
FIGURE = Path(__file__).parents[1] / "docs/paper.png"
TITLES = {
    "mobilenetv3_small": "MobileNetV3-Small",
    "mobilenetv4": "MobileNetV4-Conv-S",
    "efficientnet_b0": "EfficientNet-B0",
}
KEYS = [RunKey(model, "cifar10", "scratch", 42) for model in TITLES]
PUBLISHED = {"diff": 2.55, "ci_low": 1.90, "ci_high": 3.21}


def keep(study: Path) -> None:
    runs = [Layout(study).run(key) for key in KEYS]
    command = [sys.executable, "-m", "featherbench", "compare", "--json"]
    files = [predictions_file(run, "test") for run in runs[:2]]
    compared = subprocess.check_output([*command, *files])
    for run in runs:
        (RESULTS / run.name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(run / RUN_FILE, RESULTS / run.name / RUN_FILE)
    COMPARISON.write_bytes(compared)


def draw() -> None:
    figure = Figure(figsize=(11, 3.4), dpi=110, layout="constrained")
    score, loss, gap = figure.subplots(1, 3)
    colours = model_colours(TITLES)
    for run in (load_run(RESULTS / str(key)) for key in KEYS):
        epochs, colour = [each.epoch for each in run.history], colours[run.model]
        top1 = [each.val.top1 for each in run.history]
        score.plot(epochs, top1, color=colour, label=TITLES[run.model])
        loss.plot(epochs, [each.train_loss for each in run.history], color=colour)
    for axes, title in ((score, "Validation top-1 (%), ours"), (loss, "Training loss, ours")):
        axes.set(title=title, xlabel="Epoch", xticks=[1, 5, 10, 15, 20])
    score.legend(frameon=False, loc="lower right")

    rows = {"ours": json.loads(COMPARISON.read_bytes()), "the paper": PUBLISHED}
    for place, row in enumerate(rows.values()):
        gap.plot([row["ci_low"], row["ci_high"]], [place, place], color="#333333")
        gap.plot(row["diff"], place, "o", color="#333333")
        gap.text(row["diff"], place + 0.12, f"{row['diff']:+.2f}", ha="center")
    gap.axvline(0, color="#999999", linewidth=0.8)
    gap.set(title="V3-Small minus V4, on the test set", xlabel="Points, with the 95% interval")
    gap.set(yticks=[0, 1], yticklabels=list(rows), ylim=(-0.6, 1.6))
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(FIGURE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path, nargs="?")
    if study := parser.parse_args().study:
        keep(study)
    draw()
