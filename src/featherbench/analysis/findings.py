"""Assessing the run that would ship. Every finding about a model is made here."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from featherbench.analysis.candidates import SeedPredictions, held_out, joined
from featherbench.analysis.comparisons import difference
from featherbench.analysis.results import Guessing, WeakClass
from featherbench.core.config import Config
from featherbench.core.errors import some
from featherbench.core.layout import Layout
from featherbench.core.requirements import RequireConfig
from featherbench.core.resources import Limits
from featherbench.core.study import Score
from featherbench.data.checks import leak_warning
from featherbench.data.store import INFO_FILE, DatasetInfo, Example, read_examples
from featherbench.runs.evaluation import Assessment, Evaluation, check_rule
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import Run
from featherbench.runs.rule import DecisionRule
from featherbench.runs.thresholds import Sampling
from featherbench.runs.verdict import Finding

# An interval wider than this many points says too little to ship on.
_WIDEST_POINTS = 20
_EXAMPLE_RECALL = 80
_MOST_NAMED = 3
_SPLITS = {"val": "validation", "test": "test"}
_REPRO = "dvc repro"


class Assessed(NamedTuple):
    assessment: Assessment
    guessing: Guessing
    weak: list[WeakClass]


@dataclass(frozen=True)
class Assessor:
    """What all the models of one dataset are judged by."""

    score: Score
    require: RequireConfig
    examples: list[Example]
    sampling: Sampling
    leak: str | None

    @classmethod
    def read(cls, layout: Layout, config: Config, dataset: str, asked: RequireConfig) -> Self:
        """Read a dataset's splits. ``asked`` adds to the requirements in ``config``."""
        return cls(
            config.score,
            _requirements(layout, config, dataset, asked),
            read_examples(layout.split(dataset)),
            Sampling.read(layout, dataset, config),
            leak_warning(layout, dataset),
        )

    def assess(
        self,
        run: Run,
        val: Mapping[int, Predictions],
        test: Predictions,
        rule: DecisionRule | None = None,
        limits: Limits | None = None,
    ) -> Assessed:
        """Score a run under its rule, which is fitted here unless ranking has already done so.

        The predictions are raw, and of the runtime that ships. ``val`` maps seeds to theirs: with
        folds all of them count, and otherwise only the run's own. ``limits`` go into the remedies.
        """
        rule = rule or self.sampling.rule(val, run.seed, self.require)
        evaluation = check_rule(rule, test, self.sampling.units_of(test.ids))
        seeds = sorted(val) if self.sampling.folds else [run.seed]
        on_val = joined(
            (rule.apply(val[seed])[0] for seed in seeds),
            held_out(self.examples, "val", run.classes, seeds),
        )
        on_test = joined(
            [rule.apply(test)[0]], held_out(self.examples, "test", run.classes, [run.seed])
        )
        guess, weak = guessing(on_val, on_test, self.score), weak_classes(on_val, on_test)
        findings = [
            *_of_requirements(rule, evaluation, self._more_validation(seeds)),
            *_of_guessing(guess, evaluation, self.score, run),
            *_of_evidence(evaluation, on_val),
            *_of_weak_classes(weak, run, limits or Limits()),
        ]
        if self.leak:
            findings.append(Finding(code="leak", severity="warning", text=self.leak))
        assessment = Assessment(rule=rule, evaluation=evaluation, findings=[])
        return Assessed(assessment.with_findings(findings), guess, weak)

    def _more_validation(self, seeds: Sequence[int]) -> str:
        if not (folds := self.sampling.folds):
            return "Add photos, or validate on more of them with split.folds: 5 and five seeds."
        if len({seed % folds for seed in seeds}) < folds:
            return f"Add photos, or validate on all {folds} folds with more study.seeds."
        return "Add photos, or change what is under require in params.yaml."


def guessing(val: SeedPredictions, test: SeedPredictions, score: Score) -> Guessing:
    """Score always answering the largest class, and test on validation whether it is beaten."""
    largest = int(np.bincount(val.split.labels).argmax())
    always_val, always_test = _always(largest, val), _always(largest, test)
    gap = difference(val, always_val, score, replicates=1)  # only its p is read
    return Guessing(
        name=val.split.classes[largest],
        val=always_val.scores.of(score).mean,
        test=always_test.scores.of(score).mean,
        beaten=gap.model_copy(update={"p_holm": gap.p}).better == "a",
    )


def weak_classes(*splits: SeedPredictions) -> list[WeakClass]:
    """List the classes of which more than half are missed, with the worst first."""
    found = []
    for answers in splits:
        split = answers.split
        images = np.bincount(split.labels)
        hits = np.bincount(split.labels, answers.correct.mean(axis=0))
        found += [
            WeakClass(
                name=split.classes[index],
                split=split.name,
                images=int(images[index]),
                recall=100 * hits[index] / images[index],
            )
            for index in np.flatnonzero(2 * hits < images - 1e-9)
        ]
    return sorted(found, key=lambda weak: weak.recall)


def _requirements(
    layout: Layout, config: Config, dataset: str, asked: RequireConfig
) -> RequireConfig:
    stated = config.require
    if not stated.merged(asked).listed:
        return stated
    classes = {
        name: DatasetInfo.load(layout.dataset(name) / INFO_FILE).classes
        for name in config.study.datasets
    }
    stated.checked(list(dict.fromkeys(name for own in classes.values() for name in own)))
    return stated.within(classes[dataset]).merged(asked.checked(classes[dataset]))


def _always(answer: int, like: SeedPredictions) -> SeedPredictions:
    predicted = np.full_like(like.predicted, answer)
    ranks = np.where(predicted == like.split.labels, 1, len(like.split.classes))
    return SeedPredictions(like.split, predicted, np.ones(predicted.shape), ranks)


def _of_requirements(
    rule: DecisionRule, evaluation: Evaluation, more_validation: str
) -> Iterator[Finding]:
    change = "Add photos, or change what is under require in params.yaml."
    for outcome in evaluation.outcomes:
        if not outcome.met:
            yield Finding(
                code="requirement_missed" if outcome.plainly_missed else "requirement_unconfirmed",
                severity="unfit" if outcome.plainly_missed else "unproven",
                text=f"On the test set, {outcome.text[0].lower()}{outcome.text[1:]}",
                remedy=change,
                command=_REPRO,
            )
    for promise in rule.promises:
        if not promise.shown:
            yield Finding(
                code="requirement_not_shown",
                severity="unproven",
                text=promise.text,
                remedy=more_validation if promise.status == "too_few" else change,
                command=_REPRO,
            )
    if rule.declined > 50:
        text = f"It is unsure of most images: {rule.declined:.0f}% of those in validation."
        yield Finding(code="mostly_unsure", severity="warning", text=text)


def _of_guessing(
    guess: Guessing, evaluation: Evaluation, score: Score, run: Run
) -> Iterator[Finding]:
    own, always = getattr(evaluation.scores, score), f'always answering "{guess.name}"'
    if own <= guess.test + 1e-9:
        text = (
            f"It does not beat guessing, with a test {score} of {own:.1f} where {always} gets "
            f"{guess.test:.1f}"
        )
        # Finding a rare class can cost more right answers than it gains, and still be the point.
        if all(2 * share.hits > share.n for share in evaluation.weakest.values()):
            text += ", though it does find most images of every class."
            yield Finding(code="guessing", severity="warning", text=text)
        else:
            remedy = _how_to_retrain(evaluation, run)
            yield Finding(
                code="guessing", severity="unfit", text=f"{text}.", remedy=remedy, command=_REPRO
            )
    elif not guess.beaten:
        yield Finding(
            code="guessing_not_beaten",
            severity="unproven",
            text=f"The validation images do not show it to beat guessing, which is {always}.",
            remedy="Add photos, and train again.",
            command=_REPRO,
        )


def _how_to_retrain(evaluation: Evaluation, run: Run) -> str:
    sizes = [share.n for share in evaluation.weakest.values()]
    if max(sizes) > 3 * min(sizes) and not run.recipe.get("class_weights"):
        return (
            "The classes are uneven, so set recipe.class_weights: true and score: "
            "balanced_accuracy in params.yaml, and train again."
        )
    more = "photos" if run.schedule == "pretrained" else "photos or pretrained models"
    return f"Check the labels of its mistakes, add {more}, and train again."


def _of_evidence(evaluation: Evaluation, val: SeedPredictions) -> Iterator[Finding]:
    low, high = evaluation.accuracy.interval or (0, 100)
    if high - low > _WIDEST_POINTS:
        count = evaluation.accuracy.n
        images = "1 test image" if count == 1 else f"{count:,} test images"
        if evaluation.units < count:
            images += " in 1 group" if evaluation.units == 1 else f" in {evaluation.units} groups"
        yield Finding(
            code="few_test_images",
            severity="unproven",
            text=f"With only {images}, its true accuracy could be anywhere from {low:.0f}% to "
            f"{high:.0f}%.",
            remedy="Check it on more labelled photos, with `featherbench evaluate`.",
        )
    if untested := [name for name, share in evaluation.recalls.items() if not share.n]:
        yield Finding(
            code="untested_classes",
            severity="unproven",
            text=f"It was never tested on {some(untested)}, which the test set lacks.",
            remedy="Add photos of those classes.",
        )
    classes = val.split.classes
    if absent := [classes[at] for at in np.setdiff1d(range(len(classes)), val.split.labels)]:
        text = f"There are no validation images of {some(absent)}, so the choice ignores them."
        yield Finding(code="unvalidated_classes", severity="warning", text=text)


def _of_weak_classes(weak: list[WeakClass], run: Run, limits: Limits) -> Iterator[Finding]:
    worst: dict[str, WeakClass] = {}
    for each in weak:
        worst.setdefault(each.name, each)
    if not worst:
        return
    named = ", ".join(
        f'"{each.name}" (it finds {each.recall:.0f}% of {each.images} in the '
        f"{_SPLITS[each.split]} set)"
        for each in list(worst.values())[:_MOST_NAMED]
    )
    if len(worst) > _MOST_NAMED:
        named += f" and {len(worst) - _MOST_NAMED} more"
    words = ["featherbench", "select", "--dataset", run.dataset, "--schedule", run.schedule]
    yield Finding(
        code="weak_classes",
        severity="warning",
        text=f"It misses most of {named}.",
        remedy=f'If "{weak[0].name}" matters, add photos of it, or see what it costs to find, say, '
        f"{_EXAMPLE_RECALL}% of it.",
        command=shlex.join(
            [*words, *limits.flags, "--recall", f"{weak[0].name}={_EXAMPLE_RECALL}"]
        ),
    )
