"""``featherbench profile``"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from featherbench.cli.options import AsJson, print_json, print_table
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.layout import Layout
from featherbench.core.shape import ImageSize, InputShape, parse_size

if TYPE_CHECKING:
    from featherbench.profiling.records import Measurement, Profile
    from featherbench.profiling.request import Subject

_USUAL_SIDE = 224


def profile_command(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL",
            help="One of the nine, a timm or torchvision name, module:function, or a variant.",
        ),
    ],
    image_size: Annotated[
        str | None,
        typer.Option(metavar="SIZE", show_default="224", help="The input's side, or HEIGHTxWIDTH."),
    ] = None,
    num_classes: Annotated[
        int, typer.Option(min=1, max=100_000, help="The size of the head.")
    ] = 200,
    threads: Annotated[
        list[int] | None,
        typer.Option(min=1, show_default="1 and 4", help="A CPU thread count. Repeat for more."),
    ] = None,
    static: Annotated[bool, typer.Option("--static", help="Count only; time nothing.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="Also write a file to list under a study's targets."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure models' size, latency and memory on this machine, at batch 1."""
    from featherbench.core.config import ProfileConfig
    from featherbench.profiling.records import caveats, uncounted_operators
    from featherbench.profiling.stage import profile_models

    if static and (out or threads):
        raise FeatherbenchError(
            f"--static times nothing, and {'--out' if out else '--threads'} is for timings. "
            "Leave one of them out."
        )
    if out:
        _check_destination(out)
    config = ProfileConfig(threads=list(dict.fromkeys(threads))) if threads else ProfileConfig()
    try:
        size = None if image_size is None else parse_size(image_size)
    except ValueError as error:
        raise FeatherbenchError(f"--image-size: {error}") from None
    subjects, size = _subjects(models, size)
    profile = profile_models(subjects, num_classes, size, config, static_only=static)
    if as_json:
        print_json(_json_rows(profile))
    else:
        sizes = dict.fromkeys(each.shape.pixels for each in subjects.values())
        print(f"{', '.join(sizes)} px, {num_classes} classes, batch 1, on {profile.machine.name}")
        _print_costs(profile, subjects)
    for line in (*uncounted_operators(profile), *caveats(profile)):
        note(line)
    if out:
        profile.save(out)
        note(f"Wrote {out}. List it under targets in a study's params.yaml.")


def _subjects(names: list[str], size: ImageSize | None) -> "tuple[dict[str, Subject], ImageSize]":
    """Return the models to profile, and the default image size.

    A study's variant has its own size, and the models beside one have the study's by default.
    """
    from featherbench.core.config import Config
    from featherbench.core.params import read_params
    from featherbench.profiling.request import Subject
    from featherbench.profiling.stage import subjects_of

    content, own = {}, {}
    with suppress(FeatherbenchError):
        content = read_params(Layout.find().root / "params.yaml")
    if isinstance(variants := content.get("variants"), dict) and variants.keys() & set(names):
        config = Config.parse(content)
        own, size = subjects_of(config, variants.keys() & set(names)), size or config.image_size
    size = size or _USUAL_SIDE
    return {name: own.get(name) or Subject(name, InputShape.of(size)) for name in names}, size


def _check_destination(out: Path) -> None:
    """Fail now, not after minutes of timing, and replace nothing but an earlier profile."""
    from featherbench.profiling.records import Profile

    out.parent.mkdir(parents=True, exist_ok=True)
    if not out.exists():
        out.touch()
        out.unlink()
        return
    try:
        Profile.load(out)
    except FeatherbenchError:
        raise FeatherbenchError(
            f"{out} exists and is not a profile. Give --out another name, or remove that file."
        ) from None


def _json_rows(profile: "Profile") -> list[dict[str, object]]:
    from featherbench.profiling.records import wide

    rows: list[dict[str, object]] = []
    for model, costs in wide(profile).items():
        own = [row for row in profile.measurements if row.model == model]
        rows.append(
            {
                "model": model,
                "image_size": own[0].image_size,
                **costs,
                "machine": profile.machine.name,
                "uncounted": next(row.uncounted for row in own if row.resource == "gmacs"),
                "spread": {row.resource: row.spread for row in own if row.rounds},
                "noisy": [row.resource for row in own if row.noisy],
                "not_measured": {row.resource: row.reason for row in own if row.value is None},
            }
        )
    return rows


def _print_costs(profile: "Profile", subjects: "dict[str, Subject]") -> None:
    """Print the table of costs.

    Without a GPU, the five GPU columns are left to the notes, which give the reason.
    """
    cells = {(row.model, row.resource): _cell(row) for row in profile.measurements}
    columns = dict.fromkeys(
        row.resource for row in profile.measurements if row.value is not None or row.threads
    )
    print_table(
        ["model", "input", *columns],
        (
            [name, f"{each.shape.pixels} px", *(cells[name, column] for column in columns)]
            for name, each in subjects.items()
        ),
    )


def _cell(row: "Measurement") -> str:
    if row.value is None:
        return "not measured"
    if row.resource == "params":
        return f"{row.value:,.0f}"
    if row.p95 is None:
        return f"{row.value:.4g}"
    spread = "" if row.spread is None else f", spread {row.spread:.0%}"
    return f"{row.value:.4g} (p95 {row.p95:.4g}{spread}{', noisy' if row.noisy else ''})"
