"""The report and the page of `dvc plots`, in a real browser that has no network."""

import json
import shutil
import subprocess
from itertools import combinations
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from ruamel.yaml import YAML

from featherbench.report.dvc_plots import install_templates
from featherbench.report.figures.style import model_colours
from featherbench.report.plot_data import load_curves, write_plot_data
from featherbench.report.stage import report
from featherbench.runs.verdict import verdict_text
from tests.report.studies import MARKUP, analysed, scripted

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")

CHARTS = ["frontiers", "curves_by_epoch", "curves_by_time", "confusion"]
FLAGS = "gpu quic background-networking component-update sync"
# Draws a chart again as SVG, whose labels can be measured, and lists them with its frame.
MEASURE = """async index => {
    const holder = document.body.appendChild(document.createElement("div"));
    await vegaEmbed(holder, window.specs[index], {renderer: "svg", actions: false});
    const box = node => ["left", "top", "right", "bottom"].map(
        side => node.getBoundingClientRect()[side]);
    const texts = [...holder.querySelectorAll("text")].filter(
        text => text.textContent && text.getAttribute("opacity") !== "0");
    return [box(holder.querySelector("svg")), texts.map(text => [text.textContent, box(text)])];
}"""
KEEP_SPECS = """window.specs = [];
Object.defineProperty(window, "spec", {set: s => specs.push(s), get: () => specs.at(-1)});"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = [f"--disable-{flag}" for flag in FLAGS.split()]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def visit(browser):
    """Open a file. The test fails if the page logs an error or asks for another file."""
    context, problems = browser.new_context(offline=True), []

    def open_page(path):
        page = context.new_page()
        page.add_init_script(KEEP_SPECS)
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda r: r.url == path.as_uri() or problems.append(r.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert not problems


def test_the_report_draws_every_picture_and_opens_with_the_papers_questions(reported, visit):
    layout, _ = reported
    page = visit(layout.plots / "report.html")
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    figures = list((layout.plots / "figures").glob("*.png"))
    assert len(widths) == len(figures)
    assert all(widths)
    assert page.locator("section").first.locator("article").count() == 6
    assert page.locator("#published th", has_text="Published").is_visible()
    for link in page.eval_on_selector_all("a", "links => links.map(a => a.getAttribute('href'))"):
        assert link == "photos.html" or page.locator(link).count() == 1
    page = visit(layout.plots / "photos.html")
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert (len(widths), all(widths)) == (12, True)


def test_the_verdict_is_the_first_line_even_before_the_papers_questions(reported, visit):
    layout, study = reported
    lines = visit(layout.plots / "report.html").inner_text("body").splitlines()
    assert lines[0] == verdict_text(study.results.leading("cifar10").findings)


def test_the_budget_table_fits_a_laptop_screen(reported, visit):
    page = visit(reported[0].plots / "report.html")
    page.set_viewport_size({"width": 1200, "height": 800})
    table = page.locator("#table-budgets .scroll")
    assert table.evaluate("box => box.scrollWidth <= box.clientWidth")


def test_names_stay_text_in_the_report(reported, visit):
    page = visit(reported[0].plots / "report.html")
    assert page.locator("#injected, script").count() == 0
    for place in ("#decision", "#table-budgets", ".matrix", "#table-shipped-cifar10"):
        assert MARKUP in page.locator(place).first.text_content()
    page = visit(reported[0].plots / "photos.html")
    assert page.locator("#injected, script").count() == 0
    assert MARKUP in page.locator(".gallery").text_content()


@pytest.mark.parametrize("width", [400, 1200])
def test_the_report_never_scrolls_sideways(reported, visit, width):
    page = visit(reported[0].plots / "report.html")
    page.set_viewport_size({"width": width, "height": 800})
    page.eval_on_selector_all("details", "folds => folds.forEach(fold => fold.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_first_screen_says_what_to_ship_and_whether_to_trust_it(tmp_path, visit):
    classes = ["Leaf with early blight, " * 6, MARKUP, "healthy"]
    counts = [[5, 3, 22], [0, 10, 16], [1, 4, 120]]
    require = {"recall": {MARKUP: 99}, "precision": {"healthy": 99}, "accuracy_when_sure": 99}
    params = {"budgets": {"device": {"cpu_1t_ms": 20}}, "require": require}
    page = visit(report(scripted(tmp_path, counts, classes=classes, params=params)[0]))
    for width, height, parts in [(1366, 768, [".cost", ".big"]), (390, 844, [".big"])]:
        page.set_viewport_size({"width": width, "height": height})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for part in (".model", ".trust", *parts):
            box = page.locator(part).first.bounding_box()
            assert box["y"] + box["height"] <= height, part
    assert page.locator("#injected").count() == 0


def run(root, *command):
    subprocess.run(command, cwd=root, check=True, capture_output=True)


def plotting_repo(root, reported):
    """A repository with the project's own plots section, templates and page."""
    project = YAML(typ="safe").load(Path(__file__).parents[2] / "dvc.yaml")
    shutil.copytree(reported.plots / "page", root / "plots" / "page")
    install_templates(root)
    (root / "dvc.yaml").write_text(json.dumps({"plots": project["plots"]}), encoding="utf-8")
    (root / ".dvc").mkdir()
    config = "[core]\ncheck_update = false\n[plots]\nhtml_template = ../plots/page/template.html\n"
    (root / ".dvc" / "config").write_text(config, encoding="utf-8")
    run(root, "git", "init")


def add_plot_data(root, **shape):
    layout, study = analysed(root, examples=60, **shape)
    colours = model_colours(row.model for row in study.results.models)
    write_plot_data(layout, study, load_curves(layout, study.results), colours)
    return set(colours)


def labels_of_each_chart(page):
    """Check that each chart is drawn with no label colliding or cut off, and give its labels."""
    page.wait_for_function("document.querySelectorAll('.vega-embed .marks').length == 4")
    drawn = page.eval_on_selector_all(".vega-embed", "charts => charts.map(chart => chart.id)")
    labels = {}
    for name in CHARTS:
        index = next(index for index, chart in enumerate(drawn) if chart.endswith(name))
        frame, texts = page.evaluate(MEASURE, index)
        for text, box in texts:
            assert frame[0] <= box[0] <= box[2] <= frame[2], text
            assert frame[1] <= box[1] <= box[3] <= frame[3], text
        # A box holds a line's whole height, a pixel more than its letters on either side.
        clashes = [
            (a, b)
            for (a, one), (b, two) in combinations(texts, 2)
            if one[0] < two[2] and two[0] < one[2] and one[1] + 2 < two[3] and two[1] + 2 < one[3]
        ]
        assert not clashes, name
        labels[name] = {text for text, _ in texts}
    return labels


@pytest.mark.parametrize(
    "models", [pytest.param(1, marks=pytest.mark.slow), 9, pytest.param(40, marks=pytest.mark.slow)]
)
def test_dvc_plots_show_draws_and_labels_every_model(models, reported, tmp_path, visit):
    plotting_repo(tmp_path, reported[0])
    names = add_plot_data(tmp_path, models=models, classes=[MARKUP, *map(str, range(models))])
    run(tmp_path, "dvc", "plots", "show")
    page = visit(tmp_path / "dvc_plots" / "index.html")
    labels = labels_of_each_chart(page)
    for chart in CHARTS[:3]:
        assert names <= {label.split(" [")[0] for label in labels[chart]}
    assert MARKUP in labels["confusion"] or models == 40
    assert page.locator("#injected").count() == 0


def test_dvc_plots_diff_overlays_revisions(reported, tmp_path, visit):
    plotting_repo(tmp_path, reported[0])
    add_plot_data(tmp_path, models=["squeezenet", "only_before"], seeds=2)
    run(tmp_path, "git", "add", "dvc.yaml", ".dvc/config", "plots/data", "plots/templates")
    run(tmp_path, "git", "-c", "user.name=T", "-c", "user.email=t@example.com", "commit", "-m", "A")
    add_plot_data(tmp_path, models=["only_after", "squeezenet"])
    run(tmp_path, "dvc", "plots", "diff")
    labels = labels_of_each_chart(visit(tmp_path / "dvc_plots" / "index.html"))
    for chart in CHARTS[:3]:
        assert {"HEAD", "workspace", "only_before", "only_after", "squeezenet"} <= labels[chart]
