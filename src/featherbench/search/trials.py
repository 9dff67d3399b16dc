"""A search's trials: the images that they see, their probes and their training."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, refusing
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.shape import InputShape
from featherbench.core.study import RunKey
from featherbench.data.resolution import fit_images
from featherbench.data.split import Ledger, draw_splits
from featherbench.data.store import Store, load_split, open_store, rows_by_split
from featherbench.models import sources
from featherbench.models.features import head_inputs
from featherbench.models.inputs import describe_model, describe_pretrained
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import Epoch
from featherbench.search.race import Curve
from featherbench.search.state import Clock, place_of, remembered
from featherbench.training.job import Job
from featherbench.training.loop import epoch_line, is_finished, next_epoch, starting_model
from featherbench.training.probe import fit_head
from featherbench.training.resume import STATE_FILE, State, load_state, save_state
from featherbench.training.trainer import Trainer

Rows = NDArray[np.int64]

MOST_VALIDATION = 1000


@dataclass(frozen=True)
class Sample:
    """``train`` and ``val`` are rows of ``store``. ``share`` is that of the training images."""

    store: Store
    train: Rows
    val: Rows
    share: float
    sha256: str
    _resized: dict[InputShape, Store] = field(default_factory=dict)

    @classmethod
    def draw(cls, layout: Layout, dataset: str, most: int) -> Self:
        whole = open_store(layout.dataset(dataset))
        split = load_split(layout.split(dataset), whole)
        if (config := Config.load(layout.root).split).folds:
            # The test set is the same, and so turning folds on does not start a search again.
            ledger = Ledger.open(layout, whole)
            split = rows_by_split(draw_splits(whole.examples, whole.info.copies, config, ledger))
        train = thinned(split["train"], whole.labels, most)
        rows = np.concatenate([train, thinned(split["val"], whole.labels, MOST_VALIDATION)])
        store = Store(
            whole.info,
            np.asarray(whole.images[rows]),
            [whole.ids[row] for row in rows],
            whole.labels[rows],
            [whole.groups[row] for row in rows],
            [whole.examples[row] for row in rows],
        )
        digest = hashlib.sha256(store.images.data)
        digest.update(repr((store.labels.tolist(), len(train), len(whole.info.classes))).encode())
        own_train, own_val = np.split(np.arange(len(rows)), [len(train)])
        return cls(store, own_train, own_val, len(train) / len(split["train"]), digest.hexdigest())

    def at(self, shape: InputShape) -> Store:
        if shape not in self._resized:
            self._resized[shape] = replace(self.store, images=fit_images(self.store.images, shape))
        return self._resized[shape]


def thinned(rows: Rows, labels: Rows, most: int) -> Rows:
    """About ``most`` of the rows, in order, with the classes' proportions and none lost."""
    own = labels[rows]
    places = np.empty(len(rows))
    for label in np.unique(own):
        count = np.count_nonzero(own == label)
        places[own == label] = np.random.default_rng(int(label)).permutation(count) / count
    return rows[places < most / len(rows)]


PROBE_IMAGES = 600
_FOLDS = 5


class _Probed(Record):
    score: float | None


class _Curve(Record):
    history: list[Epoch]


@dataclass(eq=False)
class Trial:
    """``name`` is a variant in ``params``. Only a run that has just trained holds a ``trainer``."""

    layout: Layout
    params: Config
    dataset: str
    sample: Sample
    name: str
    trainer: Trainer | None = None

    @cached_property
    def job(self) -> Job:
        """The study's job for this variant, but on the sample."""
        params, name, schedule = self.params, self.name, self.params.search.schedule
        network, shape, recipe = (
            params.network_of(name),
            params.shape_of(name),
            params.recipe_of(name),
        )
        if schedule == "pretrained":
            _, source = params.weights_of(name) or (None, None)
            own = recipe.normalization == "checkpoint"
            model = describe_pretrained(network, shape, self.layout, source, own)
        else:
            model = describe_model(network, shape, self.layout)
        return Job(
            key=RunKey(name, self.dataset, schedule, params.study.seeds[0]),
            model=model,
            shape=shape,
            score=params.score,
            recipe=recipe,
            duration=getattr(params.schedules, schedule),
            compute=params.compute,
            data_sha256=self.sample.sha256,
        )

    def probe(self, clock: Clock) -> float | None:
        """The cross-validated score of a linear head on its frozen features, if it has a head."""
        file = place_of(self.layout, "probes", self.job.fingerprint)
        with _failing("Its probe failed"):
            return remembered(_Probed, file, lambda: _Probed(score=self._probe(clock))).score

    def lane(self) -> Curve:
        """What any earlier search of this study has trained of it."""
        with suppress(FeatherbenchError):
            return self._lane(_Curve.load(self._folder / "curve").history)
        return self._lane([])

    def train_epoch(self, clock: Clock, say: Callable[[str], None]) -> Curve:
        job, folder = self.job, self._folder
        with _failing("Its training failed"):
            history = _Curve.load(folder / "curve").history if self.trainer else []
            trainer, self.trainer = self.trainer, None
            if not trainer:
                trainer = self._trainer(job, clock)
                if state := load_state(folder, trainer.setting):
                    trainer.load_state_dict(state.trainer)
                    history = state.history
            store = self.sample.at(job.shape)
            history.append(next_epoch(trainer, store, self.sample.val, history))
        if not is_finished(history, job):
            save_state(folder, State(trainer.setting, trainer.state_dict(), {}, history))
            self.trainer = trainer
        _Curve(history=history).save(folder / "curve")
        if not self.trainer:
            (folder / STATE_FILE).unlink(missing_ok=True)
        say(epoch_line(job, history[-1]))
        return self._lane(history)

    @property
    def _folder(self) -> Path:
        return place_of(self.layout, "runs", self.job.fingerprint)

    def _lane(self, history: list[Epoch]) -> Curve:
        ends = [0, *(epoch.seconds for epoch in history)]
        return Curve(
            len(history) if is_finished(history, self.job) else self.job.duration.epochs,
            [getattr(epoch.val, self.job.score) for epoch in history],
            [end - start for start, end in pairwise(ends)],
        )

    def _trainer(self, job: Job, clock: Clock) -> Trainer:
        store = self.sample.at(job.shape)
        start = job.model.weights
        weights = sources.fetch(start.source, self.layout) if start else None
        model = starting_model(job, len(store.info.classes), weights)
        model.register_forward_pre_hook(clock.check)
        return Trainer(job, model, store.images, store.labels, self.sample.train)

    def _probe(self, clock: Clock) -> float | None:
        job, store = self.job, self.sample.store
        frozen = job.recipe.changed({"fine_tune": True, "frozen": 1.0})
        trainer = self._trainer(job.model_copy(update={"recipe": frozen}), clock)
        rows = thinned(self.sample.train, store.labels, PROBE_IMAGES)
        found = head_inputs(trainer.heads, lambda: trainer.logits(rows)).values()
        if (features := next((each for each in found if len(each) == len(rows)), None)) is None:
            return None
        labels, classes = torch.from_numpy(store.labels[rows]), store.info.classes
        folds = labels.argsort(stable=True).argsort() % _FOLDS
        logits, shares = torch.zeros(len(rows), len(classes)), trainer.class_weights.cpu()[labels]
        for held in (folds == fold for fold in folds.unique()):
            clock.check()
            head = nn.Linear(features.shape[1], len(classes))
            fit_head(head, features[~held], labels[~held], shares[~held], frozen.label_smoothing)
            logits[held] = head(features[held]).detach()
        scores = Predictions.from_logits(classes, [], np.asarray(labels), logits.numpy()).scores
        return float(getattr(scores, job.score))


@contextmanager
def _failing(problem: str) -> Iterator[None]:
    """A thousand architectures fail in many ways, and none of them may end the search."""
    with refusing(problem, "The search goes on without it."):
        yield
