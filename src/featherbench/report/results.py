"""The analysis's results, with the look-ups that tables, figures and questions share."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from featherbench.analysis.costs import Costs
from featherbench.analysis.results import (
    Column,
    Correlation,
    Cost,
    Family,
    Frontier,
    FrontierPoint,
    PairRow,
    Point,
    Results,
    ScoreRow,
)
from featherbench.core.resources import EAGER, resource
from featherbench.core.shape import InputShape
from featherbench.core.study import SCHEDULES, Schedule
from featherbench.models.catalogue import CATALOGUE
from featherbench.report.names import short_names
from featherbench.report.wording import SCORES, listing, share

OLDER_MOBILENET, NEWER_MOBILENET = "mobilenetv3_small", "mobilenetv4"


class Group(NamedTuple):
    """One dataset and schedule. Models are compared only within a group."""

    dataset: str
    schedule: Schedule

    def __str__(self) -> str:
        return f"{self.dataset}, {self.schedule}"


@dataclass(frozen=True)
class StudyResults:
    results: Results

    @cached_property
    def short(self) -> dict[str, str]:
        """Each model's name in a figure."""
        return short_names({row.model: row.architecture for row in self.results.models})

    def short_label(self, point: Point) -> str:
        return self.short[point.model] + point.label.removeprefix(point.model)

    def point_label(self, point: FrontierPoint) -> str:
        """Name a point, with the share of resamples that put it on its frontier."""
        return self.short_label(point) + (f" [{share(point.support)}]" if point.support else "")

    @property
    def score_name(self) -> str:
        return SCORES[self.results.score]

    @property
    def several_seeds(self) -> bool:
        return len(self.results.seeds) > 1

    @property
    def spread_note(self) -> str:
        if self.several_seeds:
            return f"Mean ± standard deviation over {len(self.results.seeds)} seeds."
        return "One seed: training noise is not covered."

    @property
    def among(self) -> str:
        """One seed tells of the models that were trained, and not of their architectures."""
        return f"Among these {'' if self.several_seeds else 'trained '}models"

    @property
    def has_top5(self) -> bool:
        return any(row.test.top5 for row in self.results.scores)

    @cached_property
    def ranked(self) -> dict[Group, list[ScoreRow]]:
        """Each group's eager scores, with the highest test score first."""
        groups: dict[Group, list[ScoreRow]] = {
            Group(dataset.name, schedule): []
            for dataset in self.results.datasets
            for schedule in SCHEDULES
        }
        for row in sorted(self.results.scores, key=lambda r: -r.test.of(self.results.score).mean):
            if row.runtime == EAGER:
                groups[Group(row.dataset, row.schedule)].append(row)
        return {group: rows for group, rows in groups.items() if rows}

    @cached_property
    def comparable(self) -> list[Group]:
        """The groups with models to compare, or every group in a study that has no such one."""
        several = [group for group, rows in self.ranked.items() if len(rows) > 1]
        return several or list(self.ranked)

    @cached_property
    def years(self) -> dict[str, int]:
        """Without variants, whose sizes and recipes would pass for the effect of a year."""
        published = (row for row in self.results.models if row.model in CATALOGUE)
        return {row.model: row.year for row in published if row.year}

    @cached_property
    def inputs(self) -> dict[str, str]:
        """Each model's input size in words, with the height first."""
        return {row.model: InputShape.of(row.image_size).pixels for row in self.results.models}

    @property
    def inputs_note(self) -> str:
        sizes = sorted(set(self.inputs.values()), key=lambda text: (len(text), text))
        fit = {"stretch": "", "pad": ", padded to fit", "crop": ", cropped to fit"}
        order = " (height by width)" if any("x" in size for size in sizes) else ""
        return f"{listing(sizes)} px{order}{fit[self.results.image_fit]}"

    def input_cell(self, model: str) -> dict[str, str]:
        """Return a table's column of input sizes, in a study whose models differ in that."""
        return {"Input (px)": self.inputs[model]} if len(set(self.inputs.values())) > 1 else {}

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {column.name: column for column in self.results.columns}

    @cached_property
    def _costs(self) -> dict[tuple[str, str, str], Cost]:
        return {(cost.model, cost.resource, cost.runtime): cost for cost in self.results.costs}

    def cost(self, model: str, column: str, runtime: str = EAGER) -> Cost | None:
        return self._costs.get((model, column, runtime))

    def cost_of(self, point: Point, column: str) -> Cost:
        """Return a point's cost as a budget counts it.

        An exported model takes the counts of its network.
        """
        return self.all_costs.of(point, column)

    @cached_property
    def all_costs(self) -> Costs:
        return Costs(self.results.costs)

    def scores(self, group: Group, model: str) -> ScoreRow | None:
        return next((row for row in self.ranked.get(group, []) if row.model == model), None)

    def frontiers(self, group: Group, *, across_runtimes: bool = False) -> list[Frontier]:
        return [
            frontier
            for frontier in self.results.frontiers
            if (frontier.dataset, frontier.schedule) == group
            and (frontier.runtimes != [EAGER]) == across_runtimes
        ]

    def drawable(self, group: Group, *, across_runtimes: bool = False) -> list[Frontier]:
        """Return the measured frontiers over one resource."""
        frontiers = self.frontiers(group, across_runtimes=across_runtimes)
        return [f for f in frontiers if len(f.resources) == 1 and f.points]

    def correlations(self, family: Family) -> list[Correlation]:
        return [row for row in self.results.correlations if row.family == family]

    def pair(self, group: Group, a: str, b: str) -> PairRow | None:
        """Return a minus B, whichever way round the analysis took them."""
        for row in self.results.pairs:
            if (row.dataset, row.schedule) == group and {row.a, row.b} == {a, b}:
                return row if row.a == a else _reversed(row)
        return None


def _reversed(row: PairRow) -> PairRow:
    low, high = (None if end is None else 0.0 - end for end in (row.ci_high, row.ci_low))
    swapped = {"a": row.b, "b": row.a, "only_a": row.only_b, "only_b": row.only_a}
    negated = {"diff": 0.0 - row.diff, "ci_low": low, "ci_high": high}
    return row.model_copy(update=swapped | negated)


def frontier_name(frontier: Frontier) -> str:
    labels = [resource(name).label for name in frontier.resources]
    return labels[0] if len(labels) == 1 else "Joint: " + " + ".join(labels)


def members(frontier: Frontier) -> list[str]:
    """Return the points on a frontier, cheapest first."""
    return [p.label for p in sorted(frontier.points, key=lambda p: p.costs) if p.on_frontier]
