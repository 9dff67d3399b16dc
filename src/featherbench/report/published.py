"""The paper's figures, set beside this study's. They enter no calculation."""

from collections.abc import Iterator

from featherbench.analysis.results import Family
from featherbench.core.resources import EAGER
from featherbench.core.study import Schedule
from featherbench.report.results import (
    NEWER_MOBILENET,
    OLDER_MOBILENET,
    Group,
    StudyResults,
    members,
)
from featherbench.report.tables.table import Cells, ReportTable, measured
from featherbench.report.wording import NOT_MEASURED, interval, minutes, rho, spread

CITATION = (
    'Tasnim Shahriar, "Do Newer Lightweight CNNs Perform Better Under Resource Constraints?", '
    "arXiv 2607.01984"
)

_B0 = "efficientnet_b0"
_DATASETS = ("cifar10", "cifar100", "tiny_imagenet")
# One entry for each of the datasets; empty where the paper's text gives none.
_Three = tuple[str, str, str]
_TOP1: dict[tuple[str, Schedule], _Three] = {
    ("efficientnetv2_s", "pretrained"): ("97.57", "86.98", "78.73"),
    ("repvit_m1", "pretrained"): ("", "", "79.87"),
    (_B0, "pretrained"): ("97.35", "86.13", "78.08"),
    (_B0, "scratch"): ("91.97", "71.23", "57.43"),
    (_B0, "scratch_long"): ("94.06", "76.03", "60.54"),
}
_TOP5: dict[str, _Three] = {"repvit_m1": ("", "", "93.09"), _B0: ("", "97.29", "")}
_REPVIT_PLACE: _Three = ("3", "3", "")
_B0_MINUTES: dict[Schedule, _Three] = {
    "scratch": ("31.59", "31.55", "63.55"),
    "scratch_long": ("159.65", "154.31", "314.52"),
}
_V3_MINUS_V4: dict[Schedule, _Three] = {
    "pretrained": ("+0.16 (crosses zero)", "+0.53 (crosses zero)", "+1.04 (+0.23 to +1.84)"),
    "scratch": ("+2.55 (+1.90 to +3.21)", "+1.76 (+0.86 to +2.67)", "+0.99 (+0.14 to +1.84)"),
}
_CIFAR_FRONTIERS = {
    "params": f"squeezenet, shufflenetv2, {OLDER_MOBILENET}, {_B0}, efficientnetv2_s",
    "gmacs": f"{OLDER_MOBILENET}, {_B0}, efficientnetv2_s",
}
_SIX = ("params", "gmacs", "gpu_ms", "cpu_1t_ms", "cpu_4t_ms", "peak_cuda_mib")
_COSTS = {
    ("resnet18", "gpu_ms"): "3.038",
    ("resnet18", "incremental_cuda_mib"): "9.46",
    (OLDER_MOBILENET, "cpu_1t_ms"): "14.20",
    (OLDER_MOBILENET, "cpu_4t_ms"): "14.25",
    ("repvit_m1", "cpu_1t_ms"): "199.80",
    ("repvit_m1", "cpu_4t_ms"): "61.78",
}
_RANKS = {
    ("resnet18", "gpu_ms"): "1",
    ("squeezenet", "gpu_ms"): "2",
    (OLDER_MOBILENET, "gpu_ms"): "5",
    (OLDER_MOBILENET, "cpu_1t_ms"): "1",
    (OLDER_MOBILENET, "cpu_4t_ms"): "1",
}
_SPEARMAN: dict[tuple[Family, str, str], str] = {
    ("cost_latency", "gmacs", "cpu_1t_ms"): "0.95",
    ("cost_latency", "gmacs", "cpu_4t_ms"): "0.93",
    ("cost_latency", "gmacs", "gpu_ms"): "0.27",
    ("latency_latency", "gpu_ms", "cpu_1t_ms"): "0.40",
    ("params_memory", "params", "peak_cuda_mib"): "0.97",
}
_BETWEEN_DATASETS = "0.98, 0.77, 0.73"

# What is compared, the published figure, and ours if we have it.
_Line = tuple[str, str, object]


def published_table(study: StudyResults) -> ReportTable:
    sections = {name: _on_dataset(study, index) for index, name in enumerate(_DATASETS)}
    rows: list[Cells] = [
        {
            "Dataset": dataset,
            "Figure": what,
            "Published": theirs,
            "This study": str(ours) if ours else NOT_MEASURED,
        }
        for dataset, lines in (sections | {"": _on_machines(study)}).items()
        for what, theirs, ours in lines
        if theirs
    ]
    caption = (
        f"Published figures are from the text and abstract of {CITATION}, not from its tables, and "
        "were not measured here. Some are not stated there, but follow from differences that are. "
        "They come from one seed, nine models at 224 px and the full datasets, on an NVIDIA L4 and "
        "a Ryzen 5 5500U. Ours are comparable only where this study matches that."
    )
    return ReportTable("published", "Published figures beside this study's", caption, rows)


def _on_dataset(study: StudyResults, index: int) -> Iterator[_Line]:
    dataset = _DATASETS[index]
    pretrained = Group(dataset, "pretrained")
    for (model, schedule), values in _TOP1.items():
        row = study.scores(Group(dataset, schedule), model)
        yield f"{model}, {schedule}: top-1 (%)", values[index], row and spread(row.test.top1)
    for model, values in _TOP5.items():
        row = study.scores(pretrained, model)
        top5 = row and row.test.top5 and spread(row.test.top5)
        yield f"{model}, pretrained: top-5 (%)", values[index], top5
    rivals = [row.test.top1.mean for row in study.ranked.get(pretrained, [])]
    row = study.scores(pretrained, "repvit_m1")
    place = row and f"{1 + sum(top1 > row.test.top1.mean for top1 in rivals)} of {len(rivals)}"
    yield "repvit_m1, pretrained: place by top-1", _REPVIT_PLACE[index], place
    for schedule, values in _B0_MINUTES.items():
        row = study.scores(Group(dataset, schedule), _B0)
        ours = row and spread(minutes(row.train_seconds))
        yield f"{_B0}, {schedule}: training time (minutes)", values[index], ours
    if study.results.score == "top1":
        yield from _rankings(study, index)


def _rankings(study: StudyResults, index: int) -> Iterator[_Line]:
    dataset = _DATASETS[index]
    for schedule, values in _V3_MINUS_V4.items():
        pair = study.pair(Group(dataset, schedule), OLDER_MOBILENET, NEWER_MOBILENET)
        ours = pair and f"{pair.diff:+.2f} ({interval(pair)})"
        yield f"{OLDER_MOBILENET} − {NEWER_MOBILENET}, {schedule}: top-1", values[index], ours
    drawn = study.drawable(Group(dataset, "pretrained"))
    frontiers = {f.resources[0]: members(f) for f in drawn if f.resources[0] in _SIX}
    if dataset.startswith("cifar"):
        for name, theirs in _CIFAR_FRONTIERS.items():
            yield f"pretrained: on the {name} frontier", theirs, ", ".join(frontiers.get(name, []))
    count = f"{sum(_B0 in on for on in frontiers.values())} of {len(frontiers)} measured"
    trained = study.scores(Group(dataset, "pretrained"), _B0)
    yield f"{_B0}, pretrained: frontiers that it is on", "6 of 6", trained and count


def _on_machines(study: StudyResults) -> Iterator[_Line]:
    for (model, name), theirs in _COSTS.items():
        cost = study.cost(model, name)
        yield f"{model}: {name}", theirs, cost and measured(cost.value)
    eager = {p.resource: p.ranks for p in study.results.latency_ranks if p.runtime == EAGER}
    for (model, name), theirs in _RANKS.items():
        ranks = eager.get(name, {})
        yield (
            f"{model}: rank by {name}",
            theirs,
            model in ranks and f"{ranks[model]:g} of {len(ranks)}",
        )
    for (family, x, y), theirs in _SPEARMAN.items():
        row = next((r for r in study.correlations(family) if {r.x, r.y} == {x, y}), None)
        yield f"Spearman: {x} with {y}", theirs, row and row.n and rho(row)
    between = [
        row
        for row in study.correlations("dataset_dataset")
        if row.schedule == "pretrained" and {row.x, row.y} <= set(_DATASETS)
    ]
    ours = ", ".join(map(rho, sorted(between, key=lambda row: -(row.rho or 0))))
    yield "Spearman: between datasets, pretrained, highest first", _BETWEEN_DATASETS, ours
