"""What the page says to ship on each dataset, and the mistakes that it shows."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featherbench.analysis.results import CandidateRow, DatasetRow, Results, Selection, TeacherRow
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.requirements import RequireConfig
from featherbench.core.resources import EAGER
from featherbench.core.study import RunKey
from featherbench.data.images import resize
from featherbench.data.store import open_store
from featherbench.inference.records import load_heat_maps, runtime_run_folder
from featherbench.runs.evaluation import RuleCheck, Share, check_rule
from featherbench.runs.predictions import Indices, Predictions, confusion
from featherbench.runs.records import HeldOut, Run, load_predictions, load_run
from featherbench.runs.rule import DecisionRule
from featherbench.runs.search import Search
from featherbench.runs.thresholds import Sampling

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Rate:
    """``hits`` of ``total`` images, at least one, as a percentage with its 95% interval."""

    hits: int
    total: int
    percent: float
    interval: tuple[float, float]

    @classmethod
    def of(cls, hits: Flags, units: Indices) -> Self:
        share = Share.of(hits, units)
        return cls(share.hits, share.n, share.value or 0, (share.ci_low or 0, share.ci_high or 0))


@dataclass(frozen=True)
class ScoredRun:
    """``test`` holds the answers under ``rule``, and ``units`` numbers each image's group."""

    rule: DecisionRule
    test: Predictions
    unsure: Flags
    units: Indices
    check: RuleCheck

    @classmethod
    def of(cls, rule: DecisionRule, raw: Predictions, units: Indices) -> Self:
        return cls(rule, *rule.apply(raw), units, check_rule(rule, raw, units))

    @cached_property
    def right(self) -> Rate:
        return Rate.of(self.test.correct, self.units)

    @cached_property
    def recalls(self) -> dict[str, Rate]:
        """Of the classes that have test images, with the weakest first."""
        return self._by_class(self.test.labels)

    @cached_property
    def precisions(self) -> dict[str, Rate]:
        """Of the classes that were ever answered."""
        return self._by_class(self.test.predicted)

    def _by_class(self, indices: Indices) -> dict[str, Rate]:
        correct = self.test.correct
        rates = [
            (name, Rate.of(correct[rows], self.units[rows]))
            for index, name in enumerate(self.test.classes)
            if (rows := indices == index).any()
        ]
        return dict(sorted(rates, key=lambda each: (each[1].percent, -each[1].total)))

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        return confusion(self.test.labels, self.test.predicted, len(self.test.classes))

    @property
    def errors(self) -> NDArray[np.int64]:
        return self.counts - np.diag(self.counts.diagonal())

    def mix_ups(self, most: int) -> list[tuple[str, str, int]]:
        """The commonest mistakes, each as the label, the answer and how often."""
        errors, names = self.errors, self.test.classes
        cells = np.argsort(-errors, axis=None, kind="stable")[:most]
        pairs = zip(*np.unravel_index(cells, errors.shape), strict=True)
        return [(names[a], names[b], int(errors[a, b])) for a, b in pairs if errors[a, b]]

    def confident_mistakes(self, most: int) -> Indices:
        wrong = np.flatnonzero(~self.test.correct)
        return wrong[np.argsort(-self.test.confidence[wrong], kind="stable")[:most]]


# The budget that a search writes to params.yaml.
BUDGET = "search"


@dataclass(frozen=True)
class Decision:
    """``pick`` is the choice of ``selection``, or its nearest miss where nothing fits.

    ``selections`` holds every budget's, and the one without limits, in order of precedence.
    """

    dataset: DatasetRow
    selection: Selection
    selections: list[Selection]
    pick: CandidateRow
    run: Run
    outcome: ScoredRun


def load_decisions(layout: Layout, results: Results, search: Search | None) -> list[Decision]:
    """A search's dataset comes first. One on which no model could be exported has no decision."""
    if not results.decisions:
        raise FeatherbenchError("The analysis is from an earlier release. Run `dvc repro`.")
    searched = search.dataset if search else None
    found = []
    for dataset in sorted(results.datasets, key=lambda row: row.name != searched):
        selections = _by_precedence(results, dataset.name, search)
        if lead := next((each for each in selections if each.choice or each.nearest), None):
            pick = lead.choice or lead.nearest[0]
            assert pick.schedule is not None
            assert pick.seed is not None
            run = load_run(layout.run(RunKey(pick.model, dataset.name, pick.schedule, pick.seed)))
            found.append(
                Decision(dataset, lead, selections, pick, run, _outcome(layout, results, run, pick))
            )
    return found


def _by_precedence(results: Results, dataset: str, search: Search | None) -> list[Selection]:
    """The search's budget, under its schedule as ``auto`` chooses; the others; then no limits."""
    own = {each.budget: each for each in results.decisions if each.dataset == dataset}
    if search:
        wanted = (BUDGET, dataset, search.schedule, "val")
        for each in results.budgets:
            if (each.budget, each.dataset, each.schedule, each.chosen_on) == wanted:
                own[BUDGET] = each
    return sorted(own.values(), key=lambda each: each.budget != BUDGET)


def _outcome(layout: Layout, results: Results, run: Run, pick: CandidateRow) -> ScoredRun:
    def answers(seed: int, split: HeldOut) -> Predictions:
        key = run.key._replace(seed=seed)
        exported = runtime_run_folder(layout, pick.runtime, key)
        folder = layout.run(key) if pick.runtime == EAGER else exported
        return load_predictions(folder, split, run.classes)

    sampling, test = Sampling.read(layout, run.dataset), answers(run.seed, "test")
    # With nothing required, a bundle still calibrates its confidence.
    rule = pick.rule or sampling.rule(
        {seed: answers(seed, "val") for seed in results.seeds}, run.seed, RequireConfig()
    )
    return ScoredRun.of(rule, test, sampling.units_of(test.ids))


_MISTAKES, _SUSPECTS, _SIDE_PX = 12, 24, 160
_DIMMED, _GLOW = 0.45, (255, 170, 0)


@dataclass(frozen=True)
class Picture:
    """``photo`` and ``heat`` are PNGs. ``answer`` is what a model says in place of ``label``."""

    id: str
    label: str
    answer: str
    photo: bytes
    confidence: float | None = None
    heat: bytes | None = None
    unsure: bool = False


def mistake_pictures(layout: Layout, decision: Decision) -> list[Picture]:
    """The most confident mistakes, each as the model was shown it."""
    run, outcome, test = decision.run, decision.outcome, decision.outcome.test
    store = open_store(layout.dataset(run.dataset))
    rows = {example: row for row, example in enumerate(store.ids)}
    maps = load_heat_maps(layout, decision.pick.runtime, run.key)
    pictures = []
    for at in outcome.confident_mistakes(_MISTAKES):
        example, answer = test.ids[at], test.classes[test.predicted[at]]
        photo = _thumbnail(resize(Image.fromarray(store.images[rows[example]]), run.shape))
        found = maps.get(example)
        heat = _png(_lit(photo, found.values)) if found and found.prediction == answer else None
        pictures.append(
            Picture(
                example,
                test.classes[test.labels[at]],
                answer,
                _png(photo),
                float(test.confidence[at]),
                heat,
                bool(outcome.unsure[at]),
            )
        )
    return pictures


def suspect_pictures(layout: Layout, teacher: TeacherRow) -> list[Picture]:
    store = open_store(layout.dataset(teacher.dataset))
    rows = {example: row for row, example in enumerate(store.ids)}
    return [
        Picture(each.id, each.label, each.suggested, _png(_thumbnail(store.images[rows[each.id]])))
        for each in teacher.suspects[:_SUSPECTS]
    ]


def _thumbnail(pixels: NDArray[np.uint8]) -> Image.Image:
    image = Image.fromarray(pixels)
    image.thumbnail((_SIDE_PX, _SIDE_PX))
    return image


def _lit(photo: Image.Image, values: NDArray[np.uint8]) -> Image.Image:
    """The photo in grey, glowing where the map is high, so that its own colours cannot mislead."""
    smooth = Image.fromarray(values).resize(photo.size, Image.Resampling.BICUBIC)
    heat = (np.asarray(smooth)[..., None] / 255) ** 2
    grey = np.asarray(photo.convert("L"))[..., None] / 255
    lit = (1 - heat) * 255 * _DIMMED * grey + heat * np.array(_GLOW) * (0.55 + 0.45 * grey)
    return Image.fromarray(lit.round().astype(np.uint8))


def _png(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "png")
    return content.getvalue()
