"""A finished run: finding it in a study, and its images as an exported model takes them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, get_args

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, note, some, suggest
from featherbench.core.layout import Layout, Place
from featherbench.core.study import RunKey
from featherbench.core.system import map_batches, usable_cores
from featherbench.core.terminal import detail, progress
from featherbench.data.images import resize
from featherbench.data.refit import store_for
from featherbench.data.scan import levels_of
from featherbench.data.store import Store, load_split, open_store
from featherbench.export.errors import ExportError
from featherbench.inference.session import (
    Floats,
    Preprocessing,
    Session,
    batch_size,
    joined,
    normalize,
)
from featherbench.runs.predictions import Indices, Predictions
from featherbench.runs.records import (
    RUN_FILE,
    UNLABELLED_FILE,
    VALIDATED,
    VALIDATED_CHECKPOINT,
    HeldOut,
    Run,
    load_predictions,
    load_run,
)


@dataclass(frozen=True)
class Trained:
    """A finished run with its checkpoint, and the ``rows`` of its store in each split."""

    layout: Layout
    run: Run
    checkpoint: Path
    store: Store
    rows: dict[str, Indices]
    unlabelled: Path | None = None
    place: Place = "study"

    @classmethod
    def open(cls, layout: Layout, key: RunKey, place: Place = "study") -> Self:
        """Refuse a run whose splits have changed: it may have trained on today's test images."""
        folder = layout.run(key, place)
        run = load_run(folder)
        store = open_store(store_for(layout, key.dataset, run.shape))
        rows: dict[str, Indices] = {**load_split(layout.split(key.dataset), store, key.seed)}
        recorded = {s: load_predictions(folder, s, run.classes) for s in get_args(HeldOut)}
        alike = (run.classes, run.levels) == (store.info.classes, levels_of(store.info.source))
        if not alike or any(
            dict(zip(seen.ids, seen.labels, strict=True))
            != {store.ids[row]: store.labels[row] for row in rows[split]}
            for split, seen in recorded.items()
        ):
            raise FeatherbenchError(
                f'The dataset "{key.dataset}" or its split has changed since {key} was trained. '
                "Run `dvc repro` first."
            )
        further = next(folder.glob(UNLABELLED_FILE), None)
        return cls(layout, run, layout.checkpoint(key, place), store, rows, further, place)

    @property
    def validated(self) -> Self:
        """This run as it was before any refit."""
        if not self.run.refit_seconds:
            return self
        folder = self.layout.run(self.run.key, self.place) / VALIDATED
        return replace(self, run=load_run(folder), checkpoint=folder / VALIDATED_CHECKPOINT)

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(**self.run.shape.fields, **self.run.normalization.model_dump())

    def sample(self, split: str, most: int) -> Indices:
        """Draw rows of a split at random, and the same ones each time."""
        return np.random.default_rng(0).permutation(self.rows[split])[:most]

    def pixels(self, rows: Indices) -> Iterator[NDArray[np.uint8]]:
        """Yield stored images, resized as `predict` resizes the files that they came from."""
        shape = self.run.shape
        return (resize(Image.fromarray(self.store.images[row]), shape) for row in rows)

    def batches(self, rows: Indices, step: int | None = None) -> Iterator[Floats]:
        scaling, step = self.run.normalization, step or batch_size(self.run.shape)
        for start in range(0, len(rows), step):
            yield normalize(
                list(self.pixels(rows[start : start + step])), scaling.mean, scaling.std
            )

    def outputs(self, session: Session, rows: Indices) -> list[Floats]:
        """Run a session from ``open_for_scoring`` on every core: the logits, then any features."""

        def score(own: Sequence[int]) -> list[list[Floats]]:
            return [session.outputs(batch) for batch in self.batches(np.asarray(own))]

        parts, step = [], batch_size(self.run.shape)
        with progress("Scoring", len(rows)) as advance:
            for part in map_batches(score, rows.tolist(), step, usable_cores()):
                parts.append(part)
                advance(len(part[0]))
        return joined(parts)

    def logits(self, model: Callable[[Floats], Floats], rows: Indices) -> Floats:
        if isinstance(model, Session):
            return self.outputs(model, rows)[0]
        parts = []
        with progress("Scoring", len(rows)) as advance:
            for batch in self.batches(rows):
                parts.append(model(batch))
                advance(len(batch))
        return np.concatenate(parts)

    def predict(self, session: Session, split: HeldOut) -> Predictions:
        logits = self.logits(session, self.rows[split])
        if not np.isfinite(logits).all():
            raise ExportError("The exported file gives logits that are not finite.")
        return self.predictions(split, logits)

    def predictions(self, split: HeldOut, logits: Floats) -> Predictions:
        rows = self.rows[split]
        ids = [self.store.ids[row] for row in rows]
        return Predictions.from_logits(self.run.classes, ids, self.store.labels[rows], logits)


def agreement(a: Predictions, b: Predictions) -> float:
    """Return the percentage of images that get the same answer."""
    return 100 * float(np.mean(a.predicted == b.predicted))


def places_of(layout: Layout, config: Config) -> dict[RunKey, Place]:
    """List every run that can be exported, and where it is kept."""
    places: dict[RunKey, Place] = dict.fromkeys(config.study.runs, "study")
    for key in config.focus_runs:
        if key not in places or not (layout.run(key) / RUN_FILE).exists():
            places[key] = "focus"
    return places


def choose_run(
    layout: Layout, model: str, dataset: str | None, schedule: str | None, seed: int | None
) -> Trained:
    """Open the model's matching run with the best validation score, and say which it is."""
    config = Config.load(layout.root)
    places = places_of(layout, config)
    listed = _matching(list(places), model=model, dataset=dataset, schedule=schedule, seed=seed)
    folders = {key: layout.run(key, places[key]) for key in listed}
    runs = [load_run(folder) for folder in folders.values() if (folder / RUN_FILE).exists()]
    runs = [run for run in runs if run.shape.direct == config.shape_of(model)]
    if pending := [key for key in listed if key not in {run.key for run in runs}]:
        problem = f"{some(pending)} has not been trained at {config.shape_of(model)}"
        if not runs:
            raise FeatherbenchError(f"{problem}. Run `dvc repro` or `dvc pull` first.")
        note(f"note: {problem}, and is passed over.")

    best = max(runs, key=lambda run: getattr(run.val, config.score))
    why = (
        f"the best of {len(runs)} runs by validation {config.score} "
        f"({getattr(best.val, config.score):.2f}). --dataset, --schedule and --seed pick another"
        if len(runs) > 1
        else "the only run that matches"
    )
    detail(
        f"Exporting {model} (dataset {best.dataset}, schedule {best.schedule}, "
        f"seed {best.seed}): {why}."
    )
    return Trained.open(layout, best.key, places[best.key])


def _matching(keys: list[RunKey], **wanted: str | int | None) -> list[RunKey]:
    scope = "This study"
    for field, value in wanted.items():
        if value is None:
            continue
        known = list(dict.fromkeys(str(getattr(key, field)) for key in keys))
        if str(value) not in known:
            hint = suggest(value, known) if isinstance(value, str) else ""
            raise FeatherbenchError(
                f'{scope} has no run with the {field} "{value}".{hint} '
                f"It has {some(known, most=12)}; to train another, list it in params.yaml and "
                "run `dvc repro`."
            )
        keys = [key for key in keys if str(getattr(key, field)) == str(value)]
        scope = keys[0].model
    return keys
