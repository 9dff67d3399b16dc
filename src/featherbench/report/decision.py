"""What the page says to ship on each dataset, and the mistakes that it shows."""

import io
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featherbench.analysis.results import CandidateRow, DatasetRow, Results, Selection, TeacherRow
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.resources import EAGER
from featherbench.core.study import RunKey
from featherbench.data.images import resize
from featherbench.data.refit import store_for
from featherbench.data.store import open_store
from featherbench.inference.records import load_heat_maps, runtime_run_folder
from featherbench.runs.evaluation import Assessment, Evaluation
from featherbench.runs.records import Run, load_predictions, load_run, validated_in
from featherbench.runs.search import Search

_MISTAKES, _SUSPECTS, _SIDE_PX = 12, 24, 160
_DIMMED, _GLOW = 0.45, (255, 170, 0)


@dataclass(frozen=True)
class Decision:
    """A dataset's leading selection, with its ``pick``, that one's ``run`` and its ``assessment``.

    ``selections`` holds every budget's in turn, and last the one without limits.
    """

    dataset: DatasetRow
    selection: Selection
    selections: list[Selection]
    pick: CandidateRow
    run: Run
    assessment: Assessment

    @property
    def evaluation(self) -> Evaluation:
        return self.assessment.evaluation

    @property
    def ships_refit(self) -> bool:
        return bool(self.run.refit_seconds) and self.assessment.rule.require.allows_refit


@dataclass(frozen=True)
class Picture:
    """A photo that the report shows.

    ``photo`` and ``heat`` are PNGs. ``answer`` is what a model says in place of ``label``.
    """

    id: str
    label: str
    answer: str
    photo: bytes
    confidence: float | None = None
    heat: bytes | None = None
    unsure: bool = False


def load_decisions(layout: Layout, results: Results, search: Search | None) -> list[Decision]:
    """Load each dataset's decision.

    A search's dataset comes first. One on which no model could be exported has no decision.
    """
    if not results.decisions or any(e.pick and not e.assessment for e in results.decisions):
        raise FeatherbenchError("The analysis is out of date. Run `dvc repro`.")
    searched = search.dataset if search else None
    found = []
    for dataset in sorted(results.datasets, key=lambda row: row.name != searched):
        lead, selections = results.leading(dataset.name), results.decisions_on(dataset.name)
        if (pick := lead.pick) and lead.assessment:
            assert pick.schedule is not None
            assert pick.seed is not None
            run = load_run(layout.run(RunKey(pick.model, dataset.name, pick.schedule, pick.seed)))
            found.append(Decision(dataset, lead, selections, pick, run, lead.assessment))
    return found


def mistake_pictures(layout: Layout, decision: Decision) -> list[Picture]:
    """Return the most confident mistakes, each as the model was shown it."""
    run, runtime = decision.run, decision.pick.runtime
    folder = (
        layout.run(run.key) if runtime == EAGER else runtime_run_folder(layout, runtime, run.key)
    )
    if is_before_refit := bool(run.refit_seconds) and not decision.ships_refit:
        folder = validated_in(folder)
    test, unsure = decision.assessment.rule.apply(load_predictions(folder, "test", run.classes))
    wrong = np.flatnonzero(~test.correct)
    store = open_store(layout.dataset(run.dataset))
    with suppress(FeatherbenchError):  # Without the photos, the stored copies are near enough.
        store = open_store(store_for(layout, run.dataset, run.shape))
    rows = {example: row for row, example in enumerate(store.ids)}
    maps = {} if is_before_refit else load_heat_maps(layout, runtime, run.key)
    pictures = []
    for at in wrong[np.argsort(-test.confidence[wrong], kind="stable")[:_MISTAKES]]:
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
                bool(unsure[at]),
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
    """Draw the photo in grey, glowing where the map is high.

    Grey keeps its own colours from misleading.
    """
    smooth = Image.fromarray(values).resize(photo.size, Image.Resampling.BICUBIC)
    heat = (np.asarray(smooth)[..., None] / 255) ** 2
    grey = np.asarray(photo.convert("L"))[..., None] / 255
    lit = (1 - heat) * 255 * _DIMMED * grey + heat * np.array(_GLOW) * (0.55 + 0.45 * grey)
    return Image.fromarray(lit.round().astype(np.uint8))


def _png(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "png")
    return content.getvalue()
