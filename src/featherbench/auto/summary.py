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
from featherbench.teacher.config import DEFAULT_TEACHER


def top1_interval(layout: Layout, dataset: str, top1: float) -> list[float]:
    """Wilson's, at 95%. Images of one group may be alike, so each group counts once."""
    from scipy.stats import norm

    store = open_store(layout.dataset(dataset))
    rows = load_split(layout.split(dataset), store)["test"]
    n, z, p = len({store.groups[row] or row for row in rows}), norm.ppf(0.975), top1 / 100
    centre, reach = p + z * z / (2 * n), z * (p * (1 - p) / n + (z / (2 * n)) ** 2) ** 0.5
    return [float(100 * (centre + sign * reach) / (1 + z * z / n)) for sign in (-1, 1)]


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
