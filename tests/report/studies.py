"""Made-up studies for the report's tests, and readers of what the report writes."""

import csv

import numpy as np

from featherbench.analysis.stage import analyze
from featherbench.data.store import save_split, write_store
from featherbench.pipeline.editing import editing_params
from featherbench.report.advice import advise
from featherbench.report.decision import load_decisions
from featherbench.report.results import StudyResults
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import predictions_file
from tests.synthetic import write_study

MARKUP = "</script><b id=injected>&lt;"
FORMULA = "=1+1"
TEX = r"50% \input{x} $a_b$"


def analysed(root, *, analysis=None, params=None, **shape):
    settings = {"analysis": {"replicates": 1000, **(analysis or {})}, **(params or {})}
    layout = write_study(root, params=settings, **shape)
    if "budgets" in settings:
        set_budgets(layout, settings["budgets"])
    return layout, StudyResults(analyze(layout))


def set_budgets(layout, budgets):
    """These, in place of the preset's."""
    with editing_params(layout.root) as params:
        params["budgets"] = budgets


def scripted(root, counts, test_counts=None, *, classes=None, params=None):
    """A study whose one model confuses its classes as ``counts[label][answer]`` says.

    That is so on validation, and on the test set unless ``test_counts`` differs.
    """
    classes = classes or [f"class {index}" for index in range(len(counts))]
    settings = {"analysis": {"replicates": 1000}, **(params or {})}
    layout = write_study(root, ["squeezenet"], 1, ["photos"], 30, classes, params=settings)
    set_budgets(layout, settings.get("budgets", {}))
    rng, cells = np.random.default_rng(0), np.arange(len(classes) ** 2)
    tables = {"train": counts, "val": counts, "test": test_counts or counts}
    pairs = {s: np.divmod(np.repeat(cells, np.ravel(t)), len(classes)) for s, t in tables.items()}
    labels = np.concatenate([own for own, _ in pairs.values()])
    ends = np.cumsum([len(own) for own, _ in pairs.values()])
    rows = dict(zip(tables, np.split(np.arange(len(labels)), ends[:-1]), strict=True))
    ids = [f"images/{row}.png" for row in range(len(labels))]
    pixels = rng.integers(0, 255, (len(labels), 8, 8, 3), dtype=np.uint8)
    store = write_store(layout.dataset("photos"), pixels, labels, classes, ids=ids)
    save_split(layout.split("photos"), store, rows)
    for split in ("val", "test"):
        own, answers = pairs[split]
        logits = rng.random((len(own), len(classes)))
        logits[np.arange(len(own)), answers] += np.where(own == answers, 2.5, 1.5)
        found = Predictions.from_logits(classes, [ids[row] for row in rows[split]], own, logits)
        for folder in (layout.root / "data" / "study" / "runs").iterdir():
            found.save(predictions_file(folder, split))
    return layout, StudyResults(analyze(layout))


def decided(layout, study, search=None):
    """The leading decision, and its words."""
    decision = load_decisions(layout, study.results, search)[0]
    return decision, advise(study, decision)


def changed(study, **fields):
    return StudyResults(study.results.model_copy(update=fields))


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
