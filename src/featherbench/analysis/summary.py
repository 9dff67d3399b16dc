"""The lines that end ``dvc repro``."""

from featherbench.core.layout import Layout


def print_summary(layout: Layout) -> None:
    print(f"Open {(layout.plots / 'report.html').relative_to(layout.root)} in a browser.")
