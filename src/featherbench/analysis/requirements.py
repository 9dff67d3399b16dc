"""A contest as its models would answer once they keep to the requirements."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from pydantic import ValidationError

from featherbench.analysis.answers import joined, read_run
from featherbench.analysis.contests import Contest, Entrant
from featherbench.analysis.results import Candidate, Selection
from featherbench.core.errors import FeatherbenchError, some
from featherbench.core.layout import Layout
from featherbench.core.params import explain
from featherbench.core.study import Score, StudyParams
from featherbench.data.store import INFO_FILE, DatasetInfo
from featherbench.runs.checks import check_rule
from featherbench.runs.require import RequireConfig, RequireParams
from featherbench.runs.thresholds import Sampling

Percents = Mapping[str, float] | None

# A model that needs more than this many times the images is no nearer than one that cannot do it.
# What a recall needs does not depend on the model.
_MOST_GROWTH = 10


def asked_for(recall: Percents, precision: Percents) -> RequireConfig:
    try:
        return RequireConfig.model_validate({"recall": recall, "precision": precision})
    except ValidationError as error:
        raise FeatherbenchError(explain(RequireConfig, error)) from None


def required_of(layout: Layout, dataset: str, asked: RequireConfig | None = None) -> RequireConfig:
    """What ``params.yaml`` requires of this dataset's classes, and what was ``asked`` on top."""
    stated, asked = RequireParams.load(layout.root).require, asked or RequireConfig()
    if not stated.merged(asked).listed:
        return stated
    classes = {
        name: DatasetInfo.load(layout.dataset(name) / INFO_FILE).classes
        for name in StudyParams.load(layout.root).study.datasets
    }
    stated.checked(list(dict.fromkeys(name for own in classes.values() for name in own)))
    return stated.within(classes[dataset]).merged(asked.checked(classes[dataset]))


def keeping_to(require: RequireConfig, contest: Contest, layout: Layout, score: Score) -> Contest:
    """Each point gets thresholds of its own, set on its validation answers in its own runtime."""
    if not require.listed:
        return contest
    sampling = Sampling.read(layout, contest.dataset)
    entrants = [_ruled(entrant, require, sampling, score) for entrant in contest.entrants]
    return replace(contest, entrants=entrants)


def shortfall(candidate: Candidate) -> tuple[int, int]:
    """How many requirements it cannot be set to meet, and how many are not shown."""
    promises = candidate.rule.promises if candidate.rule else []
    unshown = [promise for promise in promises if not promise.shown]
    near = [
        promise.kind == "recall" or (promise.more or 0) <= _MOST_GROWTH * promise.images
        for promise in unshown
        if promise.status == "too_few" and candidate.adjustable
    ]
    return len(unshown) - sum(near), len(unshown)


def shortfalls(found: Selection) -> Iterator[str]:
    """What is not shown of the points on offer, or is missed by them on the test set."""
    for each in found.offered:
        if each.rule and each.check:
            texts = [*each.rule.warnings, *each.check.warnings]
            yield from (f"{found.label_of(each)}: {text}" for text in texts)


def without_thresholds(found: Selection) -> Iterator[str]:
    if fixed := [found.label_of(each) for each in found.candidates if not each.adjustable]:
        yield (
            f"The runs of {some(fixed)} are from before every class's probability was kept, so "
            "they are ranked with no thresholds. To rank them with thresholds and without "
            "training again, list onnx under runtimes in params.yaml and run `dvc repro`."
        )


def _ruled(entrant: Entrant, require: RequireConfig, sampling: Sampling, score: Score) -> Entrant:
    val, test = (
        [read_run(folder, split, run) for run, folder in enumerate(entrant.folders)]
        for split in (entrant.val.split, entrant.test.split)
    )
    # Seeds are averaged, so they all get thresholds or none does.
    kept = all(each.probabilities is not None for each in (*val, *test))
    if not kept:
        val = [replace(each, probabilities=None) for each in val]
    by_seed = {run.seed: own for run, own in zip(entrant.runs, val, strict=True)}
    if sampling.folds:
        rules = [sampling.rule(by_seed, entrant.runs[0].seed, require)] * len(by_seed)
    else:
        rules = [sampling.rule(by_seed, seed, require) for seed in by_seed]
    ruled_val, ruled_test = (
        [rule.apply(own)[0] for rule, own in zip(rules, side, strict=True)] for side in (val, test)
    )
    shipped = entrant.shipped(score)
    return replace(
        entrant,
        val=joined(ruled_val, entrant.val.split),
        test=joined(ruled_test, entrant.test.split),
        rule=rules[shipped],
        check=check_rule(rules[shipped], test[shipped], sampling.units_of(test[shipped].ids)),
        adjustable=kept or not (require.recall or require.precision),
    )
