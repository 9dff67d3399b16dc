"""A search in a study: its data prepared through DVC, and its result written where DVC reads it."""

import shlex
from contextlib import chdir, suppress
from typing import Any

from filelock import FileLock, Timeout

from featherbench.core.errors import FeatherbenchError, note, some
from featherbench.core.layout import Layout
from featherbench.core.study import SCHEDULES
from featherbench.pipeline.finalists import placeholders, write_finalists
from featherbench.pipeline.settings import Settings
from featherbench.pipeline.stages import prepare_dataset
from featherbench.search.account import fate_of
from featherbench.search.run import Order, Outcome, run_search


def search_study(layout: Layout, order: Order) -> dict[str, Any]:
    """Say what was done on standard error, and return what ``search --json`` prints."""
    layout.scratch.mkdir(exist_ok=True)
    try:
        with FileLock(layout.scratch / "search.lock", timeout=0), chdir(layout.root):
            return _search(layout, order)
    except Timeout:
        raise FeatherbenchError("Another search is running in this study. Wait for it.") from None
    except KeyboardInterrupt:
        note("Stopped. The work so far is kept: run the same command to go on.")
        raise


def _search(layout: Layout, order: Order) -> dict[str, Any]:
    settings = Settings.load(layout.root)
    leaving = placeholders(layout, settings)
    staying: dict[str, list[str]] = {
        schedule: [name for name in settings.study.models_of(schedule) if name not in leaving]
        for schedule in SCHEDULES
    }
    params = settings.model_copy(update={"study": settings.study.model_copy(update=staying)})
    outcome = run_search(layout, params, order, lambda: prepare_dataset(layout, order.dataset))
    found = {
        "finalists": [],
        "unavailable": [
            {"model": name, "reason": why} for name, why in outcome.unavailable.items()
        ],
        "kit": outcome.kit and str(outcome.kit),
    }
    if not (search := outcome.search):
        note(_kit_steps(outcome, layout))
        return found

    dropped = write_finalists(layout, search, outcome.variants, outcome.targets)
    for step in search.steps:
        note(step.text)
    if missing := outcome.unavailable:
        note(f"{len(missing):,} checkpoint(s) could not be had: {some(missing, 3)}.")
    for name in dict.fromkeys([*settings.search.candidates, *settings.search.named]):
        with suppress(FeatherbenchError):
            model, (line, *_) = next(iter(fate_of(name, layout).items()))
            if model not in (each.listed_as for each in search.finalists):
                note(f"{name} is out. {line if model == name else f'{model}: {line}'}")
    if dropped:
        note(f"Took {some(dropped, 9)} out of the study in params.yaml.")
    finalists = [each.model_dump(mode="json") | {"costs": each.costs} for each in search.finalists]
    kept = search.model_dump(mode="json", exclude={"axis", "ruled_out", "untried"})
    return found | kept | {"finalists": finalists}


def _kit_steps(outcome: Outcome, layout: Layout) -> str:
    lines = [f"The limits are on another machine, so the candidates are packed in {outcome.kit}."]
    for target, file in outcome.targets.items():
        lines += [
            f"Copy that folder to {target}. Its README.md says what to install. In it, run:",
            f"  python run.py --time --out ../{shlex.quote(target)}.json",
            f"Copy that file back as {layout.user_path(file)}.",
        ]
    return "\n".join([*lines, "Then run this command again."])
