"""``featherbench auto``: from photos to a bundle, within one time limit."""

import shlex
import time
from bisect import bisect
from collections.abc import Mapping
from contextlib import chdir
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from featherbench.core.config import DEFAULT_TEACHER, Config
from featherbench.core.errors import FeatherbenchError, note, some
from featherbench.core.layout import Layout
from featherbench.core.requirements import RequireConfig
from featherbench.core.resources import RUNTIME_LABELS, resource
from featherbench.core.shape import InputShape
from featherbench.data.listing import Reading
from featherbench.data.sources import open_source
from featherbench.data.split import Ledger, draw_folds
from featherbench.data.store import load_split, open_store
from featherbench.export.destination import check_replaceable
from featherbench.models.records import Teaching
from featherbench.pipeline.editing import SUFFIX, add_students, editing_params, one_line, section_of
from featherbench.pipeline.project import create_study, unlabelled_path
from featherbench.pipeline.resolve import teacher_input
from featherbench.pipeline.search import search_study
from featherbench.pipeline.stages import repro
from featherbench.report.wording import SCORES, amount
from featherbench.runs.records import RUN_FILE
from featherbench.runs.search import Search
from featherbench.runs.thresholds import Sampling, interval, worth
from featherbench.search.budget import Budget
from featherbench.search.run import SearchRequest
from featherbench.search.space import SIDES
from featherbench.study import Study
from featherbench.teacher.stage import ProbedTeacher
from featherbench.training.distillation import epoch_images
from featherbench.training.stage import import_loop

# In units of one import of torch: for the study, for each run, and for a teacher.
_FIXED_IMPORTS, _IMPORTS_EACH, _TEACHERS_IMPORTS = 14, 4, 3
# Checking a run's files in FP32 and int8, as a share of its training.
_RUNTIME_SHARE = 0.5


@dataclass
class Timetable:
    """``repeats`` is how many runs a model has. ``booked`` seconds are promised, but not spent."""

    deadline: float
    import_seconds: float
    repeats: int
    booked: float = 0

    @property
    def spare(self) -> float:
        return self.deadline - time.monotonic() - _FIXED_IMPORTS * self.import_seconds - self.booked

    @property
    def teachers_start(self) -> float:
        return _TEACHERS_IMPORTS * self.import_seconds

    def cost(self, run_seconds: float, longer: float = 1) -> float:
        """Of a model whose run takes that long, or a taught one that trains ``longer`` times."""
        training = run_seconds * (longer + _RUNTIME_SHARE)
        return self.repeats * (_IMPORTS_EACH * self.import_seconds + training)

    def afford(self, runs_seconds: list[float], share: float) -> int:
        """How many finalists fit in this share of the time. There is always one."""
        totals = list(accumulate(map(self.cost, runs_seconds)))
        if totals[0] > self.spare:
            note("warning: training even one finalist in full will take longer than --time allows.")
        return max(1, sum(total <= share * self.spare for total in totals))


FOLDS = 5
# With more validation images than this, one split ranks models well enough.
_FEW_IMAGES = 300
# Any more of the spare time could leave none for teaching.
_MOST_FOR_LABELLED = 0.6
# A margin for a student's step against its twin's, which has no features to match.
_SLOWER = 1.3


def find_teacher(layout: Layout) -> Teaching | str:
    """The study's teacher or the default one, fetched if need be; or else why it cannot be had."""
    settings = Config.load(layout.root)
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
    settings: Config = field(init=False)
    runs_seconds: dict[str, float] = field(init=False)

    def __post_init__(self) -> None:
        search, self.settings = self.search, Config.load(self.layout.root)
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

        tutor = ProbedTeacher(
            self.layout, self.search.dataset, teaching, self.settings.compute.device
        )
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


def top1_interval(layout: Layout, dataset: str, top1: float) -> list[float]:
    """The exact one at 95%, as in the report. Images of one group count as one."""
    store = open_store(layout.dataset(dataset))
    ids = [store.ids[row] for row in load_split(layout.split(dataset), store)["test"]]
    count = worth(Sampling.read(layout, dataset).units_of(ids)) * len(ids)
    return list(interval(count * top1 / 100, count))


def summary(found: dict[str, Any], settings: Config) -> list[str]:
    costs, limits, (low, high) = found["costs"], found["limits"], found["top1_interval"]

    def figures(*kinds: str) -> str:
        return "; ".join(
            f"{resource(name).label}: {amount(cost)} {resource(name).unit}".strip()
            + (f" (limit {amount(limits[name], 6)})" if name in limits else "")
            for name, cost in costs.items()
            if cost is not None and resource(name).kind in kinds
        )

    shape = InputShape.of(found["image_size"], settings.image_fit)
    own = f"; {SCORES[found['score']]} {found['test_score']:.1f}" * (found["score"] != "top1")
    taught = f", taught by {settings.teacher.model or DEFAULT_TEACHER}" * found["taught"]
    if teacher := found["teacher"]:
        own += f"; the teacher, too large to ship, has {teacher['test_score']:.1f}"
    first = "read the warnings above, then " if found["warnings"] else ""
    return [
        f"Model:  {settings.network_of(found['model'])} at {shape}, in "
        f"{RUNTIME_LABELS[found['runtime']]}{taught}",
        f"Score:  {found['top1']:.1f}% right on {found['n']:,} test images (95% interval "
        f"{low:.1f} to {high:.1f}){own}",
        f"Speed:  {figures('latency') or 'not measured'}",
        f"Size:   {figures('static', 'memory')}",
        f"Next:   {first}featherbench predict {shlex.quote(found['bundle'])} NEW_PHOTOS, and open "
        f"{found['report']}",
    ]


Json = dict[str, Any]

DEFAULT_LIMITS = {"cpu_1t_ms": 20.0, "file_mib": 25.0}

_SEARCH_SHARE, _LONGEST_RUN_SHARE = 0.5, 0.25
# With a teacher, the search has this share instead, and untaught finalists this share of the rest.
_SEARCH_BESIDE_A_TEACHER, _FINALISTS_BESIDE_A_TEACHER = 0.4, 0.6


@dataclass(frozen=True)
class AutoRequest:
    """The command's arguments. ``started`` is when the time began, on ``time.monotonic``."""

    photos: Path
    out: Path
    unlabelled: Path | None
    reading: Reading
    limits: Mapping[str, float]
    require: RequireConfig
    seconds: float
    started: float


def run_auto(request: AutoRequest) -> Json:
    """What ``auto --json`` prints. There is no ``bundle`` yet if a ``kit`` waits for a device."""
    out, limits, seconds = request.out, request.limits, request.seconds
    if not limits:
        limits = DEFAULT_LIMITS
        note("No --max was given, so the budget is cpu_1t_ms <= 20 and file_mib <= 25.")
    Budget.check(limits)
    layout, dataset = _open_study(request)
    check_replaceable(out / "bundle", "bundle")
    study_params, before = Config.load(layout.root).study, time.monotonic()
    import_loop()
    repeats = len(study_params.seeds) * len(study_params.datasets)
    timetable = Timetable(request.started + seconds, time.monotonic() - before, repeats)
    with chdir(layout.root):
        teacher = find_teacher(layout)

    searching, share = _SEARCH_BESIDE_A_TEACHER, _FINALISTS_BESIDE_A_TEACHER
    if isinstance(teacher, str):
        searching, share = _SEARCH_SHARE, 1
    afford = partial(timetable.afford, share=share)
    order = SearchRequest(
        dataset, limits, searching * seconds, request.started, _LONGEST_RUN_SHARE * seconds, afford
    )
    note(f"The search gets {searching:.0%} of the time, and training its finalists the rest.")
    search = search_study(layout, order)
    found = dict.fromkeys(["model", "runtime", "bundle", "test_score", "costs"]) | {
        "study": str(out),
        "limits": dict(limits),
        "kit": search["kit"],
        "finalists": search["finalists"],
        "unavailable": search["unavailable"],
    }
    if search["kit"]:
        return found

    with chdir(layout.root):
        searched = Search.load(layout.search)
        # A search that was done before still counts, so the same command decides the same.
        timetable.deadline = min(timetable.deadline, time.monotonic() + seconds - searched.seconds)
        extras = Extras(layout, searched, timetable)
        note(teaching := extras.teach(teacher))
        extras.fold()
    repro(layout, "The finalists could not be trained and measured")
    study, schedule = Study(layout.root), search["schedule"]
    written = study.export(None, out / "bundle", dataset=dataset, schedule=schedule, max=limits)
    choice = study.select(limits, dataset=dataset, schedule=schedule)
    for warning in written["warnings"]:
        note(f"warning: {warning}")
    costs = {name: written.get(name) for name in ("cpu_1t_ms", "file_mib", "params")}
    costs |= {name: written.get(name) or cost for name, cost in choice["costs"].items()}
    settings = Config.load(layout.root)
    found |= {
        "taught": settings.recipe_of(written["model"]).distil,
        "teaching": teaching,
        "teacher": choice["teacher"],
        **{key: written[key] for key in ("model", "runtime", "bundle", "image_size", "top1", "n")},
        "score": choice["score"],
        "test_score": written[choice["score"]],
        "top1_interval": top1_interval(layout, dataset, written["top1"]),
        "costs": costs,
        "ties": choice["ties"],
        "report": str(out / "plots" / "report.html"),
        "warnings": written["warnings"],
    }
    return found | {"summary": summary(found, settings)}


def _open_study(request: AutoRequest) -> tuple[Layout, str]:
    """The study in ``out``, which is made if it is not there, and its dataset of these photos."""
    photos, out, flags = request.photos, request.out, request.require
    layout, is_new = Layout(out.resolve()), not (out / "params.yaml").exists()
    if is_new and not photos.exists():
        raise FeatherbenchError(f"{photos} does not exist. Give a folder, archive or table.")
    further = request.unlabelled and unlabelled_path(out, photos, request.unlabelled)
    name, reading = "", request.reading
    if not is_new:
        name, settings = _dataset_of(photos, layout, out), Config.load(layout.root)
        config = settings.dataset(name).model_copy(update=reading.keys)
        reading = Reading.of(name, config)
    if photos.exists() and (flags.listed or not is_new):
        with open_source(photos, reading=reading) as listing:
            flags = flags.checked(sorted({example.label for example, _ in listing.items}))
            if not is_new:
                note(listing.summary)
    if is_new:
        create_study(out, "custom", photos, reading=reading)
        note(f"Made a study in {out}.")
        name = _dataset_of(photos, layout, out)
    with editing_params(layout.root) as params:
        if is_new:
            params["image_size"] = SIDES[-1]
        params["datasets"][name].update(request.reading.keys)
        if further:
            params["datasets"][name]["unlabelled"] = further
        for kind in ("recall", "precision"):
            if given := getattr(flags, kind):
                require = section_of(params, "require")
                require[kind] = one_line(dict(require.get(kind) or {}) | given)
    return layout, name


def _dataset_of(photos: Path, layout: Layout, out: Path) -> str:
    settings = Config.load(layout.root)
    for name in settings.study.datasets:
        path = settings.dataset(name).path
        if path and layout.user_path(path).resolve() == photos.resolve():
            return name
    raise FeatherbenchError(
        f"{out} is a study of other images than {photos}. Give another --out, or, if the images "
        "have moved, correct their path under datasets in its params.yaml."
    )
