"""``report.html``: one file, with no script and nothing to fetch."""

import base64
import io
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from featherbench.analysis.results import TeacherRow
from featherbench.report import wording
from featherbench.report.contents import Case, Section, conclusions
from featherbench.report.figures.style import DPI
from featherbench.report.findings import Findings
from featherbench.report.mistakes import Picture
from featherbench.report.published import CITATION

_PAGE_DPI = 96


def render_page(
    findings: Findings,
    cases: list[Case],
    sections: list[Section],
    pictures: Mapping[str, bytes],
    suspects: list[tuple[TeacherRow, list[Picture]]],
    *,
    paper: bool,
) -> str:
    """``pictures`` holds each drawn chart's PNG. With ``paper``, the paper's questions lead."""
    environment = Environment(
        loader=PackageLoader("featherbench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["png"] = _data_url
    environment.filters["width"] = _width_px
    environment.globals.update(wording=wording, pictures=pictures)
    return environment.get_template("report.html").render(
        findings=findings,
        results=findings.results,
        conclusions=conclusions(findings),
        cases=cases,
        sections=[section for section in sections if section.applies],
        suspects=suspects,
        paper=paper,
        citation=CITATION,
    )


def _width_px(png: bytes) -> int:
    return round(Image.open(io.BytesIO(png)).width * _PAGE_DPI / DPI)


def _data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
