"""The ``report`` stage: everything under ``plots/``, from the analysis's results."""

import warnings
from pathlib import Path

import matplotlib

from featherbench.analysis.results import RESULTS_FILE, Results
from featherbench.core.config import Config
from featherbench.core.errors import note
from featherbench.core.files import atomic_folder, write_text
from featherbench.core.layout import Layout
from featherbench.report.decision import load_decisions
from featherbench.report.dvc_plots import write_page_template
from featherbench.report.figures.style import RC, missing_letters, model_colours, save
from featherbench.report.page import case, render_page, render_photos, sections
from featherbench.report.plot_data import load_curves, write_plot_data
from featherbench.report.results import StudyResults
from featherbench.report.tables.scores import class_table
from featherbench.runs.search import SearchInput


def report(layout: Layout) -> Path:
    """Write the figures, tables and plot data, and both pages. Return the report's path."""
    published = Config.load(layout.root).analysis.published
    results = Results.load(layout.analysis / RESULTS_FILE)
    study, curves = StudyResults(results), load_curves(layout, results)
    search = SearchInput.load(layout.search_input).search if layout.search_input.exists() else None
    decisions = load_decisions(layout, results, search)
    colours = model_colours(row.model for row in results.models)

    if letters := missing_letters([*colours, *(row.name for row in results.datasets)]):
        note(f'The font of the figures lacks "{letters}". Rename in params.yaml to avoid boxes.')

    with (
        matplotlib.rc_context(RC),
        warnings.catch_warnings(),
        atomic_folder(layout.plots / "figures") as folder,
    ):
        if letters:
            warnings.filterwarnings("ignore", "Glyph .* missing")
        cases = [case(study, each, curves, colours) for each in decisions]
        contents = sections(study, curves, colours, published=published, search=search)
        charts = [chart for each in cases for chart in each.frontiers + each.learning]
        charts += [chart for section in contents for chart in section.charts]
        pictures = {
            chart.name: save(chart.figure, folder, chart.name).read_bytes()
            for chart in charts
            if chart.figure
        }
    with atomic_folder(layout.plots / "tables") as folder:
        for table in [
            *(table for each in cases for table in (each.choices, each.classes)),
            *(table for each in cases for table in each.requirements),
            *(table for section in contents for table in section.tables),
            *(class_table(study, every_model=every) for every in (False, True)),
        ]:
            table.save(folder)

    write_plot_data(layout, study, curves, colours)
    write_page_template(layout.plots / "page" / "template.html", layout.scratch)
    write_text(layout.plots / "photos.html", render_photos(layout, results, decisions))
    page = layout.plots / "report.html"
    write_text(page, render_page(study, cases, contents, pictures, paper=published))
    return page
