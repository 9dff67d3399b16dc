"""Costs measured on another machine: by a kit, a bundle or `profile`, or by another tool."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, note, some
from featherbench.core.resources import EAGER, RUNTIME_LABELS, resource
from featherbench.core.shape import ImageSize, InputShape, parse_size
from featherbench.profiling.records import EXTERNAL, Machine, Measurement, Profile
from featherbench.profiling.request import Subject
from featherbench.tables.read import Table, read_table


def load_target(
    name: str, path: Path, image_size: ImageSize, models: Mapping[str, Subject]
) -> Profile:
    """Read a target's latency and memory, refusing a model that was measured at another size.

    Names are matched to the study's ``models`` in any letter case, and a model that the file lacks
    gets a note. ``image_size`` is the study's usual one.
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


def _read(name: str, path: Path, image_size: ImageSize, models: Mapping[str, Subject]) -> Profile:
    if not path.is_file():
        raise FeatherbenchError(
            f"there is no file {path}. Give one written by a kit's `run.py --time --out FILE` or "
            "by `featherbench profile --out FILE`, or a table of model,latency_ms."
        )
    with path.open("rb") as file:
        is_profile = path.suffix.lower() == ".json" or b'"format_version":' in file.read(256)
    if is_profile:
        profile = Profile.load(path)
        # Static costs are the study's own, at its own head size.
        rows = [
            row.model_copy(update={"image_size": row.image_size or profile.image_size})
            for row in profile.measurements
            if resource(row.resource).kind != "static"
        ]
    else:
        rows = _latencies(read_table(path, ["model", "latency_ms"]), name, models)
        profile = Profile(image_size=image_size, machine=Machine(name=name), measurements=[])

    rows = [
        row
        for runtime in dict.fromkeys(row.runtime for row in rows)
        for row in _matched([row for row in rows if row.runtime == runtime], models, path)
    ]
    counts = Counter((row.model, row.scored_in, row.resource, row.image_size) for row in rows)
    if repeated := dict.fromkeys(model for (model, *_), count in counts.items() if count > 1):
        raise FeatherbenchError(
            f"{path} lists {some(repeated)} more than once. Keep one row for each model in each "
            "runtime of ours, and give each machine or setting a target of its own."
        )
    if all(row.value is None for row in rows):
        raise FeatherbenchError(f"{path} holds no latency. Measure the models on the target.")
    return profile.model_copy(update={"measurements": rows})


def _matched(
    rows: list[Measurement], models: Mapping[str, Subject], path: Path
) -> list[Measurement]:
    """Match each model to its rows at its own size.

    A variant with none takes its model's at that size.
    """
    wanted = {(network, shape.size) for network, shape in models.values()}
    matched = [row for row in rows if row.model not in models]
    for name, (network, shape) in models.items():
        named = [row for row in rows if row.model == name]
        own = [row for row in named if row.image_size in (None, shape.size)]
        own = own or [row for row in rows if (row.model, row.image_size) == (network, shape.size)]
        spare = [row.image_size for row in named if (name, row.image_size) not in wanted]
        if not own and spare and spare[0]:
            alike = [each.network for each in models.values() if each.shape == shape]
            again = "with a new `featherbench kit`"
            if named[0].scored_in == EAGER:
                names = " ".join(dict.fromkeys(alike))
                again = (
                    f"with `featherbench profile {names} --image-size {shape.pixels} --out FILE`"
                )
            raise FeatherbenchError(
                f'in {path}, "{name}" was measured at {InputShape.of(spare[0])}, and its input '
                f"here is {shape.pixels} px. Latency and memory depend on the size, so measure "
                f"again on the target, {again}."
            )
        matched += [row.model_copy(update={"model": name, "image_size": shape.size}) for row in own]
    return matched


def _latencies(table: Table, machine: str, models: Mapping[str, Subject]) -> list[Measurement]:
    known = [*(each.network for each in models.values()), *models]
    spelling = {model.casefold(): model for model in known}
    rows = []
    columns = (table.column("model"), table.numbers("latency_ms"), _sizes(table), _runtimes(table))
    for line, model, latency_ms, image_size, runtime in zip(table.lines, *columns, strict=True):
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
                model=model if model in known else spelling.get(model.casefold(), model),
                image_size=image_size,
                classes=None,
                machine=machine,
                runtime=runtime,
                resource="latency_ms",
                value=None if blank else float(latency_ms),
                reason="the target's table gives no latency" if blank else None,
            )
        )
    return rows


def _runtimes(table: Table) -> list[str]:
    if not table.has("runtime"):
        return [EXTERNAL] * len(table)
    known = {_letters(name): name for name in RUNTIME_LABELS}
    known |= {_letters(label): name for name, label in RUNTIME_LABELS.items()}
    cells = table.column("runtime")
    if unknown := dict.fromkeys(cell for cell in cells if cell and _letters(cell) not in known):
        note(
            f"{table.path}: the rows for {some(unknown)} go with the scores in PyTorch. For a "
            f"runtime's own scores, name one of {', '.join(RUNTIME_LABELS)}."
        )
    return [known.get(_letters(cell), EXTERNAL) for cell in cells]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _sizes(table: Table) -> list[ImageSize | None]:
    if not table.has("image_size"):
        return [None] * len(table)
    cells = table.column("image_size")
    if not any("x" in cell.lower() or "×" in cell for cell in cells):
        # Plain numbers, in any spelling that a spreadsheet gives them.
        cells = ["" if math.isnan(side) else f"{side:g}" for side in table.numbers("image_size")]
    sizes: list[ImageSize | None] = []
    for line, cell in zip(table.lines, cells, strict=True):
        try:
            sizes.append(parse_size(cell) if cell else None)
        except ValueError as error:
            raise FeatherbenchError(f"{table.path}, line {line}: {error}") from None
    return sizes
