"""The whole path from photos to a bundle, within one time limit. Each step resumes by itself."""

import shlex
import time
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.layout import Layout
from featherbench.core.runtimes import RUNTIME_LABELS
from featherbench.core.shape import InputShape
from featherbench.data.split_file import load_split
from featherbench.data.store import open_store
from featherbench.deploy.destination import check_replaceable
from featherbench.pipeline.editing import editing_params
from featherbench.pipeline.scaffold import create_study
from featherbench.pipeline.searching import search_study
from featherbench.pipeline.settings import Settings
from featherbench.pipeline.stages import repro
from featherbench.profiling.resources import resource
from featherbench.report.wording import SCORES, amount
from featherbench.search.budget import Budget
from featherbench.search.field import SIDES
from featherbench.search.run import Order
from featherbench.study import Study
from featherbench.training.stage import import_loop

Json = dict[str, Any]

DEFAULT_LIMITS = {"cpu_1t_ms": 20.0, "file_mib": 25.0}

_SEARCH_SHARE, _LONGEST_RUN_SHARE = 0.5, 0.25
# What follows the search, in units of one import of torch: for the study, and for each finalist.
_FIXED_IMPORTS, _IMPORTS_EACH = 14, 4
# Checking a run's files in FP32 and int8, as a share of its training.
_RUNTIME_SHARE = 0.5


def run_auto(
    photos: Path, out: Path, limits: Mapping[str, float], seconds: float, started: float
) -> Json:
    """What ``auto --json`` prints. There is no ``bundle`` yet if a ``kit`` waits for a device."""
    if not limits:
        limits = DEFAULT_LIMITS
        note("No --max was given, so the budget is cpu_1t_ms <= 20 and file_mib <= 25.")
    Budget.check(limits)
    layout, dataset = _open_study(photos, out)
    check_replaceable(out / "bundle", "bundle")
    settings, before = Settings.load(layout.root), time.monotonic()
    import_loop()
    import_seconds = time.monotonic() - before

    def afford(runs_seconds: list[float]) -> int:
        runs = len(settings.study.seeds) * len(settings.study.datasets)
        each = (_IMPORTS_EACH * import_seconds + (1 + _RUNTIME_SHARE) * s for s in runs_seconds)
        left = started + seconds - time.monotonic() - _FIXED_IMPORTS * import_seconds
        count = sum(runs * total <= left for total in accumulate(each))
        if not count:
            note("warning: training even one finalist in full will take longer than --time allows.")
        return max(1, count)

    order = Order(
        dataset, limits, _SEARCH_SHARE * seconds, started, _LONGEST_RUN_SHARE * seconds, afford
    )
    note("The search gets half of the time, and training its finalists the rest.")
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

    repro(layout, "The finalists could not be trained and measured")
    study, schedule = Study(layout.root), search["schedule"]
    written = study.export(None, out / "bundle", dataset=dataset, schedule=schedule, max=limits)
    choice = study.select(limits, dataset=dataset, schedule=schedule)
    for warning in written["warnings"]:
        note(f"warning: {warning}")
    costs = {name: written.get(name) for name in ("cpu_1t_ms", "file_mib", "params")}
    costs |= {name: written.get(name) or cost for name, cost in choice["costs"].items()}
    found |= {
        **{key: written[key] for key in ("model", "runtime", "bundle", "image_size", "top1", "n")},
        "score": choice["score"],
        "test_score": written[choice["score"]],
        "top1_interval": _interval(layout, dataset, written["top1"]),
        "costs": costs,
        "ties": choice["ties"],
        "report": str(out / "plots" / "report.html"),
        "warnings": list(dict.fromkeys([*choice["warnings"], *written["warnings"]])),
    }
    return found | {"summary": _summary(found, Settings.load(layout.root))}


def _open_study(photos: Path, out: Path) -> tuple[Layout, str]:
    """The study in ``out``, which is made if it is not there, and its dataset of these photos."""
    layout = Layout(out.resolve())
    if not (out / "params.yaml").exists():
        if not photos.exists():
            raise FeatherbenchError(f"{photos} does not exist. Give a folder, archive or table.")
        create_study(out, "custom", photos)
        with editing_params(layout.root) as params:
            params["image_size"] = SIDES[-1]
        note(f"Made a study in {out}.")
    settings = Settings.load(layout.root)
    for name in settings.study.datasets:
        path = settings.dataset(name).path
        if path and layout.user_path(path).resolve() == photos.resolve():
            return layout, name
    raise FeatherbenchError(
        f"{out} is a study of other images than {photos}. Give another --out, or, if the images "
        "have moved, correct their path under datasets in its params.yaml."
    )


def _interval(layout: Layout, dataset: str, top1: float) -> list[float]:
    """Wilson's, at 95%. Images of one group may be alike, so each group counts once."""
    from scipy.stats import norm

    store = open_store(layout.dataset(dataset))
    rows = load_split(layout.split(dataset), store)["test"]
    n, z, p = len({store.groups[row] or row for row in rows}), norm.ppf(0.975), top1 / 100
    centre, reach = p + z * z / (2 * n), z * (p * (1 - p) / n + (z / (2 * n)) ** 2) ** 0.5
    return [float(100 * (centre + sign * reach) / (1 + z * z / n)) for sign in (-1, 1)]


def _summary(found: Json, settings: Settings) -> list[str]:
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
    first = "read the warnings above, then " if found["warnings"] else ""
    return [
        f"Model:  {settings.network_of(found['model'])} at {shape}, in "
        f"{RUNTIME_LABELS[found['runtime']]}",
        f"Score:  {found['top1']:.1f}% right on {found['n']:,} test images (95% interval "
        f"{low:.1f} to {high:.1f}){own}",
        f"Speed:  {figures('latency') or 'not measured'}",
        f"Size:   {figures('static', 'memory')}",
        f"Next:   {first}featherbench predict {shlex.quote(found['bundle'])} NEW_PHOTOS, and open "
        f"{found['report']}",
    ]
