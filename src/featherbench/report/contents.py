"""Which figures and tables the report holds, in the order that it shows them."""

from dataclasses import dataclass

from featherbench.core.layout import Layout
from featherbench.core.runtimes import EAGER
from featherbench.report.advice import Advice, advise
from featherbench.report.curves import Curve
from featherbench.report.decision import Decision
from featherbench.report.figures.choice import choice_charts, learning_charts
from featherbench.report.figures.forest import pairs_chart, runtimes_chart, teaching_chart
from featherbench.report.figures.learning import mobilenet_chart, schedule_charts
from featherbench.report.figures.ranks import rank_charts
from featherbench.report.figures.search import search_chart
from featherbench.report.figures.style import Chart
from featherbench.report.figures.tradeoffs import frontier_charts, year_chart
from featherbench.report.findings import Findings
from featherbench.report.mistakes import Picture, mistake_pictures
from featherbench.report.published import published_table
from featherbench.report.questions import accuracy, efficiency, teaching
from featherbench.report.questions.conclusion import Conclusion
from featherbench.report.tables import comparisons, costs, provenance, scores
from featherbench.report.tables.search import search_table
from featherbench.report.tables.shipped import (
    Matrix,
    choices_table,
    confusion_matrix,
    requirements_table,
    shipped_table,
)
from featherbench.report.tables.table import Table
from featherbench.runs.search import Search


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    charts: list[Chart]
    tables: list[Table]
    answer: Conclusion | None = None
    needs_figure: bool = False

    @property
    def applies(self) -> bool:
        """Whether the page shows it. Its tables are saved either way."""
        if self.answer or any(chart.figure for chart in self.charts):
            return True
        return not self.needs_figure and any(table.rows for table in self.tables)


@dataclass(frozen=True)
class Case:
    """A decision, with all that the page shows for it."""

    decision: Decision
    advice: Advice
    frontiers: list[Chart]
    choices: Table
    matrix: Matrix
    classes: Table
    requirements: Table
    mistakes: list[Picture]
    learning: list[Chart]


def case(
    layout: Layout,
    findings: Findings,
    decision: Decision,
    curves: list[Curve],
    colours: dict[str, str],
) -> Case:
    return Case(
        decision,
        advise(findings, decision),
        choice_charts(findings, decision, colours),
        choices_table(findings, decision),
        confusion_matrix(decision.outcome),
        shipped_table(decision),
        requirements_table(decision),
        mistake_pictures(layout, decision),
        learning_charts(findings, decision, curves, colours),
    )


def conclusions(findings: Findings) -> list[Conclusion]:
    """The answers to those of the paper's questions that the study has the runs for."""
    found = [
        accuracy.newer_is_better(findings),
        accuracy.pretrained_models(findings),
        efficiency.efficient_models(findings),
        efficiency.predictors(findings),
        accuracy.schedules(findings),
        accuracy.mobilenets(findings),
    ]
    return [conclusion for conclusion in found if conclusion]


def sections(
    findings: Findings,
    curves: list[Curve],
    colours: dict[str, str],
    *,
    published: bool,
    search: Search | None = None,
) -> list[Section]:
    found = [
        Section("scores", "Scores", [], [scores.scores_table(findings)]),
        Section(
            "year",
            "Release year",
            [year_chart(findings, colours)],
            [scores.years_table(findings)],
            needs_figure=True,
        ),
        Section(
            "frontiers",
            "Frontiers",
            frontier_charts(findings, colours, across_runtimes=False),
            [
                costs.membership_table(findings, across_runtimes=False),
                costs.resources_table(findings),
            ],
        ),
        Section(
            "latency",
            "Latency",
            rank_charts(findings, colours),
            [
                costs.latency_table(findings),
                costs.ranks_table(findings),
                comparisons.spearman_table(findings),
            ],
        ),
        Section(
            "schedules",
            "Schedules",
            list(schedule_charts(findings, curves, colours)),
            [scores.schedules_table(findings), comparisons.gains_table(findings)],
        ),
        Section(
            "pairs",
            "Model against model",
            [pairs_chart(findings), mobilenet_chart(findings, curves, colours)],
            [comparisons.pairs_table(findings)],
        ),
        Section("budgets", "Budgets", [], [costs.budgets_table(findings)]),
    ]
    if set(findings.results.runtimes) - {EAGER}:
        charts = frontier_charts(findings, colours, across_runtimes=True)
        tables = [
            scores.runtimes_table(findings),
            comparisons.changes_table(findings),
            costs.membership_table(findings, across_runtimes=True),
        ]
        charts, answer = [runtimes_chart(findings), *charts], efficiency.runtimes(findings)
        found.append(Section("runtimes", "Runtimes", charts, tables, answer))
    if EAGER not in findings.results.runtimes:  # What the study ranks comes before the paper's.
        found.sort(key=lambda section: section.name not in ("scores", "budgets", "runtimes"))
    if search:
        found.insert(0, Section("search", "Search", [search_chart(search)], [search_table(search)]))
    if findings.results.teachers:
        charts, tables = [teaching_chart(findings)], [comparisons.teaching_table(findings)]
        found.insert(0, Section("teaching", "Teaching", charts, tables, teaching.gains(findings)))
    if published:
        found.append(Section("published", "Published figures", [], [published_table(findings)]))
    origins = [
        provenance.datasets_table(findings),
        provenance.models_table(findings),
        provenance.machines_table(findings),
        provenance.runs_table(findings),
    ]
    return [*found, Section("provenance", "Provenance", [], origins)]
