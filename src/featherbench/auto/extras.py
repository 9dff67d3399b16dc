"""Spending the time that the finalists leave: on a teacher, and then on folds."""

from bisect import bisect
from dataclasses import dataclass, field

from featherbench.auto.schedule import Timetable
from featherbench.core.errors import FeatherbenchError, note, some
from featherbench.core.layout import Layout
from featherbench.data.ledger import Ledger
from featherbench.data.split_file import load_split
from featherbench.data.store import open_store
from featherbench.data.stratify import draw_folds
from featherbench.models.records import Teaching
from featherbench.pipeline.editing import editing_params, one_line, section_of
from featherbench.pipeline.inputs import teacher_input
from featherbench.pipeline.settings import Settings
from featherbench.pipeline.teaching import SUFFIX, add_students
from featherbench.runs.records import RUN_FILE
from featherbench.runs.search import Search
from featherbench.teacher.config import DEFAULT_TEACHER
from featherbench.teacher.tutor import Tutor
from featherbench.training.student import epoch_images

FOLDS = 5
# With more validation images than this, one split ranks models well enough.
_FEW_IMAGES = 300
# Any more of the spare time could leave none for teaching.
_MOST_FOR_LABELLED = 0.6
# A margin for a student's step against its twin's, which has no features to match.
_SLOWER = 1.3


def find_teacher(layout: Layout) -> Teaching | str:
    """The study's teacher or the default one, fetched if need be; or else why it cannot be had."""
    settings = Settings.load(layout.root)
    named = settings.teacher.model_copy(update={"model": settings.teacher.model or DEFAULT_TEACHER})
    try:
        found = teacher_input(settings.model_copy(update={"teacher": named}), layout).teaching
    except FeatherbenchError as error:
        if settings.has_teacher:  # What the user asked for is not dropped.
            raise
        return str(error).removeprefix("params.yaml: teacher: ")
    assert found
    return found


@dataclass
class Extras:
    layout: Layout
    search: Search
    timetable: Timetable
    settings: Settings = field(init=False)
    runs_seconds: dict[str, float] = field(init=False)

    def __post_init__(self) -> None:
        search, self.settings = self.search, Settings.load(self.layout.root)
        self.store = open_store(self.layout.dataset(search.dataset))
        self.split = load_split(self.layout.split(search.dataset), self.store)
        whole = max(1, len(self.split["train"]) / self.settings.search.train_images)
        slowest = max(each.epoch_seconds or 0 for each in search.finalists) or float("inf")
        self.runs_seconds = {
            each.name: (each.epoch_seconds or slowest) * search.epochs * whole
            for each in search.finalists
        }
        self.timetable.booked += sum(map(self.timetable.cost, self.runs_seconds.values()))

    def teach(self, teaching: Teaching | str) -> str:
        """Add taught variants of the finalists, where that is worth it. Say what was decided."""
        study, names = self.settings.study, list(self.runs_seconds)
        if isinstance(teaching, str):
            return f"No teacher is used: {teaching}"
        teacher = teaching.teacher.model
        taught = [name for name in study.models if self.settings.recipe_of(name).distil]
        if any(name in taught or name + SUFFIX in taught for name in names):
            # Their time is not known, so none is left for folds.
            self.timetable.booked = float("inf")
            return f"The teacher {teacher} teaches {some(taught)}, as params.yaml says."

        tutor = Tutor(self.layout, self.search.dataset, teaching, self.settings.compute.device)
        load, table = tutor.workload(), self.timetable
        spare = table.spare - table.teachers_start - self._students_cost(names[0], 0)
        if load.labelled_seconds > _MOST_FOR_LABELLED * spare:
            return "No teacher is used: the time does not allow one. A longer --time would."
        table.booked += table.teachers_start
        own = getattr(tutor.predictions(study.seeds[0], "val").scores, self.search.score)
        best = max(max(e.scores, default=e.probe or 0) for e in self.search.finalists)
        versus = f"{own:.1f} on validation images, against {best:.1f}"
        with editing_params(self.layout.root) as params:
            section_of(params, "teacher")["model"] = self.settings.teacher.model or teacher
            if own <= best:
                return f"The teacher {teacher} is left out: it is no better ({versus})."

            used = self._unlabelled_in_time(load.unlabelled, load.unlabelled_seconds)
            if used < load.unlabelled:
                params["teacher"]["most_unlabelled"] = used
            table.booked += load.unlabelled_seconds * used / max(1, load.unlabelled)
            students: list[str] = []
            # Without further photos teaching gives little, and folds are the better use of time.
            for name in names if used else names[:1]:
                if (cost := self._students_cost(name, used)) > table.spare and students:
                    break
                table.booked += cost
                students.append(name)
            add_students(params, self.search.schedule, students)
        further = f", and reads {used:,} of {load.unlabelled:,} unlabelled photos" * bool(used)
        return f"The teacher {teacher} ({versus}) teaches {some(students)}{further}."

    def fold(self) -> None:
        """Turn folds on if the data is small, nothing is trained yet, and the time allows."""
        settings, table, store = self.settings, self.timetable, self.store
        study, config = settings.study, settings.split.model_copy(update={"folds": FOLDS})
        if (
            len(self.split["val"]) > _FEW_IMAGES
            or settings.split.folds
            or table.repeats > 1
            or any(map(self._is_trained, study.models))
            or any(example.split == "val" for example in store.examples)
        ):
            return
        few = f"There are only {len(self.split['val'])} validation images"
        try:
            draw_folds(store.examples, store.info.copies, config, Ledger.open(self.layout, store))
        except FeatherbenchError:
            note(f"{few}, and too few in some class for {FOLDS} folds.")
            return
        if (FOLDS - 1) * table.booked > table.spare:
            note(f"{few}. With more --time, a new study would rank on {FOLDS} folds, more surely.")
            return
        with editing_params(self.layout.root) as params:
            params["split"]["folds"] = FOLDS
            params["study"]["seeds"] = one_line([study.seeds[0] + at for at in range(FOLDS)])
        note(f"{few}, so each model is trained {FOLDS} times, and ranked on {FOLDS} folds.")

    def _unlabelled_in_time(self, count: int, embedding_seconds: float) -> int:
        """How many further photos the teacher and the first student have time for."""
        if not count:
            return 0

        def cost(used: int) -> float:
            first = self.search.finalists[0].name
            return embedding_seconds * used / count + self._students_cost(first, used)

        return max(1, bisect(range(1, count + 1), self.timetable.spare, key=cost))

    def _students_cost(self, name: str, unlabelled: int) -> float:
        own, batch_size = len(self.split["train"]), self.settings.recipe_of(name).batch_size
        shown = epoch_images(own + unlabelled, self.search.epochs, batch_size)
        return self.timetable.cost(self.runs_seconds[name], _SLOWER * shown / own)

    def _is_trained(self, name: str) -> bool:
        keys = self.settings.study.runs_of([name], self.search.schedule)
        return any((self.layout.run(key) / RUN_FILE).exists() for key in keys)
