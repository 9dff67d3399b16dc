"""Whether ``auto`` uses a teacher, and on how many unlabelled photos."""

import time
from collections.abc import Callable
from contextlib import suppress

from pydantic import BaseModel

from featherbench.core.config import DEFAULT_TEACHER, Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.terminal import spending
from featherbench.models.records import Teaching
from featherbench.pipeline.resolve import teacher_input
from featherbench.runs.search import Search, Tried
from featherbench.search.state import Clock, OutOfTime
from featherbench.teacher.stage import ProbedTeacher

# Of the time that is left, the most for reading the labelled photos, and for all of them.
_MOST_FOR_LABELLED, _MOST_FOR_PHOTOS = 0.25, 0.45
_LEAST_SECONDS = 90


class Lesson(BaseModel):
    """What was decided, in ``text``. ``keys`` go under ``teacher`` in ``params.yaml``."""

    text: str
    teaching: Teaching | None = None
    unlabelled: int = 0
    keys: dict[str, str | int] = {}


def find_teacher(layout: Layout) -> Teaching | str:
    """Return the study's teacher or the default one, fetched if need be, or why there is none."""
    config = Config.load(layout.root)
    teacher = config.teacher.model_copy(update={"model": config.teacher.model or DEFAULT_TEACHER})
    recipe = config.recipe.changed({"distil": True})
    try:
        found = teacher_input(
            config.model_copy(update={"teacher": teacher, "recipe": recipe}), layout
        )
    except FeatherbenchError as error:
        if config.has_teacher:  # What the user asked for is not dropped.
            raise
        return str(error).removeprefix("params.yaml: teacher: ")
    assert found.teaching
    return found.teaching


@spending("teacher")
def plan_lesson(
    layout: Layout,
    config: Config,
    search: Search,
    leader: Tried,
    offered: Teaching,
    seconds: float,
    score_leader: Callable[[Clock], float],
) -> Lesson:
    """Have the teacher read the photos, if it is better than the leader and ``seconds`` allow."""
    model, started = offered.teacher.model, time.monotonic()
    if config.recipe_of(leader.name).distil:
        teacher = ProbedTeacher(layout, search.dataset, offered, config.compute.device)
        text = f"The teacher {model} teaches {leader.name}, as params.yaml says."
        return Lesson(text=text, teaching=offered, unlabelled=_read(teacher, config))

    lesson = Lesson(text="Nothing is taught: the time does not allow it. A longer --time would.")
    if seconds < _LEAST_SECONDS:
        return lesson
    # An estimate can be short by half, and the time is kept all the same.
    clock = Clock(started + 1.5 * _MOST_FOR_PHOTOS * seconds)
    check = clock.check
    teacher = ProbedTeacher(layout, search.dataset, offered, config.compute.device, check)
    with suppress(OutOfTime):
        if teacher.labelled_cache.estimate()[1] > _MOST_FOR_LABELLED * seconds:
            return lesson
        own = getattr(teacher.predictions(config.study.seeds[0], "val").scores, search.score)
        best = score_leader(clock)
        versus = f"{own:.1f} on validation images, against {best:.1f}"
        lesson.keys["model"] = config.teacher.model or model
        if own <= best:
            lesson.text = f"The teacher {model} is left out: it is no better ({versus})."
            return lesson

        count, needed = teacher.unlabelled_cache.estimate() if teacher.unlabelled_cache else (0, 0)
        allowed = started + _MOST_FOR_PHOTOS * seconds - time.monotonic()
        if count and needed > max(allowed, 0):
            most = lesson.keys["most_unlabelled"] = max(1, int(count * allowed / needed))
            offered = offered.model_copy(update={"most_unlabelled": most})
        teacher = ProbedTeacher(layout, search.dataset, offered, config.compute.device, check)
        used = _read(teacher, config)
        reads = f", and reads {used:,} of {count:,} unlabelled photos" if used else ""
        text = f"The teacher {model} ({versus}) teaches {leader.name}{reads}."
        return Lesson(text=text, teaching=offered, unlabelled=used, keys=lesson.keys)
    return lesson


def _read(teacher: ProbedTeacher, config: Config) -> int:
    """Count the unlabelled photos that a student gets. Each round of labels stores them anew."""
    if teacher.unlabelled_cache and len(config.study.datasets) == 1:
        teacher.unlabelled_cache.drop_others()
    return len(teacher.kept)
