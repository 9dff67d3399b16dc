"""The five lines that end ``auto``."""

import shlex
from typing import Any

from featherbench.core.layout import Layout
from featherbench.core.runtimes import RUNTIME_LABELS
from featherbench.core.shape import InputShape
from featherbench.data.split_file import load_split
from featherbench.data.store import open_store
from featherbench.pipeline.settings import Settings
from featherbench.profiling.resources import resource
from featherbench.report.wording import SCORES, amount
from featherbench.runs.bounds import interval, worth
from featherbench.runs.thresholds import Sampling
from featherbench.teacher.config import DEFAULT_TEACHER


def top1_interval(layout: Layout, dataset: str, top1: float) -> list[float]:
    """The exact one at 95%, as in the report. Images of one group count as one."""
    store = open_store(layout.dataset(dataset))
    ids = [store.ids[row] for row in load_split(layout.split(dataset), store)["test"]]
    count = worth(Sampling.read(layout, dataset).units_of(ids)) * len(ids)
    return list(interval(count * top1 / 100, count))


def summary(found: dict[str, Any], settings: Settings) -> list[str]:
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
