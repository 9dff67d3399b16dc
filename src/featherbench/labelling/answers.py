"""The teacher's own answers, as a table that is never mistaken for the user's labels."""

from pathlib import Path

from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import read_or_empty, write_text
from featherbench.data.listing import example_id
from featherbench.labelling.pool import Pool
from featherbench.labelling.sampling import Learner
from featherbench.labelling.table import HELD_OUT, Row
from featherbench.tables.write import csv_text

_COLUMNS = ("path", "prediction", "confidence")


def check_destination(file: Path, table: Path) -> None:
    is_ours = read_or_empty(file).partition("\n")[0] == ",".join(_COLUMNS)
    if file.resolve() == table.resolve() or (file.exists() and not is_ours):
        raise FeatherbenchError(f"--predictions would overwrite {file}. Give another name.")


def write_answers(pool: Pool, file: Path, table_folder: Path) -> int:
    """Answer for each photo with no label, but those that wait for one to be scored on."""
    if not (learner := Learner.fit(pool.album, pool.training, tuned=True)):
        raise FeatherbenchError("The teacher needs training labels of two classes to answer.")
    rows = [
        (
            example_id(table_folder / path, file.absolute().parent),
            learner.answers[at],
            f"{learner.chances[at].max():.3f}",
        )
        for path, at in sorted(pool.album.position.items())
        if not (row := pool.rows.get(path, Row())).label and row.split not in HELD_OUT
    ]
    write_text(file, csv_text(_COLUMNS, rows))
    return len(rows)
