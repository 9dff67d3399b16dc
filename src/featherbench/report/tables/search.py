"""The candidates that a search built, and what became of each."""

from featherbench.core.shape import InputShape
from featherbench.profiling.resources import resource
from featherbench.report.tables.table import Cells, Table, measured
from featherbench.report.wording import SCORES
from featherbench.runs.search import Search


def search_table(search: Search) -> Table:
    rows: list[Cells] = [
        {
            "Model": each.listed_as,
            "Input": InputShape.of(each.image_size).pixels,
            "Runtime": each.runtime or "",
            **{resource(name).heading: measured(each.costs.get(name)) for name in search.limits},
            "Probe": "" if each.probe is None else measured(each.probe),
            "Epochs": len(each.scores) or "",
            f"Validation {SCORES[search.score]}": measured(max(each.scores)) if each.scores else "",
            "Outcome": each.out or f"Finalist, as {each.name}.",
        }
        for each in search.finalists + search.others
    ]
    caption = " ".join(each.text for each in search.steps)
    return Table("search", "Candidates of the search", caption, rows)
