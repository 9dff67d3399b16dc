"""The files that ``dvc plots`` needs: its templates, and a page that draws with no network.

Revisions are overlaid only when DVC fills a template, so labels cannot be placed beforehand.
They stand in a column beside each panel, spread apart by the template itself.
"""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from featherbench.core.files import write_json, write_text

Spec = dict[str, Any]

_WIDTH_PX, _HEIGHT_PX, _LINE_PX = 300, 420, 13
_X = "<DVC_METRIC_X>"
_REVISION = {"field": "rev", "title": "Revision", "sort": None}
_MODEL_COLOUR = {"field": "colour", "type": "nominal", "scale": None}


def templates() -> dict[str, Spec]:
    return {"frontiers": _frontiers(), "curves": _curves(), "confusion": _confusion()}


def inert(text: str) -> str:
    """DVC pastes plot data into a script element unescaped. The templates undo this escape."""
    return text.replace("&", "&amp;").replace("<", "&lt;")


def _restored(field: str) -> Spec:
    return {
        "calculate": f"replace(replace(datum.{field}, /&lt;/g, '<'), /&amp;/g, '&')",
        "as": field,
    }


def _number(field: str, **more: Any) -> Spec:
    return {"field": field, "type": "quantitative", **more}


def _panels(transform: list[Spec], panel: Spec, subtitle: str) -> Spec:
    return {
        "$schema": "https://vega.github.io/schema/vega-lite/v6.json",
        "data": {"values": "<DVC_METRIC_DATA>"},
        "title": {"text": "<DVC_METRIC_TITLE>", "subtitle": subtitle, "fontSize": 18},
        "transform": transform,
        "facet": {
            "field": "panel",
            "sort": {"op": "min", "field": "order"},
            "header": {
                "title": None,
                "labelExpr": "split(datum.value, '|')",
                "labelAnchor": "start",
                "labelFontSize": 12,
                "labelFontWeight": "bold",
            },
        },
        "columns": 2,
        "spacing": 30,
        "spec": panel,
        "resolve": {"scale": {"x": "independent", "y": "independent"}},
        "config": {"legend": {"orient": "top", "labelLimit": 400}, "axis": {"gridColor": "#eee"}},
    }


def _label_column() -> list[Spec]:
    """Give each model of a panel a ``label_y`` near its last score and a line from the next."""

    def over(op: str, field: str, name: str, *also: str) -> Spec:
        total = [{"op": op, "field": field, "as": name}]
        return {"joinaggregate": total, "groupby": ["panel", *also]}

    def running(step: Spec, *sort: Spec) -> Spec:
        return {"window": [step], "sort": list(sort), "groupby": ["panel"]}

    share = f"min({_LINE_PX / (_HEIGHT_PX - 24):.4f}, 1 / datum.places)"
    return [
        over("min", "low", "floor"),
        over("max", "high", "ceiling"),
        {"calculate": "min(datum.floor, datum.ceiling - 1)", "as": "floor"},
        over("distinct", "rev", "revisions"),
        {"calculate": "datum.last ? datum.score : null", "as": "end"},
        over("mean", "end", "level", "model"),
        running(
            {"op": "dense_rank", "as": "place"},
            {"field": "level", "order": "descending"},
            {"field": "model"},
        ),
        over("max", "place", "places"),
        {"calculate": f"(datum.ceiling - datum.floor) * {share}", "as": "gap"},
        {"calculate": "datum.level + datum.place * datum.gap", "as": "lifted"},
        running({"op": "min", "field": "lifted", "as": "lowest"}, {"field": "place"}),
        {
            "calculate": "max(datum.lowest, datum.floor + datum.places * datum.gap)"
            " - datum.place * datum.gap",
            "as": "label_y",
        },
        {"calculate": f"{_HEIGHT_PX - 24} * {share} * 0.85", "as": "font_px"},
        {"window": [{"op": "row_number", "as": "copy"}], "groupby": ["panel", "model", "last"]},
        {"window": [{"op": "row_number", "as": "row"}], "groupby": ["panel"]},
    ]


def _labelled(marks: list[Spec], x: Spec, label: str) -> Spec:
    """Draw ``marks``, which take their position from here, with labels and the score's name."""
    scale = {"zero": False, "nice": False, "padding": 12}
    y = _number("score", title=None, scale=scale, axis={"format": ".3~f"})
    leaders = {
        "transform": [{"filter": "datum.last"}],
        "mark": {"type": "rule", "strokeWidth": 0.7, "opacity": 0.7},
        "encoding": {
            "x2": {"value": _WIDTH_PX + 14},
            "y2": {"field": "label_y"},
            "color": _MODEL_COLOUR,
        },
    }
    labels = {
        "transform": [{"filter": "datum.last && datum.copy == 1"}, {"calculate": label, "as": "l"}],
        "mark": {"type": "text", "align": "left"},
        "encoding": {
            "x": {"value": _WIDTH_PX + 17},
            "y": {**y, "field": "label_y"},
            "text": {"field": "l"},
            "size": _number("font_px", scale=None),
        },
    }
    return {
        "width": _WIDTH_PX,
        "height": _HEIGHT_PX,
        "layer": [
            {"encoding": {"x": x, "y": y}, "layer": [leaders, *marks]},
            labels,
            _axis_title("score_title", x=-52, y=_HEIGHT_PX / 2, angle=270),
        ],
    }


def _axis_title(field: str, **position: float) -> Spec:
    # A real axis title is the same in every panel, whatever the data.
    return {
        "transform": [{"filter": "datum.row == 1"}],
        "mark": {"type": "text", "fontWeight": "bold", **position},
        "encoding": {"text": {"field": field}},
    }


def _tooltip(*fields: str) -> list[Spec]:
    return [{"field": field} for field in ("rev", "model", *fields)]


def _frontiers() -> Spec:
    inks = {"range": ["#222", "#D55E00", "#0072B2", "#999"]}
    legend = {"title": "Frontier of", "symbolType": "stroke"}
    revision = {"color": {**_REVISION, "scale": inks, "legend": legend}}
    marks: list[Spec] = [
        {
            "transform": [{"filter": "datum.frontier"}],
            "mark": {"type": "line", "interpolate": "step-after", "strokeWidth": 1.2},
            "encoding": revision,
        },
        {
            "mark": "rule",
            "encoding": {"y": _number("low"), "y2": {"field": "high"}, "color": _MODEL_COLOUR},
        },
        {
            "mark": {"type": "point", "filled": True, "opacity": 0.9},
            "encoding": {
                "color": _MODEL_COLOUR,
                "shape": {**_REVISION, "title": "Points of"},
                "size": {"condition": {"test": "datum.frontier", "value": 130}, "value": 45},
                "tooltip": _tooltip("score", "cost", "frontier", "support"),
            },
        },
    ]
    axis = {
        "labelExpr": "format(datum.value, datum.value < 1e4 ? '.3~r' : '.3~s')",
        "labelOverlap": "greedy",
        "labelSeparation": 6,
        "labelFlush": False,
    }
    x = _number("cost", title=None, scale={"type": "log", "nice": False, "padding": 14}, axis=axis)
    panel = _labelled(marks, x, "datum.revisions == 1 ? datum.label : datum.model")
    panel["layer"].append(_axis_title("cost_title", x=_WIDTH_PX / 2, y=_HEIGHT_PX + 30))
    return _panels(
        _label_column(),
        panel,
        "Large points are on the frontier. In brackets: the share of resamples that put a model "
        "there. Bars: one standard deviation over seeds.",
    )


def _curves() -> Spec:
    series = {"color": _MODEL_COLOUR, "detail": [{"field": "model"}, {"field": "rev"}]}
    marks: list[Spec] = [
        {
            "mark": {"type": "area", "opacity": 0.15},
            "encoding": {**series, "y": _number("low"), "y2": {"field": "high"}},
        },
        {"mark": "line", "encoding": {**series, "strokeDash": _REVISION}},
        {
            "mark": {"type": "circle", "size": 20, "opacity": 1},
            "encoding": {"color": _MODEL_COLOUR, "tooltip": _tooltip("epoch", "minutes", "score")},
        },
    ]
    axis = {"tickCount": 5, "tickMinStep": {"expr": f"'{_X}' == 'epoch' ? 1 : 0"}}
    x = _number(_X, title="<DVC_METRIC_X_LABEL>", axis=axis)
    return _panels(
        _label_column(),
        _labelled(marks, x, "datum.model"),
        "With several seeds: the mean, in a band of one standard deviation.",
    )


def _confusion() -> Spec:
    def classes(field: str, title: str, **axis: Any) -> Spec:
        return {"field": field, "type": "nominal", "title": title, "axis": axis}

    dark = {"condition": {"test": "datum.share > 55", "value": "white"}, "value": "black"}
    shade = _number("share", title="% of the true class", scale={"domain": [0, 100]})
    panel = {
        "width": 400,
        "height": 320,
        "encoding": {
            "x": classes("predicted", "Predicted class", labelAngle=-90, labelLimit=0),
            "y": classes("actual", "True class", labelLimit=0),
            "tooltip": _tooltip("actual", "predicted", "count", "share"),
        },
        "layer": [
            {"mark": "rect", "encoding": {"color": shade}},
            {
                "transform": [{"filter": "datum.count > 0"}],
                "mark": {"type": "text", "fontSize": 9},
                "encoding": {"text": _number("count", format=".0f"), "color": dark},
            },
        ],
    }
    by_revision = {"calculate": "datum.panel + '|' + datum.rev", "as": "panel"}
    spec = _panels(
        [_restored("actual"), _restored("predicted"), by_revision],
        panel,
        "The three best models of each dataset and schedule. Counts are summed over seeds.",
    )
    spec["config"]["axis"]["maxExtent"] = 1000
    return spec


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


def template_files(root: Path) -> dict[Path, object]:
    """The templates that the ``plots`` section of ``dvc.yaml`` names, each with its JSON."""
    return {
        root / "plots" / "templates" / f"{name}.json": spec for name, spec in templates().items()
    }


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
