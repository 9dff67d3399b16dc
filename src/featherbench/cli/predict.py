"""The commands that use a bundle: ``predict`` and ``evaluate``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from featherbench.cli.options import (
    AsJson,
    Precisions,
    Recalls,
    print_json,
    print_table,
    require_of,
)
from featherbench.cli.study import Columns, Labels
from featherbench.core.errors import FeatherbenchError, note, printable
from featherbench.core.terminal import progress

if TYPE_CHECKING:
    from featherbench.inference.evaluate import Against, PhotoResults
    from featherbench.runs.evaluation import Share


_MOST_IN_A_MATRIX = 12
_COMMONEST = 10


def predict_command(
    bundle: Annotated[Path, typer.Argument(help="A folder that `featherbench export` wrote.")],
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", readable=False, help="Images, or folders at any depth."),
    ],
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, and nothing else.")] = False,
    as_json: AsJson = False,
) -> None:
    """Label images with an exported model. Unreadable files are named, and the rest labelled."""
    from featherbench.inference.bundle import open_bundle
    from featherbench.inference.predict import print_labels

    print_labels(open_bundle(bundle), paths, as_csv, as_json, progress)


def evaluate_command(
    bundle: Annotated[Path, typer.Argument(help="A folder that `featherbench export` wrote.")],
    photos: Annotated[
        Path, typer.Argument(help="A folder of class folders, an archive of one, or a table.")
    ],
    against: Annotated[
        Path | None, typer.Option(metavar="BUNDLE", help="Another bundle, to compare with.")
    ] = None,
    recall: Recalls = None,
    precision: Precisions = None,
    labels: Labels = None,
    columns: Columns = None,
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Print each photo's label and answer as CSV.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Score a bundle on labelled photos that are new to it. Exit with 1 if it misses a requirement.

    --recall and --precision add to the bundle's own requirements, and move no threshold.
    """
    from featherbench.data.listing import Reading
    from featherbench.inference.evaluate import evaluate
    from featherbench.tables.write import csv_text

    if as_csv and as_json:
        raise FeatherbenchError("--csv and --json cannot be used together. Give one of them.")
    reading = Reading.from_flags(labels, columns)
    found = evaluate(bundle, photos, against, require_of(recall, precision), reading)
    if as_json:
        print_json(found.as_json())
    elif as_csv:
        rows = found.predictions
        print(
            csv_text(
                list(rows[0]) if rows else ["id", "label", "prediction"],
                [list(row.values()) for row in rows],
            ),
            end="",
        )
    else:
        _print_summary(found, bundle, against)
    for warning in found.warnings:
        note(f"warning: {warning}")
    for name, reason in found.unreadable.items():
        note(f"Cannot read {name}: {reason}.")
    if not found.met:
        if as_json or as_csv:
            note("\n".join(each.text for each in found.requirements if not each.met))
        raise typer.Exit(1)
    if found.unreadable:
        raise FeatherbenchError(
            f"{len(found.unreadable):,} of the photos cannot be read, and the scores leave them "
            "out. Repair or remove them."
        )


def _print_summary(found: "PhotoResults", bundle: Path, against: Path | None) -> None:
    if not (own := found.evaluation):
        unseen = f"both {bundle} and {against}" if against else bundle
        lines = [f"No photo here is new to {unseen}, so there is no score."]
        print(printable("\n".join([*lines, *(each.text for each in found.requirements)])))
        return
    total = own.accuracy
    lines = [
        f"{bundle} ({found.model}) is right on {total.hits:,} of {total.n:,} new photos: "
        f"{total.value:.1f}% (95% interval {_range(total)})."
    ]
    if found.unsure:
        rest = f", and right on {_percent(own.when_sure)}% of the rest" if own.when_sure.n else ""
        lines.append(f"It is unsure of {found.unsure:.1f}%{rest}.")
    if found.unfamiliar is not None:
        lines.append(f"It flags {found.unfamiliar:.1f}% as unlike its training photos.")
    lines += ["", *(each.text for each in found.requirements)]
    if not found.requirements:
        lines.append("Nothing is required of it. --recall CLASS=PERCENT checks a requirement.")
    if found.against:
        lines += ["", _comparison(found.against, against)]
    print(printable("\n".join(lines)), end="\n\n")

    other = found.against
    print_table(
        ["class", "photos", "recall (%)", "95% interval", "precision (%)"]
        + ([f"recall in {against} (%)"] if other else []),
        [
            [name, f"{share.n:,}", _percent(share), _range(share), _percent(own.precisions[name])]
            + ([_percent(other.evaluation.recalls[name])] if other else [])
            for name, share in own.recalls.items()
        ],
    )
    print()
    _print_confusion(own.classes, own.confusion.tolist())


def _comparison(other: "Against", folder: Path | None) -> str:
    from featherbench.stats.paired import seed_notes
    from featherbench.stats.variance import ALPHA

    result = other.comparison
    verdict = "These photos cannot tell the two apart, which does not show them to be equal."
    if result.p < ALPHA:
        verdict = f"It is {'more' if result.diff > 0 else 'less'} accurate than {folder}."
    # Two bundles are two trained models, so what other seeds would do is beside the point.
    verdict = " ".join([verdict, *(line for line in result.notes if line not in seed_notes(1, 1))])
    p = f"= {result.p:.3f}" if result.p >= 0.001 else "< 0.001"
    return (
        f"Against {folder} ({other.model}, {_percent(other.evaluation.accuracy)}%): "
        f"{result.diff:+.1f} points "
        f"(95% interval {result.ci_low:+.1f} to {result.ci_high:+.1f}, p {p}).\n{verdict}"
    )


def _print_confusion(classes: list[str], counts: list[list[int]]) -> None:
    rows = list(zip(classes, counts, strict=True))
    if len(classes) <= _MOST_IN_A_MATRIX:
        print_table(["is \\ called", *classes], [[name, *row] for name, row in rows])
        return
    mistakes = [
        (name, classes[at], count)
        for name, row in rows
        for at, count in enumerate(row)
        if count and classes[at] != name
    ]
    if mistakes:
        print("The commonest mistakes; --json has the whole confusion matrix.")
        print_table(["is", "called", "photos"], sorted(mistakes, key=lambda m: -m[2])[:_COMMONEST])


def _percent(share: "Share") -> str:
    return "not measured" if share.value is None else f"{share.value:.1f}"


def _range(share: "Share") -> str:
    return f"{share.ci_low:.1f} to {share.ci_high:.1f}" if share.n else ""
