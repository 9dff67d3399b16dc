"""A trial: one of the study's own runs, trained an epoch at a time before the study lists it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, refusing
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.study import RunKey
from featherbench.core.terminal import spending
from featherbench.models.inputs import describe_model, describe_pretrained
from featherbench.models.linear_probe import bias_shifts, out_of_fold
from featherbench.models.records import Teaching
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import Epoch, Run, load_run
from featherbench.search.race import TrialCurve
from featherbench.search.state import Clock, place_of, remembered
from featherbench.training.job import Job, files_of, make_job
from featherbench.training.loop import Training, is_finished, make_trainer, open_data
from featherbench.training.resume import claim_slot, saved_history

_PROBE_IMAGES = 600
# The logit of a class that a fold's probe never saw.
_NEVER = -1e4


class _Probed(Record):
    score: float | None


@dataclass(eq=False)
class Trial:
    """The run ``key`` under ``config``. Its state is where the study's stage will look for it.

    With ``most_images``, it trains on a sample, and so is a run of its own. Without ``teaching``,
    it trains untaught whatever its recipe says. ``training`` is kept in memory between epochs.
    """

    layout: Layout
    config: Config
    key: RunKey
    most_images: int | None = None
    teaching: Teaching | None = None
    training: Training | None = None

    @cached_property
    def job(self) -> Job:
        config, name = self.config, self.key.model
        network, shape, recipe = (
            config.network_of(name),
            config.shape_of(name),
            config.recipe_of(name),
        )
        if self.key.schedule == "pretrained":
            _, source = config.weights_of(name) or (None, None)
            own_normalization = recipe.normalization == "checkpoint"
            model = describe_pretrained(network, shape, self.layout, source, own_normalization)
        else:
            model = describe_model(network, shape, self.layout)
        own = {
            "image_size": shape.size,
            "recipe": recipe.model_dump(),
            "teaching": self.teaching if recipe.distil else None,
        }
        job = make_job(self.layout, config, self.key, model.model_copy(update=own))
        return job.model_copy(update={"most_images": self.most_images})

    @spending("training")
    def probe(self, clock: Clock) -> float | None:
        """Cross-validate a linear head on its frozen features, if it has such a head."""
        with _failing("Its probe failed"):
            file = place_of(self.layout, "probes", self.job.fingerprint)
            return remembered(_Probed, file, lambda: _Probed(score=self._probe(clock))).score

    @spending("training")
    def curve(self) -> TrialCurve:
        """Return the epochs that it has, from a search or from the study."""
        history, job = self._history(), self.job
        ends = [0, *(epoch.seconds for epoch in history)]
        return TrialCurve(
            len(history) if is_finished(history, job) else job.duration.epochs,
            [getattr(epoch.val, job.score) for epoch in history],
            [end - start for start, end in pairwise(ends)],
        )

    @spending("training")
    def train_epoch(self, clock: Clock, say: Callable[[str], None]) -> TrialCurve:
        # An epoch that is cut short leaves the weights between two states, so they are dropped.
        kept, self.training = self.training, None
        with self._taken_up("Its training failed", clock, kept) as (training, slot):
            if not training.is_finished:
                say(training.train_epoch(slot))
        self.training = None if training.is_finished else training
        return self.curve()

    @spending("training")
    def refit(self, clock: Clock, say: Callable[[str], None]) -> None:
        """Train a finished run on the validation images too, if its recipe says so."""
        if self._finished_run():
            return
        with self._taken_up("Its refit failed", clock) as (training, slot):
            if training.is_finished and training.needs_refit:
                say(training.refit(slot))

    @spending("training")
    def step_seconds(self) -> float:
        with _failing("Its training failed"), TemporaryDirectory() as empty:
            files = files_of(self.job, self.layout, self.config)
            return Training(self.job, files, Path(empty)).trainer.step_seconds()

    @contextmanager
    def _taken_up(
        self, problem: str, clock: Clock, kept: Training | None = None
    ) -> Iterator[tuple[Training, Path]]:
        """Yield the run as it was left, against the clock, and the folder of its state."""
        with _failing(problem), claim_slot(self.layout.scratch, self.job, True) as slot:
            training = kept or Training(
                self.job, files_of(self.job, self.layout, self.config), slot
            )
            training.trainer.check = clock.check
            yield training, slot

    def _finished_run(self) -> Run | None:
        with suppress(FeatherbenchError):
            if (run := load_run(self.layout.run(self.key))).fingerprint == self.job.fingerprint:
                return run
        return None

    def _history(self) -> list[Epoch]:
        if self.training:
            return self.training.state.history
        run = self._finished_run()
        return run.history if run else saved_history(self.layout.scratch, self.job)

    def _probe(self, clock: Clock) -> float | None:
        recipe = self.job.recipe.changed({"fine_tune": True, "frozen": 1.0})
        most = min(self.most_images or _PROBE_IMAGES, _PROBE_IMAGES)
        job = self.job.model_copy(update={"recipe": recipe, "most_images": most})
        files = files_of(job, self.layout, self.config)
        store, split = open_data(job, files)
        trainer, rows = make_trainer(job, files, store, split["train"]), split["train"]
        trainer.check = clock.check
        found = trainer.head_examples(rows, groups=[store.groups[row] for row in rows])
        if not (examples := next(iter(found.values()), None)):
            return None
        logits = out_of_fold(examples, smoothing=recipe.label_smoothing)
        if recipe.balances:
            logits += bias_shifts(logits, examples.labels)
        logits = logits.clip(_NEVER)
        scores = Predictions.from_logits(store.info.classes, [], store.labels[rows], logits).scores
        return float(getattr(scores, job.score))


@contextmanager
def _failing(problem: str) -> Iterator[None]:
    """Turn any failure in the block into an error that the search can go on from.

    A thousand architectures fail in many ways, and none of them may end the search.
    """
    with refusing(problem, "The work goes on without it."):
        yield
