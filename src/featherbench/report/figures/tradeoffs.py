"""Test score against a cost, with frontiers, and against release year."""

from featherbench.analysis.results import Frontier
from featherbench.core.runtimes import EAGER
from featherbench.profiling.resources import resource
from featherbench.report.figures.scatter import Dot, Panel, draw_panels
from featherbench.report.figures.style import MARKERS, Chart, wrapped
from featherbench.report.findings import Findings, Group, members
from featherbench.report.wording import capital, listing, rho, share


def frontier_charts(
    findings: Findings, colours: dict[str, str], *, across_runtimes: bool
) -> list[Chart]:
    return [
        _frontier_chart(findings, group, frontiers, colours)
        for group in findings.contests
        if (frontiers := findings.drawable(group, across_runtimes=across_runtimes))
    ]


def _frontier_chart(
    findings: Findings, group: Group, frontiers: list[Frontier], colours: dict[str, str]
) -> Chart:
    across = frontiers[0].runtimes != [EAGER]
    title = f"{capital(findings.score_name)} against cost{', across runtimes' * across}: {group}"
    key = (
        "Up and to the left is better. Filled points are on the frontier. In brackets: the share "
        f"of resamples that put a model there, unless none did. {findings.spread_note}"
    )
    key += "" if across else " Costs on this machine are those of eager PyTorch."
    by_name = {frontier.resources[0]: members(frontier) for frontier in frontiers}
    repeats = "params" in by_name and by_name.get("fp32_mib") == by_name["params"]
    shown = [f for f in frontiers if not (repeats and f.resources == ["fp32_mib"])]
    content = [_frontier_panel(frontier, colours) for frontier in shown]
    figure, _ = draw_panels(content, title, key, f"Test {findings.score_name} (%)")
    absent = [
        f"{resource(f.resources[0]).label} ({listing(p.label for p in f.unmeasured)})"
        if f.points
        else resource(f.resources[0]).label
        for f in findings.frontiers(group, across_runtimes=across)
        if len(f.resources) == 1 and (f.unmeasured or not f.points)
    ]
    caption = f"Left out as not measured: {'; '.join(absent)}." if absent else ""
    caption += " FP32 storage has the same frontier as parameters." * repeats
    name = f"frontiers{'_runtimes' * across}-{group.dataset}-{group.schedule}"
    return Chart(name, title, caption.strip(), figure)


def _frontier_panel(frontier: Frontier, colours: dict[str, str]) -> Panel:
    dots = [
        Dot(
            f"{point.label} [{share(point.support)}]" if point.support else point.label,
            point.costs[0],
            point.score,
            colours[point.model],
            point.on_frontier,
            MARKERS[point.runtime],
        )
        for point in frontier.points
    ]
    log = all(dot.x > 0 for dot in dots)
    return Panel(
        dots, resource(frontier.resources[0]).heading + ", log scale" * log, log, frontier=True
    )


def year_chart(findings: Findings, colours: dict[str, str]) -> Chart:
    title = f"{capital(findings.score_name)} against release year"
    found = {(row.y, row.schedule): row for row in findings.correlations("year_score")}
    content = {}
    for group, rows in findings.ranked.items():
        dots = [
            Dot(row.model, year, row.test.of(findings.results.score), colours[row.model])
            for row in rows
            if (year := findings.years.get(row.model))
        ]
        if len({dot.x for dot in dots}) > 1:
            content[group] = Panel(dots, "Release year")
    if not content:
        return Chart("release_year", title, "it takes models of two known release years")
    y_title = f"Test {findings.score_name} (%)"
    figure, axes = draw_panels(list(content.values()), title, findings.spread_note, y_title)
    for (group, panel), ax in zip(content.items(), axes, strict=True):
        ax.set_xticks(sorted({int(dot.x) for dot in panel.dots}))
        trend = f" (ρ {rho(found[group])})" if group in found else ""
        ax.set_title(wrapped(f"{group}{trend}", ax.bbox.width * 72 / figure.dpi, 10))
    caption = "ρ is Spearman's rank correlation. Variants are left out."
    return Chart("release_year", title, caption, figure)
