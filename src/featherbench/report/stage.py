"""The ``report`` stage: everything under ``plots/``, from the analysis's results."""

import warnings
from pathlib import Path

import matplotlib

from featherbench.analysis.config import AnalysisParams
from featherbench.analysis.results import RESULTS_FILE, Results
from featherbench.core.errors import exit_on_error, note
from featherbench.core.files import atomic_folder, write_text
from featherbench.core.layout import Layout
from featherbench.report.contents import sections
from featherbench.report.curves import load_curves
from featherbench.report.dvc_plots import write_page_template
from featherbench.report.figures.style import RC, missing_letters, model_colours, save
from featherbench.report.findings import Findings
from featherbench.report.mistakes import load_galleries
from featherbench.report.page import render_page
from featherbench.report.plot_data import write_plot_data
from featherbench.report.tables.scores import class_table
from featherbench.runs.search import SearchInput


def report(layout: Layout) -> Path:
    """Write the figures, tables and plot data, and the page, whose path is returned."""
    published = AnalysisParams.load(layout.root).analysis.published
    results = Results.load(layout.analysis / RESULTS_FILE)
    findings, curves = Findings(results), load_curves(layout, results)
    search = SearchInput.load(layout.search_input).search if layout.search_input.exists() else None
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
        contents = sections(findings, curves, colours, published=published, search=search)
        pictures = {
            chart.name: save(chart.figure, folder, chart.name).read_bytes()
            for section in contents
            for chart in section.charts
            if chart.figure
        }
    with atomic_folder(layout.plots / "tables") as folder:
        for table in (table for section in contents for table in section.tables):
            table.save(folder)
        class_table(findings, every_model=True).save(folder)

    write_plot_data(layout, findings, curves, colours)
    write_page_template(layout.plots / "page" / "template.html", layout.scratch)
    page = layout.plots / "report.html"
    write_text(page, render_page(findings, contents, pictures, load_galleries(layout, results)))
    return page


def main() -> None:
    with exit_on_error():
        layout = Layout.find()
        note(f"Open {report(layout).relative_to(layout.root).as_posix()} in a browser.")


if __name__ == "__main__":
    main()
