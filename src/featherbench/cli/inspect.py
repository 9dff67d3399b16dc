"""``featherbench inspect``."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from featherbench.cli.init import Columns, Labels
from featherbench.cli.output import AsJson, print_json, print_table
from featherbench.core.errors import printable

if TYPE_CHECKING:
    from featherbench.data.inspection import Inspection

_SIZES_SHOWN = 4


def command(
    path: Annotated[
        Path, typer.Argument(help="A folder of images, a zip or tar of one, or a table of labels.")
    ],
    teacher: Annotated[
        bool,
        typer.Option("--teacher", help="List the labels that a large pretrained model doubts."),
    ] = False,
    labels: Labels = None,
    columns: Columns = None,
    as_json: AsJson = False,
) -> None:
    """Show what a dataset holds, and what is wrong with it."""
    from featherbench.data.inspection import inspect_source
    from featherbench.data.listing import Reading

    reading = Reading.from_flags(labels, columns)
    found, suspects = inspect_source(path, reading), None
    if teacher:
        from featherbench.teacher.suspects import suspects_in

        suspects = suspects_in(path, reading)
    if as_json:
        listed = None if suspects is None else [each.model_dump() for each in suspects]
        print_json(asdict(found) | {"suspects": listed})
        return
    _print(found)
    if suspects is not None:
        print(f"Labels that the teacher doubts, most doubtful first: {len(suspects) or 'none'}")
    if suspects:
        print_table(
            ["image", "label", "suggested", "the label's chance"],
            ([each.id, each.label, each.suggested, f"{each.chance:.1%}"] for each in suspects),
        )
        print("Look at each one, and correct those that are wrong. Nothing was changed.")


def _print(found: "Inspection") -> None:
    print(f"{found.images:,} images in {len(found.classes):,} classes ({found.kind})")
    print(printable(found.reading), end="\n\n")
    print_table(
        ["class", "images", *found.splits],
        (
            [name, count, *(split.get(name, 0) for split in found.splits.values())]
            for name, count in found.classes.items()
        ),
    )
    if found.imbalance:
        sizes = [f"{size} ({count:,})" for size, count in found.sizes.items()]
        rest = f" and {len(sizes) - _SIZES_SHOWN:,} more" if sizes[_SIZES_SHOWN:] else ""
        print(f"\nSizes: {', '.join(sizes[:_SIZES_SHOWN])}{rest}")
        print(f"Imbalance: the largest class is {found.imbalance:.2f} times the smallest")
    if found.groups:
        print(f"Groups: {found.groups:,}")
    for title, lines in {
        "Unreadable": [f"{name}: {reason}" for name, reason in found.reasons.items()],
        "Duplicates": [" = ".join(ids) for ids in found.duplicates],
        "Near-copies": [" ~ ".join(ids) for ids in found.near_duplicates],
        "Conflicting labels": [" = ".join(ids) for ids in found.conflicts],
        "Notes": found.notes,
        "Problems that stop a study": "\n".join(found.problems).splitlines(),
    }.items():
        print(printable(f"{title}:" + ("".join(f"\n  {line}" for line in lines) or " none")))
