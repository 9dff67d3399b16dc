"""The rows that describe a study: its datasets, models, runs, machines, mistakes and caveats."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from featherbench.analysis.candidates import (
    Leaderboard,
    SeedPredictions,
    fold_notes,
    held_out,
    summarize,
)
from featherbench.analysis.costs import Costs
from featherbench.analysis.results import (
    ClassRow,
    DatasetRow,
    Diagnosis,
    MachineRow,
    Mistake,
    ModelRow,
    Point,
    RunRow,
    Summary,
)
from featherbench.core.errors import some
from featherbench.core.layout import Layout
from featherbench.core.resources import EAGER
from featherbench.core.study import Score
from featherbench.data.checks import identity, leak_warning
from featherbench.data.store import INFO_FILE, DatasetInfo, fold_count, for_seed, read_examples
from featherbench.models.catalogue import CATALOGUE
from featherbench.profiling.records import Profile
from featherbench.runs.records import Run

MISTAKES = 12


def diagnoses(leaderboard: Leaderboard, score: Score) -> list[Diagnosis]:
    eager = leaderboard.eager
    best = max(eager, key=lambda model: eager[model].val.scores.of(score).mean)
    found = []
    for model, candidate in eager.items():
        seed = candidate.shipped(score)
        found.append(
            Diagnosis(
                dataset=leaderboard.dataset,
                schedule=leaderboard.schedule,
                model=model,
                best=model == best,
                classes=_by_class(candidate.test),
                seed=candidate.runs[seed].seed,
                mistakes=_confident_mistakes(candidate.test, seed),
            )
        )
    return found


def _by_class(answers: SeedPredictions) -> list[ClassRow]:
    labels, classes = answers.split.labels, answers.split.classes
    actual = np.bincount(labels, minlength=len(classes))
    named = np.stack([np.bincount(seed, minlength=len(classes)) for seed in answers.predicted])
    hits = np.stack([np.bincount(labels[seed], minlength=len(classes)) for seed in answers.correct])
    return [
        ClassRow(
            name=name,
            images=int(actual[index]),
            precision=_percent(hits[:, index], named[:, index]),
            recall=_percent(hits[:, index], actual[index]),
        )
        for index, name in enumerate(classes)
    ]


def _percent(part: NDArray[np.integer], whole: NDArray[np.integer]) -> Summary | None:
    return summarize(100 * part / whole) if np.all(whole) else None


def _confident_mistakes(answers: SeedPredictions, seed: int) -> list[Mistake]:
    split, confidence = answers.split, answers.confidence[seed]
    wrong = np.flatnonzero(~answers.correct[seed])
    return [
        Mistake(
            id=split.ids[row],
            label=split.classes[split.labels[row]],
            prediction=split.classes[answers.predicted[seed, row]],
            confidence=float(confidence[row]),
        )
        for row in wrong[np.argsort(-confidence[wrong], kind="stable")[:MISTAKES]]
    ]


def dataset_row(layout: Layout, name: str, seeds: list[int]) -> DatasetRow:
    info = DatasetInfo.load(layout.dataset(name) / INFO_FILE)
    examples = read_examples(layout.split(name))
    sizes = Counter(example.split for example in for_seed(examples, seeds[0]))
    groups = [example.group for example in examples if example.group]
    return DatasetRow(
        **info.model_dump(include={"classes", "height", "width", "derived_from_imagenet", "notes"}),
        name=name,
        train=sizes["train"],
        val=len(held_out(examples, "val", info.classes, seeds).ids),
        folds=fold_count(examples) or None,
        test=sizes["test"],
        grouped=len(set(groups)) < len(groups),
        duplicates=len(info.duplicates),
        test_set=identity(layout, name),
        leak=leak_warning(layout, name),
        skipped=len(info.skipped),
    )


def model_row(run: Run, profile: Profile) -> ModelRow:
    entry = CATALOGUE.get(run.network)
    title = entry.title if entry else run.model
    if run.variant_of:
        title = f"A variant of {run.variant_of}"
    if run.teacher:
        title += ", taught"
    own = [row for row in profile.measurements if row.model == run.model]
    return ModelRow(
        model=run.model,
        title=title,
        image_size=run.image_size,
        year=entry.year if entry else None,
        library=run.library,
        architecture=run.architecture,
        uncounted=sorted({operator for row in own for operator in row.uncounted}),
    )


def run_row(run: Run) -> RunRow:
    return RunRow(**dict(run), epochs_run=len(run.history), train_seconds=run.train_seconds)


def machine_rows(profile: Profile, targets: Mapping[str, Profile]) -> list[MachineRow]:
    return [
        MachineRow(
            target=target,
            machine=own.machine,
            classes=next((row.classes for row in own.measurements), None),
        )
        for target, own in [(None, profile), *targets.items()]
    ]


def caveats(
    runs: list[Run], datasets: list[DatasetRow], machines: list[MachineRow], costs: Costs
) -> Iterator[str]:
    seeds = list({run.seed for run in runs})
    if len(seeds) == 1:
        yield (
            "Each model was trained with one seed, so training noise is not covered. The results "
            "are about these trained models and not their architectures, which another seed could "
            "reorder. Add seeds to study.seeds to cover it."
        )
    for dataset in datasets:
        for text in fold_notes(dataset.folds or 0, seeds, dataset.val):
            yield f"{dataset.name}: {text}"
        if dataset.derived_from_imagenet:
            yield (
                f"{dataset.name} derives from ImageNet, so it is not independent of ImageNet "
                "pretraining."
            )
        if dataset.grouped:
            yield f"{dataset.name} has groups, which intervals and resamples treat as whole units."
    for column in costs.columns:
        if column.main and column.reason:
            yield f"{column.label} was not measured: {column.reason.rstrip('.')}."
    noisy = (Point(model=row.model, runtime=row.runtime) for row in costs.rows if row.noisy)
    if labels := dict.fromkeys(point.label for point in noisy):
        yield f"Timings were noisy for {some(labels)}. Profile again on a quiet machine."
    for row in machines[1:]:
        if row.classes is None:
            eager = EAGER in costs.runtimes_with(f"{row.target}.latency_ms")
            yield (
                f"The latencies on {row.target} come from another tool. They are set against the "
                f"accuracy {'in PyTorch' if eager else 'of our files'}, which that tool's "
                "conversion may not keep."
            )
        elif row.classes != machines[0].classes:
            yield (
                f"{row.target} was profiled with {row.classes} classes, and this machine with "
                f"{machines[0].classes}."
            )
