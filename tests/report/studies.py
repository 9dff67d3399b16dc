"""Made-up studies for the report's tests, and readers of what the report writes."""

import csv

from featherbench.analysis.stage import analyze
from featherbench.report.findings import Findings
from tests.synthetic import write_study

MARKUP = "</script><b id=injected>&lt;"
FORMULA = "=1+1"
TEX = r"50% \input{x} $a_b$"


def analysed(root, *, analysis=None, params=None, **shape):
    settings = {"analysis": {"replicates": 1000, **(analysis or {})}, **(params or {})}
    layout = write_study(root, params=settings, **shape)
    return layout, Findings(analyze(layout))


def changed(findings, **fields):
    return Findings(findings.results.model_copy(update=fields))


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
