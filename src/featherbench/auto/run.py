"""The whole path from photos to a bundle, within one time limit. Each step resumes by itself."""

import time
from collections.abc import Mapping
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from featherbench.auto.extras import Extras, find_teacher
from featherbench.auto.schedule import Timetable
from featherbench.auto.summary import summary, top1_interval
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.layout import Layout
from featherbench.data.listing import Reading
from featherbench.data.sources import open_source
from featherbench.deploy.destination import check_replaceable
from featherbench.pipeline.editing import editing_params, one_line, section_of
from featherbench.pipeline.scaffold import create_study, unlabelled_path
from featherbench.pipeline.searching import search_study
from featherbench.pipeline.settings import Settings
from featherbench.pipeline.stages import repro
from featherbench.runs.require import RequireConfig
from featherbench.runs.search import Search
from featherbench.search.budget import Budget
from featherbench.search.field import SIDES
from featherbench.search.run import Order
from featherbench.study import Study
from featherbench.training.stage import import_loop

Json = dict[str, Any]

DEFAULT_LIMITS = {"cpu_1t_ms": 20.0, "file_mib": 25.0}

_SEARCH_SHARE, _LONGEST_RUN_SHARE = 0.5, 0.25
# With a teacher, the search has this share instead, and untaught finalists this share of the rest.
_SEARCH_BESIDE_A_TEACHER, _FINALISTS_BESIDE_A_TEACHER = 0.4, 0.6


@dataclass(frozen=True)
class Request:
    """The command's arguments. ``started`` is when the time began, on ``time.monotonic``."""

    photos: Path
    out: Path
    unlabelled: Path | None
    reading: Reading
    limits: Mapping[str, float]
    require: RequireConfig
    seconds: float
    started: float


def run_auto(request: Request) -> Json:
    """What ``auto --json`` prints. There is no ``bundle`` yet if a ``kit`` waits for a device."""
    out, limits, seconds = request.out, request.limits, request.seconds
    if not limits:
        limits = DEFAULT_LIMITS
        note("No --max was given, so the budget is cpu_1t_ms <= 20 and file_mib <= 25.")
    Budget.check(limits)
    layout, dataset = _open_study(request)
    check_replaceable(out / "bundle", "bundle")
    study_params, before = Settings.load(layout.root).study, time.monotonic()
    import_loop()
    repeats = len(study_params.seeds) * len(study_params.datasets)
    timetable = Timetable(request.started + seconds, time.monotonic() - before, repeats)
    with chdir(layout.root):
        teacher = find_teacher(layout)

    searching, share = _SEARCH_BESIDE_A_TEACHER, _FINALISTS_BESIDE_A_TEACHER
    if isinstance(teacher, str):
        searching, share = _SEARCH_SHARE, 1
    afford = partial(timetable.afford, share=share)
    order = Order(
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
    settings = Settings.load(layout.root)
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


def _open_study(request: Request) -> tuple[Layout, str]:
    """The study in ``out``, which is made if it is not there, and its dataset of these photos."""
    photos, out, flags = request.photos, request.out, request.require
    layout, is_new = Layout(out.resolve()), not (out / "params.yaml").exists()
    if is_new and not photos.exists():
        raise FeatherbenchError(f"{photos} does not exist. Give a folder, archive or table.")
    further = request.unlabelled and unlabelled_path(out, photos, request.unlabelled)
    name, reading = "", request.reading
    if not is_new:
        name, settings = _dataset_of(photos, layout, out), Settings.load(layout.root)
        config = settings.dataset(name).model_copy(update=reading.keys)
        reading = Reading.of(name, config, settings.data_rules)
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
    settings = Settings.load(layout.root)
    for name in settings.study.datasets:
        path = settings.dataset(name).path
        if path and layout.user_path(path).resolve() == photos.resolve():
            return name
    raise FeatherbenchError(
        f"{out} is a study of other images than {photos}. Give another --out, or, if the images "
        "have moved, correct their path under datasets in its params.yaml."
    )
