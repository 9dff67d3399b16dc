"""The ``label`` command."""

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from featherbench.cli.demo import NoBrowser, Port
from featherbench.cli.study import Columns, Labels
from featherbench.core.errors import FeatherbenchError, note, printable

if TYPE_CHECKING:
    from featherbench.labelling.labeller import Labeller

_MOST_NAMED, _FEWEST_TO_TRAIN = 10, 20


def label_command(
    photos: Annotated[Path, typer.Argument(help="A folder of photos, at any depth.")],
    out: Annotated[
        Path, typer.Option(metavar="TABLE", help="The CSV of labels to make, or to go on with.")
    ],
    rows: Annotated[
        int | None,
        typer.Option(
            "--next", metavar="N", min=1, help="Add N rows to label in another tool, and exit."
        ),
    ] = None,
    bundle: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also pick the photos that this model has trouble with."),
    ] = None,
    predictions: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write the teacher's answers on the other photos here, and exit."
        ),
    ] = None,
    labels: Labels = None,
    column: Columns = None,
    port: Port = None,
    no_browser: NoBrowser = False,
) -> None:
    """Label photos in your browser, starting with those that teach the most."""
    from featherbench.data.listing import Reading
    from featherbench.labelling.answers import check_destination, write_answers
    from featherbench.labelling.start import open_labeller

    has_page = not (rows or predictions)
    if port and not has_page:
        raise FeatherbenchError("--next and --predictions serve nothing, so they take no --port.")
    if predictions:
        check_destination(predictions, out)
    reading = Reading.from_flags(labels, column)
    labeller = open_labeller(photos, out, reading=reading, bundle=bundle, to_show=has_page)
    if has_page:
        from featherbench.web.label import label_app
        from featherbench.web.server import serve

        with labeller.reading():
            serve(label_app(labeller, photos), port, not no_browser)
    else:
        labeller.intake.read_all()
        if rows:
            _add_rows(labeller, rows)
        if predictions:
            count = write_answers(labeller.pool(), predictions, labeller.table.folder)
            print(printable(f"Wrote the teacher's answers on {count:,} photos to {predictions}."))
        if (curve := labeller.curve()).points:
            print(printable(curve.text))
    _sum_up(labeller, photos, out, bundle)


def _add_rows(labeller: "Labeller", count: int) -> None:
    splits = Counter(row.split for row in labeller.add_waiting(count).values())
    if not splits:
        print("No photo is left to label.")
        return
    print(
        printable(
            f"Added {splits.total():,} rows to {labeller.table.file}: {splits['train']:,} chosen "
            f"for training, and {splits['val'] + splits['test']:,} random for validation and the "
            f"test.{' No other photo is left.' * (splits.total() < count)} Fill in their labels."
        )
    )


def _sum_up(labeller: "Labeller", photos: Path, out: Path, bundle: Path | None) -> None:
    from featherbench.report.wording import listing

    state = labeller.state()
    for each in state["unreadable"][:_MOST_NAMED]:
        note(f'Skipped "{each["path"]}": {each["reason"]}.')
    if state["unreadable_count"] > _MOST_NAMED:
        note(f"Skipped {state['unreadable_count'] - _MOST_NAMED:,} more, which the page lists.")
    for text in (text for text in state["notes"] if text not in labeller.table.notes):
        note(text)
    counts, classes = state["counts"], state["classes"]
    note(
        f"{out} has {counts['train']:,} training, {counts['val']:,} validation and "
        f"{counts['test']:,} test labels, and {counts['waiting']:,} rows that wait for one."
    )
    if classes:
        sizes = (f"{each['name']} ({each['train'] + each['held_out']:,})" for each in classes)
        note(f"Classes: {listing(sizes, 50)}.")
    if classes[1:] and counts["train"] >= _FEWEST_TO_TRAIN:
        study = bundle.parent if bundle and (bundle.parent / "params.yaml").exists() else "study"
        command = ["featherbench", "auto", out, "--unlabelled", photos, "--out", study]
        note(f"To train or update a model: {shlex.join(map(str, command))}")
