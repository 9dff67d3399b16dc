"""Everything that the analysis finds, as one stored record. The report is drawn from it.

Scores are percentages and differences are percentage points. ``None`` means not measured or not
defined, and a ``reason`` beside it says why. A *point* is a model in a runtime. A row that names
no runtime is about eager PyTorch.
"""

from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from featherbench.core.records import Record
from featherbench.core.resources import EAGER, Limits
from featherbench.core.shape import Fit, ImageSize
from featherbench.core.study import Schedule, Score
from featherbench.models.records import Weights
from featherbench.profiling.records import Machine
from featherbench.runs.evaluation import Assessment
from featherbench.runs.records import Environment, HeldOut, LabelIssue
from featherbench.runs.rule import DecisionRule
from featherbench.runs.verdict import Finding, Verdict, verdict_of
from featherbench.stats.variance import ALPHA

RESULTS_FILE = "results.json"
MARGIN = 2.0

Family = Literal[
    "cost_latency", "latency_latency", "params_memory", "dataset_dataset", "year_score"
]


class Row(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Summary(Row):
    """One figure over seeds. ``sd`` is the sample deviation, and ``None`` with one seed.

    With folds, a validation ``mean`` is the score of all the out-of-fold answers together.
    """

    mean: float
    sd: float | None
    by_seed: list[float]


class ScoreSummary(Row):
    """Each score, summarized over seeds. ``top5`` is ``None`` with five classes or fewer."""

    top1: Summary
    top5: Summary | None
    macro_f1: Summary
    balanced_accuracy: Summary

    def of(self, score: Score) -> Summary:
        return getattr(self, score)


class Point(Row):
    model: str
    runtime: str = EAGER

    @property
    def label(self) -> str:
        return self.model if self.runtime == EAGER else f"{self.model} ({self.runtime})"


class DatasetRow(Row):
    """A summary of one dataset.

    ``train``, ``val`` and ``test`` count images, and ``duplicates`` sets of identical ones.

    With ``folds``, ``train`` is the first seed's, and ``val`` all that the seeds hold out.
    """

    name: str
    classes: list[str]
    train: int
    val: int
    test: int
    folds: int | None = None
    height: int
    width: int
    grouped: bool
    duplicates: int
    skipped: int
    derived_from_imagenet: bool
    test_set: str | None = None
    leak: str | None = None
    notes: list[str]


class ModelRow(Row):
    """A description of one model.

    ``year`` is known for the catalogue's networks. ``uncounted`` is left out of GMACs.
    """

    model: str
    title: str
    image_size: ImageSize
    year: int | None
    library: str
    architecture: str
    uncounted: list[str]


class RunRow(Row):
    """One run's provenance. It stopped after ``epochs_run`` of at most ``epochs``."""

    model: str
    dataset: str
    schedule: Schedule
    seed: int
    weights: Weights | None
    environment: Environment
    epochs: int
    epochs_run: int
    best_epoch: int
    train_seconds: float


class MachineRow(Row):
    """A machine on which costs were measured.

    ``target`` is ``None`` for the study's own machine. ``classes`` is the head profiled.
    """

    target: str | None
    machine: Machine | None
    classes: int | None


class Column(Row):
    """A resource on one machine, such as ``cpu_1t_ms`` or ``pi.cpu_1t_ms``.

    ``label`` names the target and not the unit. ``main`` resources get a frontier; lesser
    ones, such as preprocessing time, do not. ``reason`` is set when no model has a value.
    """

    name: str
    label: str
    unit: str
    kind: Literal["static", "latency", "memory"]
    target: str | None
    main: bool
    reason: str | None


class Cost(Point):
    """One cost of one point. A latency is a median, and ``rounds`` holds each round's median."""

    resource: str
    value: float | None
    p95: float | None = None
    rounds: list[float] = []
    spread: float | None = None
    noisy: bool = False
    reason: str | None = None


class ScoreRow(Point):
    """A point's scores. The training figures are the same in each of a model's runtimes."""

    dataset: str
    schedule: Schedule
    val: ScoreSummary
    test: ScoreSummary
    train_seconds: Summary
    epochs_run: Summary
    best_epoch: Summary


class Failure(Point):
    """A model that could not be run in a runtime. It has no scores there, and is on no frontier."""

    dataset: str
    schedule: Schedule
    reason: str


class FrontierPoint(Point):
    """A point's score and costs, and whether it is on the frontier.

    ``costs`` follows the frontier's ``resources``. ``support`` is a share, from 0 to 1.
    """

    score: Summary
    costs: list[float]
    on_frontier: bool
    support: float


class Frontier(Row):
    """Test score against one resource, or against several for the joint frontier.

    ``runtimes`` is ``["torch"]`` for the paper's frontiers. A study of other runtimes has further
    frontiers across them. ``points`` is empty when the resource was not measured at all.
    """

    dataset: str
    schedule: Schedule
    resources: list[str]
    runtimes: list[str]
    points: list[FrontierPoint]
    unmeasured: list[Point]


class Difference(Row):
    """A minus B in ``score`` on the same examples, with a 95% interval.

    Where no method is valid, the interval and both p are ``None``, and ``notes`` says so.
    ``only_a`` and ``only_b`` count examples that one side alone got right, with one seed only.
    """

    score: Score
    n: int
    diff: float
    ci_low: float | None
    ci_high: float | None
    p: float | None
    p_holm: float | None
    only_a: int | None
    only_b: int | None
    method: str
    notes: list[str]

    @property
    def better(self) -> Literal["a", "b"] | None:
        """The side that the adjusted test calls better, if either."""
        if self.p_holm is None or self.p_holm >= ALPHA:
            return None
        return "a" if self.diff > 0 else "b"

    @property
    def verdict(self) -> Literal["worse", "tie", "untested"]:
        """What is shown of B, where A is the one that scored best."""
        if self.p_holm is None:
            return "untested"
        return "worse" if self.better == "a" else "tie"


class PairRow(Difference):
    """The difference between two models.

    ``listed`` is false for a pair that only ``analysis.all_pairs`` asked for.
    """

    dataset: str
    schedule: Schedule
    a: str
    b: str
    listed: bool


class ScheduleRow(Difference):
    """One model under schedule ``a`` minus ``b``. ``time_ratio`` is a's training time over b's."""

    dataset: str
    model: str
    a: Schedule
    b: Schedule
    time_ratio: float | None


class RuntimeRow(Difference):
    """One model in ``runtime`` minus the same model in eager PyTorch."""

    dataset: str
    schedule: Schedule
    model: str
    runtime: str


class TeachingRow(Difference):
    """A ``taught`` model minus one that was trained alike, but without the teacher."""

    dataset: str
    schedule: Schedule
    taught: str
    untaught: str


class Ceiling(Row):
    """The teacher's scores, with no thresholds. ``doubt`` is set if a model does as well."""

    model: str
    val: Summary
    test: Summary
    doubt: str | None


class TeacherRow(Ceiling):
    """The teacher's results on one dataset.

    ``unlabelled`` counts the further photos taught on. The most doubtful label comes first.
    """

    dataset: str
    unlabelled: int
    suspects: list[LabelIssue]
    notes: list[str]


class Leader(Row):
    """The highest test score. It is shown better than ``beats``, and not than ``ties``."""

    dataset: str
    schedule: Schedule
    model: str
    ties: list[str]
    beats: list[str]
    untested: list[str] = []
    notes: list[str]


class Correlation(Row):
    """Spearman's rho over ``n`` models, or ``None`` with a ``reason`` that is ready to print.

    ``x`` and ``y`` are resources, two datasets, or ``year`` and a dataset. The last two families
    rank test scores, and so have a ``schedule``.
    """

    family: Family
    x: str
    y: str
    schedule: Schedule | None
    n: int
    rho: float | None
    p: float | None
    reason: str | None


class LatencyRanks(Row):
    """Models in one environment: a latency in a runtime. Rank 1 is the fastest."""

    label: str
    resource: str
    runtime: str
    ranks: dict[str, float]
    latency_ms: dict[str, float]


class CandidateRow(Point):
    """A point under a budget. ``over`` holds cost divided by limit, for each broken limit.

    ``behind`` is the choice minus this point, on the split that decided. ``seed`` is the run that
    ``export`` ships.

    Under requirements, ``rule`` is that run's, and ``test`` is under each run's own. Under a
    recall, ``val`` is the mean over a range of thresholds. A ``flaw`` puts a point behind all that
    have none: it is no better than guessing, int8 has damaged it and its FP32 form fits too, or
    int8 is needless because small weights alone make it fit.
    """

    schedule: Schedule | None = None
    seed: int | None = None
    val: Summary
    test: Summary
    costs: dict[str, float | None]
    over: dict[str, float] = {}
    behind: Difference | None = None
    rule: DecisionRule | None = None
    flaw: Literal["guessing", "damaged", "needless"] | None = None


class Guessing(Row):
    """The scores of always answering the largest class, and whether the choice is shown above."""

    name: str
    val: float
    test: float
    beaten: bool


class WeakClass(Row):
    name: str
    split: HeldOut
    images: int
    recall: float


class Selection(Row):
    """The best point within ``limits``, or no ``choice`` and the ``nearest`` misses.

    ``ties`` fit too and cannot be told apart from the choice. ``cheapest`` is the one of the
    choice and its ties that is lowest in ``cheapest_by``. ``recommended`` is the lowest of the
    choice and those that are shown to be within ``margin`` points of it. ``command`` exports the
    choice.

    ``unmet`` fit the limits but have a ``flaw``, or are further from the requirements than the
    choice, so they are not compared with it.

    ``assessment``, ``guessing`` and ``weak`` are of the run that ships, or of the nearest miss's.
    ``select``, the report, a bundle's card and ``auto`` all render this one record.
    """

    budget: str | None
    limits: Limits
    dataset: str
    schedule: Schedule | Literal["all"]
    score: Score
    chosen_on: HeldOut
    choice: CandidateRow | None = None
    ties: list[CandidateRow] = []
    beaten: list[CandidateRow] = []
    cheapest: CandidateRow | None = None
    cheapest_by: list[str]
    nearest: list[CandidateRow]
    unmeasured: list[Point]
    warnings: list[str]
    notes: list[str]
    command: str | None = None
    untested: list[CandidateRow] = []
    margin: float = MARGIN
    recommended: CandidateRow | None = None
    recommended_command: str | None = None
    guessing: Guessing | None = None
    weak: list[WeakClass] = []
    unmet: list[CandidateRow] = []
    assessment: Assessment | None = None
    recommended_findings: list[Finding] = []
    teacher: Ceiling | None = None

    @property
    def pick(self) -> CandidateRow | None:
        """The choice, or else the nearest miss."""
        return self.choice or next(iter(self.nearest), None)

    @property
    def findings(self) -> list[Finding]:
        if self.assessment:
            return self.assessment.findings
        costs = " and ".join(self.limits)
        text = f"No model has {costs} measured." if self.unmeasured else "No model was exported."
        return [Finding(code="not_measured", severity="unfit", text=text)]

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.findings)

    @property
    def candidates(self) -> list[CandidateRow]:
        return [*self.offered[:1], *self.ties, *self.untested, *self.beaten, *self.unmet]

    @property
    def offered(self) -> list[CandidateRow]:
        """The choice, and the recommended point if that is another."""
        other = self.recommended if self.recommended != self.choice else None
        return list(filter(None, [self.choice, other]))

    def label_of(self, candidate: CandidateRow) -> str:
        """Return a candidate's label, with its schedule where several were ranked."""
        several = len({each.schedule for each in self.candidates + self.nearest}) > 1
        return f"{candidate.label}, {candidate.schedule}" if several else candidate.label


class ClassRow(Row):
    """One class's scores.

    ``precision`` is ``None`` if a seed never predicted the class, ``recall`` with no images.
    """

    name: str
    images: int
    precision: Summary | None
    recall: Summary | None


class Mistake(Row):
    id: str
    label: str
    prediction: str
    confidence: float


class Diagnosis(Row):
    """Where one model goes wrong on the test set.

    ``best`` marks the model of its dataset and schedule with the highest validation score.
    ``mistakes`` are the most confident ones of ``seed``, this model's best seed on validation.
    """

    dataset: str
    schedule: Schedule
    model: str
    best: bool
    classes: list[ClassRow]
    seed: int
    mistakes: list[Mistake]


class Results(Record):
    """All the results of the analysis.

    ``pairs``, ``runtime_changes`` and the two kinds of gains are each one family for Holm.

    ``budgets`` has a selection for each schedule. ``decisions`` are what ``select`` gives:
    for each dataset, under each budget in turn and then under none.
    ``notes`` says what was skipped, and ``limits`` what these results do not cover.
    """

    VERSION: ClassVar[int] = 3

    score: Score
    image_size: ImageSize
    image_fit: Fit = "stretch"
    seeds: list[int]
    runtimes: list[str]
    resamples: int
    datasets: list[DatasetRow]
    models: list[ModelRow]
    runs: list[RunRow]
    machines: list[MachineRow]
    columns: list[Column]
    costs: list[Cost]
    scores: list[ScoreRow]
    failures: list[Failure]
    frontiers: list[Frontier]
    leaders: list[Leader]
    pairs: list[PairRow]
    schedule_gains: list[ScheduleRow]
    runtime_changes: list[RuntimeRow]
    teachers: list[TeacherRow] = Field(default_factory=list)
    teaching_gains: list[TeachingRow] = Field(default_factory=list)
    correlations: list[Correlation]
    latency_ranks: list[LatencyRanks]
    budgets: list[Selection]
    decisions: list[Selection] = Field(default_factory=list)
    diagnoses: list[Diagnosis]
    notes: list[str]
    limits: list[str]

    def decisions_on(self, dataset: str) -> list[Selection]:
        return [each for each in self.decisions if each.dataset == dataset]

    def leading(self, dataset: str) -> Selection:
        """Return the decision under the first budget whose costs were measured."""
        decisions = self.decisions_on(dataset)
        return next((each for each in decisions if each.pick), decisions[-1])
