"""``featherbench auto``: from photos to a bundle, within one time limit.

It makes a study, searches, trains the best finalist for the time that is left, runs the study's
stages, and exports. All of that happens in this process, and each step goes on after a stop.
"""

import shlex
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from featherbench.analysis.stage import SEARCH_BUDGET
from featherbench.core.config import DEFAULT_TEACHER, Config
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import working_folder
from featherbench.core.layout import LOCAL_PATHS, Layout
from featherbench.core.requirements import RequireConfig
from featherbench.core.resources import RUNTIME_LABELS, Limits, resource
from featherbench.core.shape import InputShape
from featherbench.core.terminal import seconds_spent, time_bar
from featherbench.data.listing import Reading
from featherbench.data.sources import open_source
from featherbench.data.split import Ledger, draw_folds
from featherbench.data.store import load_split, open_store
from featherbench.inference.bundle import as_json as bundle_json
from featherbench.inference.bundle import load_bundle
from featherbench.pipeline.editing import editing_params, one_line, section_of
from featherbench.pipeline.project import create_study, share_paths, unlabelled_path
from featherbench.pipeline.replacement import has_bundle, install
from featherbench.pipeline.repointing import dataset_listed_by, point_at_table
from featherbench.pipeline.repository import commit_study, record_photos
from featherbench.pipeline.search import (
    find_finalists,
    record_search,
    search_json,
    searching,
    write_finalists,
)
from featherbench.pipeline.stages import prepare_dataset, repro
from featherbench.pipeline.teaching import find_teacher
from featherbench.report.wording import SCORES, amount
from featherbench.runs.records import RUN_FILE
from featherbench.runs.verdict import verdict_json
from featherbench.search.budget import Budget
from featherbench.search.run import SearchRequest, SearchResult
from featherbench.search.space import SIDES
from featherbench.study import Study
from featherbench.training.stage import import_loop

Json = dict[str, Any]

DEFAULT_LIMITS = Limits(cpu_1t_ms=20.0, file_mib=25.0)
FOLDS = 5
# With more validation images than this, one split ranks models well enough.
_FEW_IMAGES = 300
# Shares of the time: for the search, and for one run as long as those of its race.
_SEARCH_SHARE, _LONGEST_TRIAL_SHARE = 0.33, 0.12


@dataclass(frozen=True)
class AutoRequest:
    """The command's arguments. ``started`` is when the time began, on ``time.monotonic``."""

    photos: Path
    out: Path
    unlabelled: Path | None
    reading: Reading
    limits: Limits
    require: RequireConfig
    seconds: float
    started: float


def run_auto(request: AutoRequest) -> Json:
    """Return what ``auto --json`` prints. There is no ``bundle`` while a ``kit`` is waiting."""
    limits = request.limits or _standing_limits(request.out)
    Budget.check(limits)
    with time_bar("Time used", request.started, request.seconds):
        layout, dataset = _open_study(request)
        has_bundle(request.out / "bundle")
        try:
            with searching(layout):
                found, finalists = _search_and_train(layout, dataset, request, limits)
            if not found["kit"]:
                found |= _ship(layout, finalists, request.out, limits)
        finally:
            _commit(layout, dataset)
    spent = {name: round(seconds, 1) for name, seconds in seconds_spent().items()}
    other = round(time.monotonic() - request.started - sum(spent.values()), 1)
    found = dict.fromkeys(["model", "runtime", "bundle", "test_score", "costs", "verdict"]) | found
    found |= {"study": str(request.out), "limits": limits, "seconds": spent | {"other": other}}
    return found if found["kit"] else found | {"summary": _summary(found, Config.load(layout.root))}


def _standing_limits(out: Path) -> Limits:
    """Keep the limits of a study's last search, so that an updated model still fits its device."""
    budgets = Config.load(out).budgets if (out / "params.yaml").exists() else {}
    last = budgets.get(SEARCH_BUDGET)
    limits = last or DEFAULT_LIMITS
    note(f"No --max was given, so the budget {'stays' if last else 'is'} {limits.text}.")
    return limits


def _commit(layout: Layout, dataset: str) -> None:
    """Commit the study once photos have sides, however the run ended. A clone needs the ledger."""
    if layout.split(dataset).exists() and not commit_study(layout.root, "Run featherbench auto"):
        note("git could not commit the study. Commit it, to keep its results and its test set.")


def _search_and_train(
    layout: Layout, dataset: str, request: AutoRequest, limits: Limits
) -> tuple[Json, SearchResult]:
    """Leave the model that will ship in ``params.yaml``, trained. Return it with its reserves."""
    import_loop()
    from featherbench.pipeline.timetable import TRIAL_STEPS, train_leader

    teacher, seconds = find_teacher(layout), request.seconds
    note(f"Step 1 of 4: searching for a model, in up to {_SEARCH_SHARE:.0%} of the time.")
    asked = SearchRequest(
        dataset,
        limits,
        _SEARCH_SHARE * seconds,
        request.started,
        longest_run_seconds=_LONGEST_TRIAL_SHARE * seconds,
        last_deadline=request.started + seconds,
        trial_steps=TRIAL_STEPS,
        reuses=True,
    )
    result = find_finalists(layout, asked, lambda: prepare_with_folds(layout, dataset))
    if not result.search:
        return record_search(layout, result), result
    decided = train_leader(layout, result, teacher, request.started, seconds)
    table, found = decided.timetable, search_json(result, decided.listed)
    found = {key: found[key] for key in ("kit", "schedule", "finalists", "unavailable")}
    in_reserve = replace(result, variants=table.reserves | table.variants)
    found["earlier_images"] = result.search.earlier_images
    return found | {"teaching": table.lesson.text}, in_reserve


def _ship(layout: Layout, finalists: SearchResult, out: Path, limits: Limits) -> Json:
    """Export the choice, and describe the bundle that is in ``out`` afterwards."""
    note("Step 3 of 4: exporting and timing the model, and writing the report.")
    repro(layout, "The finalists could not be exported and measured")
    note("Step 4 of 4: writing the bundle.")
    place = out / "bundle"
    with working_folder(place.resolve()) as working:
        written = _export(layout, finalists, working / "bundle", limits)
        contest = install(layout, limits, working / "bundle", place)

    selection = written["selection"]
    costs, ties, required = selection["costs"], selection["ties"], selection["requirements"]
    if contest and contest.stays and contest.better == "earlier":
        written = bundle_json(contest.earlier) | verdict_json(contest.findings)
        costs, ties = {name: contest.costs.get(name) for name in costs}, []
        required = [
            {"test": each, "tradeoff_text": None} | each for each in written["requirements"]
        ]
    for warning in written["warnings"]:
        note(f"warning: {warning}")
    # Under a limit that only eager PyTorch has, the selection's other costs are not the file's.
    costs = dict.fromkeys(("cpu_1t_ms", "file_mib", "params")) | costs
    shipped = ("model", "runtime", "image_size", "top1", "top1_interval", "n", "warnings")
    return {
        **{key: written[key] for key in (*shipped, "verdict", "verdict_text", "findings")},
        **{key: selection[key] for key in ("score", "teacher")},
        "bundle": str(place),
        "ties": ties,
        "requirements": required,
        "test_score": written[selection["score"]],
        "costs": {name: written.get(name) or cost for name, cost in costs.items()},
        "taught": load_bundle(place).provenance.teacher is not None,
        "previous": contest and contest.as_json(),
        "report": str(out / "plots" / "report.html"),
    }


def _export(layout: Layout, finalists: SearchResult, folder: Path, limits: Limits) -> Json:
    """Export the choice. If it is over a limit twice, the other finalists join the study."""
    study, search = Study(layout.root), finalists.search
    assert search
    among: dict[str, Any] = {"dataset": search.dataset, "schedule": search.schedule}

    def fits() -> bool:
        return bool(study.select(limits, **among)["model"])

    try:
        return study.export(None, folder, max=limits, **among)
    except FeatherbenchError:
        if fits():
            raise
    note("The model was over a limit this time, so it is timed once more.")
    repro(layout, "The model could not be timed", "runtime", alone=True, force=True)
    repro(layout, "The report could not be written")
    if not fits() and len(search.finalists) > 1:
        note("warning: it is still over, so the other finalists stand in, with their short runs.")
        write_finalists(layout, search, finalists.variants, finalists.targets, is_trained=True)
        repro(layout, "The finalists could not be exported and measured")
    return study.export(None, folder, max=limits, **among)


def prepare_with_folds(layout: Layout, dataset: str) -> None:
    """Prepare the photos, and split few into folds before the search, whose runs are then kept."""
    prepare_dataset(layout, dataset)
    config, store = Config.load(layout.root), open_store(layout.dataset(dataset))
    study, val_images = config.study, len(load_split(layout.split(dataset), store)["val"])
    begun = layout.search.exists() or any((layout.run(k) / RUN_FILE).exists() for k in study.runs)
    if (
        begun
        or config.split.folds
        or val_images > _FEW_IMAGES
        or len(study.seeds) * len(study.datasets) > 1
        or any(example.split == "val" for example in store.examples)
    ):
        return
    few = f"There are only {val_images} validation images"
    split = config.split.model_copy(update={"folds": FOLDS})
    ledger = Ledger.open(layout, store, layout.dataset(dataset))
    try:
        draw_folds(store.examples, store.info.copies, split, ledger)
    except FeatherbenchError:
        note(f"{few}, and too few in some class for {FOLDS} folds.")
        return
    note(f"{few}, so the photos are split into {FOLDS} folds.")
    with editing_params(layout.root) as params:
        params["split"]["folds"] = FOLDS
    prepare_dataset(layout, dataset)


def _open_study(request: AutoRequest) -> tuple[Layout, str]:
    """Return the study in ``out``, which is made if need be, and its dataset of these photos."""
    photos, out, flags = request.photos, request.out, request.require
    layout, is_new = Layout(out.resolve()), not (out / "params.yaml").exists()
    if is_new and not photos.exists():
        raise FeatherbenchError(f"{photos} does not exist. Give a folder, archive or table.")
    if request.unlabelled:
        unlabelled_path(out, photos, request.unlabelled)
    name, reading, is_other_source = None, request.reading, False
    if not is_new and (name := _dataset_at(photos, layout)):
        dataset = Config.load(layout.root).dataset(name)
        reading = Reading.of(name, dataset.model_copy(update=reading.keys))
    elif not is_new:
        name, is_other_source = dataset_listed_by(photos, reading, layout), True
        if not name:
            raise FeatherbenchError(
                f"{out} is a study of other images than {photos}. Give another --out, or, if the "
                "images have moved, correct their path under datasets in its params.yaml, or in "
                f"{LOCAL_PATHS}."
            )
    if photos.exists() and (flags.listed or not is_new):
        with open_source(photos, reading=reading) as listing:
            flags = flags.checked(sorted({example.label for example, _ in listing.items}))
            if not is_new:
                note(listing.summary)
            if name and is_other_source:
                point_at_table(layout, name, photos, listing)
    if is_new:
        create_study(out, "custom", photos, reading=reading)
        note(f"Made a study in {out}.")
        name = _dataset_at(photos, layout)
    assert name
    with editing_params(layout.root) as params:
        if is_new:
            params["image_size"] = SIDES[-1]
        params["datasets"][name].update(request.reading.keys)
        if request.unlabelled:
            params["datasets"][name]["unlabelled"] = record_photos(layout.root, request.unlabelled)
        for kind in ("recall", "precision"):
            if given := getattr(flags, kind):
                require = section_of(params, "require")
                require[kind] = one_line(dict(require.get(kind) or {}) | given)
    with editing_params(layout.root) as params:  # It will be committed.
        for change in share_paths(params, Config.load(layout.root), layout):
            note(f"params.yaml: {change}")
    return layout, name


def _dataset_at(photos: Path, layout: Layout) -> str | None:
    config = Config.load(layout.root)
    for name in config.study.datasets:
        path = config.dataset(name).path
        if path and layout.user_path(path).resolve() == photos.resolve():
            return name
    return None


def _summary(found: Json, config: Config) -> list[str]:
    """Return the lines that end ``auto``."""
    costs, limits, (low, high) = found["costs"], found["limits"], found["top1_interval"]

    def figures(*kinds: str) -> str:
        return "; ".join(
            f"{resource(name).label}: {amount(cost)} {resource(name).unit}".strip()
            + (f" (limit {amount(limits[name], 6)})" if name in limits else "")
            for name, cost in costs.items()
            if cost is not None and resource(name).kind in kinds
        )

    shape = InputShape.of(found["image_size"], config.image_fit)
    lead, own = f"{SCORES[found['score']]} {found['test_score']:.1f}%; ", ""
    taught = f", taught by {config.teacher.model or DEFAULT_TEACHER}" if found["taught"] else ""
    if teacher := found["teacher"]:
        own += f"; the teacher, too large to ship, has {teacher['test_score']:.1f}"
    first = "read the warnings above, then " if found["warnings"] else ""
    return [
        f"Verdict: {found['verdict_text']}",
        f"Model:   {config.network_of(found['model'])} at {shape}, in "
        f"{RUNTIME_LABELS[found['runtime']]}{taught}",
        f"Score:   {lead if found['score'] != 'top1' else ''}{found['top1']:.1f}% right on "
        f"{found['n']:,} test images (95% interval {low:.1f} to {high:.1f}){own}",
        *(
            f"Needed:  {' '.join(filter(None, (each['test']['text'], each['tradeoff_text'])))}"
            for each in found["requirements"]
        ),
        f"Speed:   {figures('latency') or 'not measured'}",
        f"Size:    {figures('static', 'memory')}",
        *([f"Earlier: {found['previous']['text']}"] if found["previous"] else []),
        f"Next:    {first}featherbench predict {shlex.quote(found['bundle'])} NEW_PHOTOS, and open "
        f"{found['report']}",
    ]
