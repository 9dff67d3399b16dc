"""How often a requirement that was shown at 90% confidence holds on unseen images.

    python benchmarks/requirements_hold.py PHOTOS [--resplits 1000]

The models are logistic probes on a pretrained ResNet18's features at 64 px. Each resplit draws a
class to require something of, and only resplits in which the requirement was shown are counted.

The target is the row "recall, as many unseen": 88% or more at each level. There a probe is trained
on a quarter of the photos, and the rest is cut at random into equal validation and unseen halves.
The other rows show what changes that figure. A requirement that the model can hardly meet is seldom
shown, and then mostly by luck: the promise is that this happens in under 10% of all resplits.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, train_test_split

from featherbench.core.requirements import RequireConfig
from featherbench.core.shape import InputShape
from featherbench.data.images import resize
from featherbench.data.scan import Scan
from featherbench.data.sources import open_source
from featherbench.inference.session import normalize
from featherbench.runs.evaluation import check_rule
from featherbench.runs.predictions import Predictions
from featherbench.runs.rule import DecisionRule
from featherbench.runs.thresholds import fit_rule

Array = np.ndarray
Rng = np.random.Generator

LEVELS = (80, 90, 95)
TARGET = "recall, as many unseen"
UNSEEN_PER_CLASS = (10, 25, 50)
RIVALS = 9


def embed(photos: Path) -> tuple[Array, Array]:
    shape, scan = InputShape(64, 64), Scan()
    with open_source(photos) as listing:
        pixels = [resize(Image.fromarray(each), shape) for each in scan.read(listing, shape)]
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    inputs = normalize(pixels, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    with torch.inference_mode():
        features = torch.cat([model(batch) for batch in torch.from_numpy(inputs).split(64)])
    return features.numpy(), np.unique([e.label for e in scan.examples], return_inverse=True)[1]


def probe(features: Array, labels: Array, train: Array) -> Array:
    fitted = LogisticRegression(C=0.1, max_iter=300).fit(features[train], labels[train])
    return fitted.decision_function(features)


class Tally:
    def __init__(self, labels: Array) -> None:
        self.labels, self.classes = labels, list(map(str, range(labels.max() + 1)))
        self.held = defaultdict(list)

    def answers(self, logits: Array, rows: Array) -> Predictions:
        return Predictions.from_logits(self.classes, rows.tolist(), self.labels[rows], logits[rows])

    def count(self, name: str, rule: DecisionRule, logits: Array, unseen: Array) -> None:
        for promise, outcome in zip(
            rule.promises, check_rule(rule, self.answers(logits, unseen)).outcomes, strict=True
        ):
            if promise.shown and outcome.met is not None:
                self.held[name, promise.percent].append(outcome.met)


def one_model(tally: Tally, logits: Array, rest: Array, label: int, level: int, rng: Rng) -> None:
    val, unseen = np.array_split(rng.permutation(rest), 2)
    answers = tally.answers(logits, val)
    rule = fit_rule(answers, RequireConfig(recall={label: level}))
    tally.count(TARGET, rule, logits, unseen)
    own = unseen[tally.labels[unseen] == label]
    for size in UNSEEN_PER_CLASS:
        tally.count(f"recall, {size} unseen of the class", rule, logits, own[:size])
    for name, require in (
        ("precision", RequireConfig(precision={label: level})),
        ("accuracy when sure", RequireConfig(accuracy_when_sure=level)),
    ):
        tally.count(f"{name}, as many unseen", fit_rule(answers, require), logits, unseen)
    # With the photos as the whole population, there is no noise from counting.
    drawn = tally.answers(logits, rng.choice(rest, len(val)))
    rule = fit_rule(drawn, RequireConfig(recall={label: level}))
    tally.count("recall, in the population", rule, logits, rest)


def best_of_several(
    tally: Tally, rivals: list[Array], rest: Array, label: int, level: int, rng: Rng
) -> None:
    val, unseen = np.array_split(rng.permutation(rest), 2)
    answers = [tally.answers(logits, val) for logits in rivals]
    rules = [
        fit_rule(each, RequireConfig(recall={label: level}), rivals=len(rivals)) for each in answers
    ]
    best = np.argmax([r.apply(a)[0].scores.top1 for r, a in zip(rules, answers, strict=True)])
    tally.count(f"recall, the best of {len(rivals)} models", rules[best], rivals[best], unseen)


def with_folds(tally: Tally, features: Array, seed: int) -> None:
    """Thresholds from five folds' answers, applied to the one fold's model that ships."""
    labels = tally.labels
    seen, unseen = train_test_split(
        np.arange(len(labels)), test_size=0.5, stratify=labels, random_state=seed
    )
    out_of_fold, models = np.zeros((len(labels), len(tally.classes))), []
    for train, val in StratifiedKFold(5).split(seen, labels[seen]):
        logits, rows = probe(features, labels, seen[train]), seen[val]
        out_of_fold[rows] = logits[rows]
        models.append((np.mean(logits[rows].argmax(axis=1) == labels[rows]), logits))
    shipped, answers = max(models, key=lambda m: m[0])[1], tally.answers(out_of_fold, seen)
    for label in tally.classes:
        for level in LEVELS:
            rule = fit_rule(answers, RequireConfig(recall={label: level}))
            tally.count("recall, five folds", rule, shipped, unseen)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--resplits", type=int, default=1000)
    given = parser.parse_args()
    features, labels = embed(given.photos)
    rng, tally = np.random.default_rng(0), Tally(labels)
    train, rest = train_test_split(
        np.arange(len(labels)), train_size=0.25, stratify=labels, random_state=0
    )
    logits = probe(features, labels, train)
    # Each rival sees another half of the features, so they are about equal and err differently.
    halves = [rng.permutation(features.shape[1])[::2] for _ in range(RIVALS)]
    rivals = [probe(features[:, half], labels, train) for half in halves]
    for resplit in range(given.resplits):
        for level in LEVELS:
            label = int(rng.integers(len(tally.classes)))
            one_model(tally, logits, rest, label, level, rng)
            if resplit % 2 == 0:
                best_of_several(tally, rivals, rest, label, level, rng)
        if resplit % 20 == 0:
            with_folds(tally, features, resplit)

    top1 = tally.answers(logits, rest).scores.top1
    print(f"{len(labels):,} photos of {len(tally.classes)} classes; the probe scores {top1:.1f}%.")
    print(f"{'held, % (of those shown)':36}" + "".join(f"{f'at {level}%':>16}" for level in LEVELS))
    for name in sorted({name for name, _ in tally.held}):
        cells = [tally.held[name, level] for level in LEVELS]
        texts = [f"{100 * np.mean(c):.1f} ({len(c)})" if c else "never shown" for c in cells]
        print(f"{name:36}" + "".join(f"{text:>16}" for text in texts))
    judged = [tally.held[TARGET, level] for level in LEVELS if tally.held[TARGET, level]]
    raise SystemExit(0 if judged and min(map(np.mean, judged)) >= 0.88 else "The target is missed.")


if __name__ == "__main__":
    main()
