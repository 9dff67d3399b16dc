"""The files that ``dvc plots`` needs: its templates, and a page that draws with no network.

Revisions are overlaid only when DVC fills a template, so labels cannot be placed beforehand.
They stand in a column beside each panel, spread apart by the template itself.
"""

import json
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from featherbench.core.files import write_json, write_text

_TEMPLATES = ("frontiers", "curves", "confusion")
_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
{refresh_tag}
<title>featherbench plots</title>
<link rel="icon" href="data:,">
<style>body { font-family: sans-serif; } body > div { display: block; margin: 1em 1em 3em; }</style>
<script>BUNDLE</script>
</head>
<body>
{plot_divs}
</body>
</html>
"""


def inert(text: str) -> str:
    """Escape ``&`` and ``<`` in plot data.

    DVC pastes plot data into a script element unescaped. The templates undo this escape.
    """
    return text.replace("&", "&amp;").replace("<", "&lt;")


def template_files(root: Path) -> dict[Path, object]:
    """Return the templates that ``plots`` in ``dvc.yaml`` names, each with its JSON."""
    shipped = files("featherbench.report") / "templates" / "vega"
    names = (f"{name}.json" for name in _TEMPLATES)
    return {root / "plots" / "templates" / n: json.loads((shipped / n).read_bytes()) for n in names}


def install_templates(root: Path) -> None:
    for file, spec in template_files(root).items():
        write_json(file, spec)


def write_page_template(path: Path, cache: Path) -> None:
    """Write the page for DVC's ``plots.html_template``, with Vega inside it in place of a CDN.

    Bundling Vega takes seconds, so the bundle is kept in the folder ``cache``.
    """
    bundle = cache / f"vega-{version('vl-convert-python')}.js"
    if not bundle.exists():
        import vl_convert

        # The stub asks for a snippet, which the library itself makes optional.
        write_text(bundle, vl_convert.javascript_bundle())  # type: ignore[call-arg]
    write_text(path, _PAGE.replace("BUNDLE", bundle.read_text(encoding="utf-8")))
