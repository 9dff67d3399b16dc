"""The two pages, each one file with no script and nothing to fetch.

``report.html`` is for passing on. Whatever shows or names a photo belongs in ``photos.html``.
"""

import base64
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from featherbench.analysis.results import Results
from featherbench.core.layout import Layout, without_folders
from featherbench.core.resources import EAGER
from featherbench.report import questions, wording
from featherbench.report.advice import Advice, advise
from featherbench.report.decision import Decision, mistake_pictures, suspect_pictures
from featherbench.report.figures.choice import choice_charts, learning_charts, search_chart
from featherbench.report.figures.study import (
    frontier_charts,
    mobilenet_chart,
    pairs_chart,
    rank_charts,
    runtimes_chart,
    schedule_charts,
    teaching_chart,
    year_chart,
)
from featherbench.report.figures.style import DPI, Chart
from featherbench.report.plot_data import Curve
from featherbench.report.published import CITATION, published_table
from featherbench.report.questions import Conclusion
from featherbench.report.results import StudyResults
from featherbench.report.tables import costs, scores
from featherbench.report.tables.shipped import (
    Matrix,
    choices_table,
    confusion_matrix,
    requirements_table,
    search_table,
    shipped_table,
    tradeoff_table,
)
from featherbench.report.tables.table import ReportTable
from featherbench.runs.search import Search
from featherbench.runs.verdict import HEADINGS


@dataclass(frozen=True)
class PageSection:
    name: str
    title: str
    charts: list[Chart]
    tables: list[ReportTable]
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
    choices: ReportTable
    matrix: Matrix
    classes: ReportTable
    requirements: list[ReportTable]
    learning: list[Chart]


def case(
    study: StudyResults,
    decision: Decision,
    curves: list[Curve],
    colours: dict[str, str],
) -> Case:
    return Case(
        decision,
        advise(study, decision),
        choice_charts(study, decision, colours),
        choices_table(study, decision),
        confusion_matrix(decision.evaluation),
        shipped_table(decision),
        [t for t in (requirements_table(decision), tradeoff_table(decision)) if t.rows],
        learning_charts(study, decision, curves, colours),
    )


def conclusions(study: StudyResults) -> list[Conclusion]:
    """Answer those of the paper's questions that the study has the runs for."""
    found = [
        questions.newer_is_better(study),
        questions.pretrained_models(study),
        questions.efficient_models(study),
        questions.predictors(study),
        questions.schedules(study),
        questions.mobilenets(study),
    ]
    return [conclusion for conclusion in found if conclusion]


def sections(
    study: StudyResults,
    curves: list[Curve],
    colours: dict[str, str],
    *,
    published: bool,
    search: Search | None = None,
) -> list[PageSection]:
    found = [
        PageSection("scores", "Scores", [], [scores.scores_table(study)]),
        PageSection(
            "year",
            "Release year",
            [year_chart(study, colours)],
            [scores.years_table(study)],
            needs_figure=True,
        ),
        PageSection(
            "frontiers",
            "Frontiers",
            frontier_charts(study, colours, across_runtimes=False),
            [
                costs.membership_table(study, across_runtimes=False),
                costs.resources_table(study),
            ],
        ),
        PageSection(
            "latency",
            "Latency",
            rank_charts(study, colours),
            [
                costs.latency_table(study),
                costs.ranks_table(study),
                scores.spearman_table(study),
            ],
        ),
        PageSection(
            "schedules",
            "Schedules",
            list(schedule_charts(study, curves, colours)),
            [scores.schedules_table(study), scores.gains_table(study)],
        ),
        PageSection(
            "pairs",
            "Model against model",
            [pairs_chart(study), mobilenet_chart(study, curves, colours)],
            [scores.pairs_table(study)],
        ),
        PageSection("budgets", "Budgets", [], [costs.budgets_table(study)]),
    ]
    if set(study.results.runtimes) - {EAGER}:
        charts = frontier_charts(study, colours, across_runtimes=True)
        tables = [
            scores.runtimes_table(study),
            scores.changes_table(study),
            costs.membership_table(study, across_runtimes=True),
        ]
        charts, answer = [runtimes_chart(study), *charts], questions.runtimes(study)
        found.append(PageSection("runtimes", "Runtimes", charts, tables, answer))
    if EAGER not in study.results.runtimes:  # What the study ranks comes before the paper's.
        found.sort(key=lambda section: section.name not in ("scores", "budgets", "runtimes"))
    if search:
        found.insert(
            0, PageSection("search", "Search", [search_chart(search)], [search_table(search)])
        )
    if study.results.teachers:
        charts, tables = [teaching_chart(study)], [scores.teaching_table(study)]
        found.insert(0, PageSection("teaching", "Teaching", charts, tables, questions.gains(study)))
    if published:
        found.append(PageSection("published", "Published figures", [], [published_table(study)]))
    origins = [
        scores.datasets_table(study),
        scores.models_table(study),
        scores.machines_table(study),
        scores.runs_table(study),
    ]
    return [*found, PageSection("provenance", "Provenance", [], origins)]


_PAGE_DPI = 96
_NOTHING_TO_SHIP = f"{HEADINGS['unfit']}: no model could be exported."


def render_page(
    study: StudyResults,
    cases: list[Case],
    sections: list[PageSection],
    pictures: Mapping[str, bytes],
    *,
    paper: bool,
) -> str:
    """Render the report as HTML.

    ``pictures`` holds each drawn chart's PNG. With ``paper``, the paper's questions lead.
    """
    classes = (name for row in study.results.datasets for name in row.classes)
    like_paths = [name for name in classes if without_folders(name) != name]

    def shareable(value: object) -> object:
        """Keep the user's folders out of a library's message or a checkpoint's source."""
        if type(value) is str and not any(name in value for name in like_paths):
            return without_folders(value)
        return value

    environment = _environment(shareable)
    environment.globals.update(pictures=pictures)
    return environment.get_template("report.html").render(
        verdict=cases[0].advice.trust if cases else _NOTHING_TO_SHIP,
        study=study,
        results=study.results,
        conclusions=conclusions(study),
        cases=cases,
        sections=[section for section in sections if section.applies],
        paper=paper,
        citation=CITATION,
    )


def render_photos(layout: Layout, results: Results, decisions: list[Decision]) -> str:
    """Render the page of mistakes, doubted labels and notes that name files."""
    notes = {row.name: list(row.notes) for row in results.datasets}
    for row in results.teachers:
        notes[row.dataset] += row.notes
    page = _environment().get_template("photos.html")
    return page.render(
        mistakes=[(each, mistake_pictures(layout, each)) for each in decisions],
        suspects=[(row, suspect_pictures(layout, row)) for row in results.teachers if row.suspects],
        notes=notes,
    )


def _environment(finalize: Callable[[object], object] | None = None) -> Environment:
    environment = Environment(
        loader=PackageLoader("featherbench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["png"] = _data_url
    environment.filters["width"] = _width_px
    environment.globals.update(wording=wording)
    return environment


def _width_px(png: bytes) -> int:
    return round(Image.open(io.BytesIO(png)).width * _PAGE_DPI / DPI)


def _data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
