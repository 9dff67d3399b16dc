"""Costs measured on another machine: our own profile of it, or another tool's latencies."""

import math
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, note, some
from featherbench.profiling.records import Machine, Measurement, Profile
from featherbench.profiling.resources import resource
from featherbench.tables.read import Table, read_table


def load_target(name: str, path: Path, image_size: int, models: Sequence[str] = ()) -> Profile:
    """Read a target's latency and memory, refusing a file made for another image size.

    Given the study's ``models``, names are matched to them in any letter case, and a model that
    the file lacks gets a note.
    """
    try:
        profile = _read(name, path, image_size, models)
    except FeatherbenchError as error:
        raise FeatherbenchError(f"params.yaml: targets.{name}: {error}") from None
    listed = {row.model for row in profile.measurements}
    for model in models:
        if model not in listed:
            near = get_close_matches(model, sorted(listed.difference(models)), n=1, cutoff=0.8)
            hint = f' It has "{near[0]}": rename that if they are the same.' if near else ""
            note(f'targets.{name}: {path} has no "{model}", so it is not measured there.{hint}')
    return profile


def _read(name: str, path: Path, image_size: int, models: Sequence[str]) -> Profile:
    if not path.is_file():
        raise FeatherbenchError(
            f"there is no file {path}. Give one written by `featherbench profile --out FILE`, or "
            "a table of model,latency_ms."
        )
    with path.open("rb") as file:
        is_profile = path.suffix.lower() == ".json" or b'"format_version":' in file.read(256)
    if is_profile:
        profile = Profile.load(path)
        _check_image_size(path, profile.image_size, image_size, models)
        # Static costs are the study's own, at its own head size.
        rows = [row for row in profile.measurements if resource(row.resource).kind != "static"]
        profile = profile.model_copy(update={"measurements": rows})
    else:
        table = read_table(path, ["model", "latency_ms"])
        for size in table.numbers("image_size") if table.has("image_size") else ():
            if not math.isnan(size):
                _check_image_size(path, size, image_size, models)
        rows = _latencies(table, name, models)
        profile = Profile(image_size=image_size, machine=Machine(name=name), measurements=rows)

    counts = Counter((row.model, row.resource) for row in rows)
    if repeated := dict.fromkeys(model for (model, _), count in counts.items() if count > 1):
        raise FeatherbenchError(
            f"{path} lists {some(repeated)} more than once. Keep one row for each model, and "
            "give each machine or setting a target of its own."
        )
    if all(row.value is None for row in rows):
        raise FeatherbenchError(f"{path} holds no latency. Measure the models on the target.")
    return profile


def _check_image_size(path: Path, found: float, wanted: int, models: Sequence[str]) -> None:
    if found != wanted:
        raise FeatherbenchError(
            f"{path} was measured at {found:g} px, and this study's image size is {wanted} px. "
            "Latency and memory depend on the size, so measure again on the target: `featherbench "
            f"profile {' '.join(models) or 'MODEL...'} --image-size {wanted} --out FILE`."
        )


def _latencies(table: Table, machine: str, models: Sequence[str]) -> list[Measurement]:
    spelling = {model.casefold(): model for model in models}
    rows = []
    cells = zip(table.lines, table.column("model"), table.numbers("latency_ms"), strict=True)
    for line, model, latency_ms in cells:
        if not model:
            raise FeatherbenchError(f"{table.path}, line {line}: no model is named. Add its name.")
        if latency_ms <= 0:
            raise FeatherbenchError(
                f'{table.path}, line {line}: the latency of "{model}" is {latency_ms:g}. Give '
                "milliseconds above zero, or leave the cell blank if it was not measured."
            )
        blank = math.isnan(latency_ms)
        rows.append(
            Measurement(
                model=model if model in models else spelling.get(model.casefold(), model),
                classes=None,
                machine=machine,
                runtime="external",
                resource="latency_ms",
                value=None if blank else float(latency_ms),
                reason="the target's table gives no latency" if blank else None,
            )
        )
    return rows
