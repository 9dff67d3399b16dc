"""Tables of costs, and of the choices that they allow."""

from collections.abc import Iterable

from featherbench.analysis.results import MARGIN, CandidateRow, Cost, FrontierPoint, Selection
from featherbench.core.resources import EAGER, resource
from featherbench.report.results import StudyResults, frontier_name
from featherbench.report.tables.table import (
    Cell,
    Cells,
    NumberCell,
    ReportTable,
    measured,
    over_seeds,
)
from featherbench.report.wording import NOT_MEASURED, amount, listing, sentence, share
from featherbench.runs.verdict import verdict_text


def cost_cell(cost: Cost | None) -> Cell:
    if cost and cost.value is not None and cost.noisy:
        return NumberCell(f"{amount(cost.value)} (noisy)", cost.value, {"flag": "noisy"})
    return measured(cost.value if cost else None)


def _reasons(study: StudyResults, names: Iterable[str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for name in names:
        if reason := study.columns[name].reason:
            by_reason.setdefault(reason, []).append(resource(name).label)
    return " ".join(
        sentence(f"{listing(labels)}: {NOT_MEASURED}; {reason}")
        for reason, labels in by_reason.items()
    )


def resources_table(study: StudyResults) -> ReportTable:
    names = [
        column.name
        for column in study.results.columns
        if column.kind != "latency" and not column.name.endswith(("file_mib", "peak_process_mib"))
    ]
    rows: list[Cells] = [
        {"Model": row.model}
        | study.input_cell(row.model)
        | {resource(name).heading: cost_cell(study.cost(row.model, name)) for name in names}
        for row in study.results.models
    ]
    caption = f"Eager PyTorch, for one image of {study.inputs_note}. {_reasons(study, names)}"
    return ReportTable("resources", "Static resources and memory", caption, rows)


def latency_table(study: StudyResults) -> ReportTable:
    names = [column.name for column in study.results.columns if column.kind == "latency"]
    rows: list[Cells] = []
    for name in names:
        costs = [cost for cost in study.results.costs if cost.resource == name]
        for cost in sorted(costs, key=lambda c: (c.runtime != EAGER, c.runtime, c.value or 0)):
            rounds = None if cost.spread is None else 100 * cost.spread
            foreign = name.endswith("latency_ms") and cost.runtime == EAGER
            rows.append(
                {
                    "Environment": resource(name).label,
                    "Runtime": "another tool" if foreign else cost.runtime,
                    "Model": cost.model,
                    **study.input_cell(cost.model),
                    "Median (ms)": measured(cost.value),
                    "p95 (ms)": measured(cost.p95),
                    "Spread between rounds (%)": measured(rounds),
                    "Note": "noisy" if cost.noisy else cost.reason or "",
                }
            )
    caption = (
        "Batch 1, and torch is eager PyTorch. A latency leaves out preprocessing. The spread is "
        "the range of the rounds' medians, as a share of the median. Variants of one network at "
        f"one input size share their timings. {_reasons(study, names)}"
    )
    return ReportTable("latency", "Latency", caption, rows)


def ranks_table(study: StudyResults) -> ReportTable:
    places = study.results.latency_ranks
    rows: list[Cells] = [
        {"Model": row.model} | {p.label: measured(p.ranks.get(row.model)) for p in places}
        for row in study.results.models
        if places
    ]
    caption = "Rank 1 is the fastest. Tied models share the mean of their ranks."
    return ReportTable("latency_ranks", "Latency ranks", caption, rows, "no latency was timed")


def _membership(point: FrontierPoint | None) -> Cell:
    if point is None:
        return NOT_MEASURED
    text = "yes" if point.on_frontier else "no"
    return NumberCell(f"{text} [{share(point.support)}]", text, {"support": point.support})


def membership_table(study: StudyResults, *, across_runtimes: bool) -> ReportTable:
    rows: list[Cells] = []
    for group in study.ranked:
        frontiers = study.frontiers(group, across_runtimes=across_runtimes)
        points = [{point.label: point for point in frontier.points} for frontier in frontiers]
        everyone = (p.label for f in frontiers for p in [*f.points, *f.unmeasured])
        for label in dict.fromkeys(everyone):
            cells: Cells = {"Dataset": group.dataset, "Schedule": group.schedule, "Model": label}
            for frontier, own in zip(frontiers, points, strict=True):
                cells[frontier_name(frontier)] = _membership(own.get(label))
            rows.append(cells)
    caption = (
        f"Whether no other model has at least this test {study.score_name} at no more cost. In "
        f"brackets: the share of {study.results.resamples:,} resamples of examples, seeds and "
        "timing rounds that put the model on the frontier. A joint frontier weighs its costs "
        "together."
    )
    if across_runtimes:
        title, absent = "Frontier membership across runtimes", "only one runtime has results"
        return ReportTable("frontier_membership_runtimes", title, caption, rows, absent)
    caption = f"Costs are those of eager PyTorch. {caption}"
    return ReportTable("frontier_membership", "Frontier membership", caption, rows)


def limits_text(selection: Selection) -> str:
    return ", ".join(f"{name} ≤ {limit:,.12g}" for name, limit in selection.limits.items())


def costs_text(candidate: CandidateRow, names: Iterable[str]) -> str:
    # Enough digits that a near miss doesn't print as its limit.
    costs = {name: candidate.costs.get(name) for name in names}
    return ", ".join(f"{name} {amount(v, 5)}" for name, v in costs.items() if v is not None)


_BENEATH_A_BUDGET = (
    "Note",
    "Ties (not shown to be worse)",
    "Cheapest of these",
    "Its costs",
    "Recommended",
)


def budgets_table(study: StudyResults) -> ReportTable:
    rows: list[Cells] = []
    for row in study.results.budgets:
        choice = row.choice
        remarks = [verdict_text(row.findings)] if choice else []
        remarks += [each.text for each in row.findings if each.code == "near_limit"] + row.warnings
        if not choice and row.nearest:
            misses = (f"{miss.label} ({costs_text(miss, row.limits)})" for miss in row.nearest)
            remarks.append(f"Nearest misses: {listing(misses)}.")
        if row.untested:
            remarks.append(f"Not tested against {listing(p.label for p in row.untested)}.")
        if row.unmeasured:
            remarks.append(f"Cost not measured for {listing(p.label for p in row.unmeasured)}.")
        score = study.score_name
        rows.append(
            {
                "Budget": row.budget or "",
                "Dataset": row.dataset,
                "Schedule": row.schedule,
                "Limits": limits_text(row),
                "Choice": choice.label if choice else "none",
                f"Validation {score} (%)": over_seeds(choice.val) if choice else "",
                f"Test {score} (%)": over_seeds(choice.test) if choice else "",
                "The choice's costs": costs_text(choice, row.limits) if choice else "",
                "Ties (not shown to be worse)": ", ".join(tie.label for tie in row.ties),
                "Cheapest of these": row.cheapest.label if row.cheapest else "",
                "Its costs": costs_text(row.cheapest, row.limits) if row.cheapest else "",
                "Note": " ".join(remarks),
                "Recommended": row.recommended.label if row.recommended else "",
            }
        )
    on_test = any(row.chosen_on == "test" for row in study.results.budgets)
    basis = (
        "Chosen by point estimates on the test set, so the choice's test score is optimistic."
        if on_test
        else "Chosen on the validation set; the test score played no part."
    )
    if study.results.runtimes == [EAGER]:
        basis += " Costs are those of eager PyTorch, which is slower than an exported file."
    caption = (
        f"{basis} A tie is not proof of equality, so a cheaper model is recommended only if it is "
        f"shown to be within {MARGIN:g} points. {study.spread_note}"
    )
    title, beneath = "Best model under each budget", _BENEATH_A_BUDGET
    return ReportTable("budgets", title, caption, rows, "no budget applies", beneath)
