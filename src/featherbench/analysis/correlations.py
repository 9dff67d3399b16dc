"""How rankings of the models agree: between costs, environments, datasets and release years."""

from collections.abc import Iterator, Mapping
from itertools import combinations, product

from scipy.stats import rankdata

from featherbench.analysis.contests import Contest
from featherbench.analysis.costs import Costs
from featherbench.analysis.results import Correlation, Family, LatencyRanks
from featherbench.core.runtimes import EAGER, RUNTIME_LABELS
from featherbench.core.study import SCHEDULES, Schedule, Score
from featherbench.models.catalogue import CATALOGUE
from featherbench.stats.correlation import FEWEST_PAIRS, spearman

ByModel = Mapping[str, float]


def cost_correlations(costs: Costs) -> Iterator[Correlation]:
    """Between eager costs. A resource that was not measured keeps its rows, which say so."""
    eager = [c for c in costs.columns if c.main and c.name in costs.own(EAGER)]
    latencies = [column.name for column in eager if column.kind == "latency"]
    memories = [column.name for column in eager if column.kind == "memory"]
    families: dict[Family, Iterator[tuple[str, str]]] = {
        "cost_latency": product(("params", "gmacs"), latencies),
        "latency_latency": combinations(latencies, 2),
        "params_memory": product(("params",), memories),
    }
    for family, pairs in families.items():
        for x, y in pairs:
            yield _correlate(family, x, y, None, costs.by_model(x), costs.by_model(y))


def score_correlations(contests: list[Contest], score: Score) -> Iterator[Correlation]:
    years = {model: entry.year for model, entry in CATALOGUE.items()}
    for schedule in SCHEDULES:
        scores = {
            contest.dataset: {m: e.test.scores.of(score).mean for m, e in contest.eager.items()}
            for contest in contests
            if contest.schedule == schedule
        }
        for x, y in combinations(scores, 2):
            yield _correlate("dataset_dataset", x, y, schedule, scores[x], scores[y])
        for dataset, own in scores.items():
            yield _correlate("year_score", "year", dataset, schedule, years, own)


def latency_ranks(costs: Costs, runtimes: list[str]) -> Iterator[LatencyRanks]:
    """One ranking for each environment in which a latency was measured."""
    for column, runtime in product(costs.columns, dict.fromkeys([EAGER, *runtimes])):
        if (
            column.main
            and column.kind == "latency"
            and (values := costs.by_model(column.name, runtime))
        ):
            yield LatencyRanks(
                label=column.label + ("" if runtime == EAGER else f", {RUNTIME_LABELS[runtime]}"),
                resource=column.name,
                runtime=runtime,
                ranks=dict(zip(values, rankdata(list(values.values())).tolist(), strict=True)),
                latency_ms=values,
            )


def _correlate(
    family: Family, x: str, y: str, schedule: Schedule | None, first: ByModel, second: ByModel
) -> Correlation:
    models = [model for model in first if model in second]
    rho, p, n = spearman([first[m] for m in models], [second[m] for m in models])
    if rho is not None:
        reason = None
    elif not first or not second:
        reason = "not measured"
    elif n < FEWEST_PAIRS:
        reason = f"not defined: fewer than {FEWEST_PAIRS} models"
    else:
        reason = "not defined: all models have the same value"
    return Correlation(family=family, x=x, y=y, schedule=schedule, n=n, rho=rho, p=p, reason=reason)
