"""Writing a bundle: a copy of an exported model, with all that it takes to use it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from featherbench.core.files import file_sha256, write_text
from featherbench.core.resources import INT8, fp32_form, resource
from featherbench.core.terminal import spending
from featherbench.data.fingerprints import BYTES, Known, fingerprints_of, marks_of
from featherbench.data.split import unit_of_each
from featherbench.export.card import card_text, change_text
from featherbench.export.checks import check_classifier, write_checks
from featherbench.export.classifier import classifier_of
from featherbench.export.destination import replacing
from featherbench.export.errors import as_export_error
from featherbench.export.exporter import ExportedModel, export_run
from featherbench.export.ood import fit_unfamiliar
from featherbench.export.standalone import write_script
from featherbench.export.trained import Trained, agreement
from featherbench.inference.bundle import (
    CARD_FILE,
    CLASSIFIER_FILE,
    LABELS_FILE,
    Bundle,
    Check,
    ClassifierCheck,
    Fingerprints,
    Int8Effect,
    Provenance,
)
from featherbench.inference.predict import BUNDLE_FILE, Predictor
from featherbench.inference.records import TOLERANCE, Unfamiliar
from featherbench.inference.runtimes.onnx import OPSET
from featherbench.profiling.records import Measurement
from featherbench.runs.evaluation import Assessment
from featherbench.runs.rule import DecisionRule
from featherbench.runs.thresholds import Sampling
from featherbench.runs.verdict import verdict_of
from featherbench.stats.paired import compare

_MUCH_WORSE_POINTS = 2.0
_LOW_AGREEMENT = 90.0
_MANY_FALSE_FLAGS = 12.0
_CLASSIFIER_IMAGES, _SAME_ANSWERS = 200, 99.0
_LEAST_SPEEDUP = 1.05
# Training resizes on its own device and may use mixed precision, which moves a few answers.
_STUDY_GAP_POINTS = 0.5


@spending("export")
def write_bundle(
    out: Path,
    trained: Trained,
    exported: ExportedModel,
    assessment: Assessment,
    sampling: Sampling,
    outdated: Sequence[str] = (),
    warnings: Sequence[str] = (),
) -> Bundle:
    """Write the bundle at ``out``. After any failure, what was at ``out`` is as it was.

    ``exported`` has been timed, and ``assessment`` is of its own answers. ``outdated`` holds the
    reasons, if any, why the study's results are not current.
    """
    run, record, costs = trained.run, exported.record, exported.costs
    with replacing(out, "bundle") as partial:
        exported.copy_files(partial)
        with as_export_error("Reading its features"):
            before = None
            if run.refit_seconds:
                before = export_run(
                    trained.layout, run.key, record.runtime, trained.place, validated=True
                ).open()
            unfamiliar = fit_unfamiliar(trained, exported.open(), sampling, before)
        check, effect = (
            _check(exported, assessment),
            _int8_effect(trained, exported, assessment.rule),
        )
        bundle = Bundle(
            classes=run.classes,
            preprocessing=trained.preprocessing,
            runtime=record.runtime,
            precision="int8" if record.runtime.endswith(INT8) else "fp32",
            model_sha256=record.model_sha256,
            provenance=_provenance(trained, exported),
            check=check,
            machine=costs.machine,
            protocol=costs.protocol,
            costs=costs.measurements,
            int8=effect,
            verdict=verdict_of(assessment.findings),
            findings=assessment.findings,
            warnings=[
                *(finding.text for finding in assessment.findings),
                *outdated,
                *warnings,
                *_run_warnings(
                    check, exported.torch_test.scores.top1, run.test.top1, record.varies
                ),
                *(int8_warnings(effect, check, costs.measurements) if effect else []),
                *_flag_warnings(unfamiliar, check.images),
            ],
            current=not outdated,
            rule=assessment.rule,
            unfamiliar=unfamiliar,
            fingerprints=_fingerprints(trained),
        )
        bundle = _with_files(bundle, trained, partial)
        bundle.save(partial / BUNDLE_FILE)
    return bundle


def _with_files(bundle: Bundle, trained: Trained, folder: Path) -> Bundle:
    """Write all that goes beside the model's own files, and list it in the record."""
    own, predictor = set(folder.iterdir()), Predictor(bundle.shipped(folder))
    if fp32_form(bundle.runtime) == "onnx":
        graph = classifier_of(predictor.shipped)
        (folder / CLASSIFIER_FILE).write_bytes(graph.SerializeToString())
        rows = trained.sample("test", _CLASSIFIER_IMAGES)
        with as_export_error(f"Checking {CLASSIFIER_FILE}"):
            check = check_classifier(predictor, list(trained.store.images[rows]))
        warnings = [*bundle.warnings, *_classifier_warnings(check)]
        bundle = bundle.model_copy(update={"classifier": check, "warnings": warnings})
    write_checks(predictor)
    write_text(
        folder / LABELS_FILE, "".join(f"{' '.join(c.splitlines())}\n" for c in bundle.classes)
    )
    write_text(folder / CARD_FILE, card_text(bundle))
    write_script(folder)
    further = sorted(path for path in folder.rglob("*") if path.is_file() and path not in own)
    files = {path.relative_to(folder).as_posix(): file_sha256(path) for path in further}
    return bundle.model_copy(update={"files": files})


def _fingerprints(trained: Trained) -> Fingerprints:
    """Fingerprint the training and validation images, and a student's unlabelled ones."""
    store, rows = trained.store, np.concatenate([trained.rows["train"], trained.rows["val"]])
    # A set of copies is a group under the id of one of them, which another set may use too.
    ids = set(store.ids)
    examples = [store.examples[row] for row in rows]
    examples = [replace(e, group="") if e.group in ids else e for e in examples]
    parts = [fingerprints_of(trained.pixels(rows))]
    unit_of = unit_of_each(store.examples, store.info.copies)
    labelled = np.array([unit_of[example.id] for example in examples], np.intp)
    marks = [marks_of(parts[0], examples, [store.info.times.get(e.id) for e in examples], labelled)]
    if trained.unlabelled:
        parts.append(np.load(trained.unlabelled))
        marks.append(marks_of(parts[1], [], []))
    codes = np.concatenate([part[:, :BYTES] for part in parts])
    units = np.arange(len(codes)) + store.info.count
    units[: len(rows)] = labelled
    in_val = np.zeros(len(codes), bool)
    in_val[len(trained.rows["train"]) : len(rows)] = not trained.run.refit_seconds
    return Fingerprints.of(Known(codes, units, np.concatenate(marks)), in_val)


def _check(exported: ExportedModel, assessment: Assessment) -> Check:
    evaluation = assessment.evaluation
    own, in_torch = (
        assessment.rule.apply(each)[0] for each in (exported.test, exported.torch_test)
    )
    return Check(
        images=evaluation.accuracy.n,
        test=evaluation.scores,
        top1_interval=evaluation.accuracy.interval,
        test_torch=in_torch.scores,
        agreement=agreement(own, in_torch),
        fp32_logit_error=exported.record.logit_error,
        top1_without_rule=exported.test.scores.top1,
        declined=evaluation.declined,
        confident=evaluation.confident.model_dump() if evaluation.confident else None,
        requirements=[each.model_dump() | {"text": each.text} for each in evaluation.outcomes],
    )


def _int8_effect(
    trained: Trained, exported: ExportedModel, rule: DecisionRule
) -> Int8Effect | None:
    if not (exported.record.int8 and exported.fp32):
        return None
    groups = [trained.store.groups[row] for row in trained.rows["test"]]
    after, before = (rule.apply(each.test)[0] for each in (exported, exported.fp32))
    paired = compare(after.correct, before.correct, groups=groups)
    return Int8Effect(
        **exported.record.int8.model_dump(),
        top1_fp32=before.scores.top1,
        diff=paired.diff,
        ci_low=paired.ci_low,
        ci_high=paired.ci_high,
        p=paired.p,
        fp32_costs=exported.fp32.costs.measurements,
    )


def _provenance(trained: Trained, exported: ExportedModel) -> Provenance:
    run, record = trained.run, exported.record
    return Provenance(
        **run.key._asdict(),
        library=run.library,
        architecture=run.architecture,
        weights=run.weights,
        teacher=run.teacher,
        best_epoch=run.best_epoch,
        score=run.score,
        refitted=bool(run.refit_seconds),
        run_fingerprint=run.fingerprint,
        checkpoint_sha256=file_sha256(trained.checkpoint),
        fused=record.fused,
        opset=OPSET if fp32_form(record.runtime) == "onnx" else None,
        versions=record.versions,
    )


def _run_warnings(
    check: Check, torch_top1: float, study_top1: float, varies: bool
) -> Iterator[str]:
    """Yield warnings about the exported run.

    ``torch_top1`` and ``study_top1`` are the checkpoint's, without any thresholds.
    """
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


def _classifier_warnings(check: ClassifierCheck) -> Iterator[str]:
    if check.agreement < _SAME_ANSWERS:
        yield (
            f"{CLASSIFIER_FILE} gives `predict`'s class and flags for only {check.agreement:.1f}% "
            "of the test images."
        )


def _flag_warnings(flag: Unfamiliar, test_images: int) -> Iterator[str]:
    if flag.false_flags is None or flag.test_flagged is None:
        yield f"This bundle never calls an image unfamiliar: {flag.reason}."
    elif flag.test_flagged > _MANY_FALSE_FLAGS and flag.test_flagged / 100 * test_images >= 5:
        yield (
            f"{flag.test_flagged:.1f}% of the test images are called unfamiliar, where "
            f"{flag.false_flags:.1f}% were expected. They may differ from the training photos."
        )


def int8_warnings(effect: Int8Effect, check: Check, costs: list[Measurement]) -> Iterator[str]:
    form = "The file with 8-bit weights" if effect.setting == "weights" else "int8"
    if effect.diff <= -_MUCH_WORSE_POINTS:
        yield (
            f"{form} is much worse than FP32: top-1 changes by {change_text(effect)}. "
            "Unless that loss is acceptable, export in FP32, under limits that it fits."
        )
    elif check.agreement < _LOW_AGREEMENT:
        yield f"{form} changes the answer for {100 - check.agreement:.1f}% of the test images."
    for after, before in zip(costs, effect.fp32_costs, strict=True):
        if not (after.threads and after.value and before.value) or effect.setting == "weights":
            continue
        if before.value / after.value < _LEAST_SPEEDUP:
            yield (
                f"int8 is no faster than FP32 on this machine ({resource(after.resource).label}): "
                f"{after.value:.3g} ms against {before.value:.3g} ms."
            )
