"""A finished run as a bundle: converted, checked, measured, and only then put in place."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featherbench.core.config import Config, ProfileConfig
from featherbench.core.errors import FeatherbenchError, apart_from, note
from featherbench.core.files import file_sha256, write_text
from featherbench.core.requirements import RequireConfig
from featherbench.core.resources import INT8, RUNTIME_LABELS, Exported, fp32_form, resource
from featherbench.data.checks import leak_warning
from featherbench.export.card import card_text, change_text
from featherbench.export.destination import replacing
from featherbench.export.errors import ExportError, as_export_error
from featherbench.export.exporter import ExportedModel, export_run, with_costs
from featherbench.export.ood import fit_unfamiliar
from featherbench.export.standalone import write_script
from featherbench.export.trained import Trained, agreement, places_of
from featherbench.inference.bundle import (
    CARD_FILE,
    Bundle,
    Check,
    Fingerprints,
    Int8Effect,
    Provenance,
)
from featherbench.inference.predict import BUNDLE_FILE, files_sha256
from featherbench.inference.records import TOLERANCE, Unfamiliar
from featherbench.inference.runtimes import versions_of
from featherbench.inference.runtimes.onnx import OPSET
from featherbench.profiling.records import Measurement, costs_in
from featherbench.runs.evaluation import check_rule
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import RUN_FILE, load_run
from featherbench.runs.rule import DecisionRule
from featherbench.runs.thresholds import Sampling
from featherbench.stats.paired import compare


@dataclass(frozen=True)
class BundleLimits:
    """``judged_in`` is the runtime in which the study found the model to be within ``limits``."""

    limits: Mapping[str, float]
    judged_in: str

    def check(self, runtime: str, rows: list[Measurement]) -> list[str]:
        """Warnings. A file in a runtime that the study did not judge is refused if it is over."""
        costs = costs_in(rows)
        same, label = runtime == self.judged_in, RUNTIME_LABELS[runtime]
        remedy = f"Add {runtime} to runtimes in params.yaml, and run `dvc repro`."
        warnings = []
        for name, limit in self.limits.items():
            cost = costs.get(name)
            if cost is None and not same:
                warnings.append(
                    f"The limit on {name} was judged in {RUNTIME_LABELS[self.judged_in]}, and is "
                    f"not measured in {label}."
                )
            elif cost is not None and cost > limit:
                shown = apart_from(limit, cost)
                over = f"In {label}, {name} measures {shown}, over the limit of {limit:.10g}"
                if not same:
                    raise FeatherbenchError(f"{over}, so nothing was written. {remedy}")
                warnings.append(f"{over}, though the study measured it as within.")
        return warnings


def other_folds(trained: Trained, runtime: Exported) -> dict[int, Predictions]:
    """The validation answers of the run's other seeds, in a runtime."""
    layout, run, found = trained.layout, trained.run, {}
    for key, place in places_of(layout, Config.load(layout.root)).items():
        if key == run.key or key._replace(seed=run.seed) != run.key:
            continue
        folder = layout.run(key, place)
        if not (folder / RUN_FILE).exists() or load_run(folder).shape != run.shape:
            note(f"warning: {key} is not trained yet, so its fold has no part in the thresholds.")
            continue
        try:
            found[key.seed] = export_run(layout, key, runtime, place).val
        except ExportError as error:
            note(f"warning: the fold of seed {key.seed} has no part in the thresholds. {error}")
    return found


MUCH_WORSE_POINTS = 2.0
LOW_AGREEMENT = 90.0
MANY_FALSE_FLAGS = 12.0
LEAST_SPEEDUP = 1.05
# Training resizes on its own device and may use mixed precision, which moves a few answers.
_STUDY_GAP_POINTS = 0.5


def run_warnings(check: Check, torch_top1: float, study_top1: float, varies: bool) -> Iterator[str]:
    """``torch_top1`` and ``study_top1`` are the checkpoint's, without any thresholds."""
    if not varies:
        yield (
            "This model gives nearly the same logits for every test image, so its agreement with "
            "PyTorch says little. Train it for longer, or turn recipe.refresh_batch_norm on."
        )
    if check.fp32_logit_error > TOLERANCE:
        yield (
            f"Logits differ from PyTorch's by up to {check.fp32_logit_error:.2g}. PyTorch's own "
            "float32 rounding is of that order for this model, which is often a sign of too "
            "little training."
        )
    if abs(torch_top1 - study_top1) > _STUDY_GAP_POINTS:
        yield (
            f"The checkpoint scores {torch_top1:.2f} in PyTorch now, and the study "
            f"recorded {study_top1:.2f}. Rounding can move a few of the {check.images} answers; "
            "if the images or the model's code have changed, run `dvc repro`."
        )


def flag_warnings(flag: Unfamiliar, test_images: int) -> Iterator[str]:
    if flag.false_flags is None or flag.test_flagged is None:
        yield f"This bundle never calls an image unfamiliar: {flag.reason}."
    elif flag.test_flagged > MANY_FALSE_FLAGS and flag.test_flagged / 100 * test_images >= 5:
        yield (
            f"{flag.test_flagged:.1f}% of the test images are called unfamiliar, where "
            f"{flag.false_flags:.1f}% were expected. They may differ from the training photos."
        )


def int8_warnings(effect: Int8Effect, check: Check, costs: list[Measurement]) -> Iterator[str]:
    if effect.diff <= -MUCH_WORSE_POINTS:
        yield (
            f"int8 is much worse than FP32: top-1 changes by {change_text(effect)}. "
            "Unless that loss is acceptable, export without --int8, under limits that FP32 fits."
        )
    elif check.agreement < LOW_AGREEMENT:
        yield f"int8 changes the answer for {100 - check.agreement:.1f}% of the test images."
    for after, before in zip(costs, effect.fp32_costs, strict=True):
        if not (after.threads and after.value and before.value):
            continue
        if before.value / after.value < LEAST_SPEEDUP:
            yield (
                f"int8 is no faster than FP32 on this machine ({resource(after.resource).label}): "
                f"{after.value:.3g} ms against {before.value:.3g} ms."
            )


def export_bundle(
    trained: Trained,
    out: Path,
    config: ProfileConfig,
    runtime: Exported,
    outdated: Sequence[str] = (),
    budget: BundleLimits | None = None,
    require: RequireConfig | None = None,
    cautions: Callable[[DecisionRule | None], Sequence[str]] = lambda rule: (),
) -> Bundle:
    """Write the bundle at ``out``. After any failure, what was at ``out`` is as it was.

    ``outdated`` holds the reasons, if any, why the study's results are not current. ``cautions``
    says what is wrong with the model's answers under the bundle's rule.
    """
    require = require or RequireConfig()
    with replacing(out, "bundle") as partial:
        try:
            bundle = _write_model(trained, runtime, partial, require)
        except ExportError as error:
            raise FeatherbenchError(
                f"{trained.run.model} cannot be exported as {RUNTIME_LABELS[runtime]}, so nothing "
                f"was written. {error}"
            ) from None
        over = budget.check(runtime, bundle.costs) if budget else []
        leak = leak_warning(trained.layout, trained.run.dataset)
        flaws = cautions(bundle.rule)
        warnings = [*flaws, *outdated, *over, *bundle.warnings, *filter(None, [leak])]
        bundle = bundle.model_copy(update={"current": not outdated, "warnings": warnings})
        bundle.save(partial / BUNDLE_FILE)
        write_text(partial / CARD_FILE, card_text(bundle))
        write_script(partial)
    return bundle


def _write_model(
    trained: Trained,
    runtime: Exported,
    folder: Path,
    require: RequireConfig,
) -> Bundle:
    run, layout, int8 = trained.run, trained.layout, runtime.endswith(INT8)
    shipped = export_run(layout, run.key, runtime, trained.place)
    shipped = with_costs(layout, Config.load(layout.root), shipped)
    shipped.copy_files(folder)
    sampling = Sampling.read(layout, run.dataset)
    val = other_folds(trained, runtime) if sampling.folds else {}
    rule = sampling.rule(val | {run.seed: shipped.val}, run.seed, require)
    ruled = check_rule(rule, shipped.test, sampling.units_of(shipped.test.ids))
    note("Learning what the training photos look like, to flag unfamiliar ones.")
    with as_export_error("Reading its features"):
        unfamiliar = fit_unfamiliar(trained, shipped.open(), sampling)
    costs, effect = shipped.costs.measurements, _int8_effect(trained, rule, shipped)
    test, torch_test = (rule.apply(each)[0] for each in (shipped.test, shipped.torch_test))
    check = Check(
        images=len(test.ids),
        test=test.scores,
        test_torch=torch_test.scores,
        agreement=agreement(test, torch_test),
        fp32_logit_error=shipped.record.logit_error,
        top1_without_rule=shipped.test.scores.top1,
        declined=ruled.declined,
        requirements=[each.model_dump() | {"text": each.text} for each in ruled.outcomes],
    )
    return Bundle(
        classes=run.classes,
        preprocessing=trained.preprocessing,
        runtime=runtime,
        precision="int8" if int8 else "fp32",
        model_sha256=files_sha256(folder, runtime),
        provenance=_provenance(trained, runtime, shipped.record.fused),
        check=check,
        machine=shipped.costs.machine,
        protocol=shipped.costs.protocol,
        costs=costs,
        int8=effect,
        warnings=[
            *rule.warnings,
            *ruled.warnings,
            *run_warnings(
                check, shipped.torch_test.scores.top1, run.test.top1, shipped.record.varies
            ),
            *(int8_warnings(effect, check, costs) if effect else []),
            *flag_warnings(unfamiliar, check.images),
        ],
        rule=rule,
        unfamiliar=unfamiliar,
        fingerprints=Fingerprints.of(
            trained.pixels(trained.rows["train"]),
            trained.pixels(trained.rows["val"]),
            trained.unlabelled,
        ),
    )


def _int8_effect(
    trained: Trained,
    rule: DecisionRule,
    shipped: ExportedModel,
) -> Int8Effect | None:
    fp32 = shipped.fp32
    if shipped.record.int8 is None or fp32 is None:
        return None
    groups = np.array(trained.store.groups)[trained.rows["test"]]
    after, before = (rule.apply(each.test)[0] for each in (shipped, fp32))
    paired = compare(after.correct, before.correct, groups=groups)
    return Int8Effect(
        **shipped.record.int8.model_dump(),
        top1_fp32=before.scores.top1,
        diff=paired.diff,
        ci_low=paired.ci_low,
        ci_high=paired.ci_high,
        p=paired.p,
        fp32_costs=fp32.costs.measurements,
    )


def _provenance(trained: Trained, runtime: str, fused: bool) -> Provenance:
    run = trained.run
    return Provenance(
        **run.key._asdict(),
        library=run.library,
        architecture=run.architecture,
        weights=run.weights,
        teacher=run.teacher,
        best_epoch=run.best_epoch,
        run_fingerprint=run.fingerprint,
        checkpoint_sha256=file_sha256(trained.checkpoint),
        fused=fused,
        opset=OPSET if fp32_form(runtime) == "onnx" else None,
        versions=versions_of(runtime),
    )
