"""A finished run as a bundle: converted, checked, measured, and only then put in place."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import file_sha256, write_text
from featherbench.core.runtimes import INT8, RUNTIME_LABELS, Exported, fp32_form
from featherbench.core.threads import usable_cores
from featherbench.data.held_out import leak_warning
from featherbench.deploy.bundle import CARD_FILE, Bundle, Check, Int8Effect, Provenance
from featherbench.deploy.cache import RuntimeCache
from featherbench.deploy.card import card_text
from featherbench.deploy.checked import Checked, agreement, export_fp32, export_int8
from featherbench.deploy.convert import ExportError, as_export_error
from featherbench.deploy.costs import blank_row, latency_rows, static_rows
from featherbench.deploy.destination import replacing
from featherbench.deploy.fingerprints import Fingerprints
from featherbench.deploy.folds import other_folds
from featherbench.deploy.limits import Budget
from featherbench.deploy.runtimes import session_of, versions_of
from featherbench.deploy.runtimes.onnx import OPSET
from featherbench.deploy.shipped import BUNDLE_FILE, files_sha256
from featherbench.deploy.standalone import write_script
from featherbench.deploy.trained import Trained
from featherbench.deploy.unfamiliar import fit_unfamiliar
from featherbench.deploy.verdicts import flag_warnings, int8_warnings, run_warnings
from featherbench.profiling.config import ProfileConfig
from featherbench.profiling.machine import describe_machine
from featherbench.profiling.records import Measurement
from featherbench.runs.checks import check_rule
from featherbench.runs.require import RequireConfig
from featherbench.runs.rule import Rule
from featherbench.runs.thresholds import Sampling
from featherbench.stats.paired import compare


def export_bundle(
    trained: Trained,
    out: Path,
    config: ProfileConfig,
    runtime: Exported,
    outdated: Sequence[str] = (),
    budget: Budget | None = None,
    require: RequireConfig | None = None,
    cautions: Callable[[Rule | None], Sequence[str]] = lambda rule: (),
) -> Bundle:
    """Write the bundle at ``out``. After any failure, what was at ``out`` is as it was.

    ``outdated`` holds the reasons, if any, why the study's results are not current. ``cautions``
    says what is wrong with the model's answers under the bundle's rule.
    """
    require = require or RequireConfig()
    with replacing(out, "bundle") as partial, TemporaryDirectory() as scratch:
        try:
            bundle = _write_model(trained, runtime, partial, Path(scratch), config, require)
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
    scratch: Path,
    config: ProfileConfig,
    require: RequireConfig,
) -> Bundle:
    run, machine, int8 = trained.run, describe_machine(), runtime.endswith(INT8)
    fp32_folder = scratch if int8 else folder
    note(f"Converting it, and comparing with PyTorch on {len(trained.rows['test'])} test images.")
    shipped = fp32 = export_fp32(trained, runtime, fp32_folder)
    blanks = {fp32_folder: blank_row(run, fp32_form(runtime), machine)}
    if int8:
        note("Quantizing it to int8.")
        shipped = export_int8(trained, runtime, fp32, fp32_folder, folder)
        blanks[folder] = blank_row(run, runtime, machine)
    sampling = Sampling.read(trained.layout, run.dataset)
    cache = RuntimeCache(trained.layout, runtime, machine)
    val = other_folds(trained, cache) if sampling.folds else {}
    rule = sampling.rule(val | {run.seed: shipped.val}, run.seed, require)
    ruled = check_rule(rule, shipped.test, sampling.units_of(shipped.test.ids))
    note("Learning what the training photos look like, to flag unfamiliar ones.")
    with as_export_error("Reading its features"):
        unfamiliar = fit_unfamiliar(trained, session_of(runtime)(folder, usable_cores()), sampling)
    measured = {
        each: static_rows(blanks[each], each, fp32.written.counts) + latencies
        for each, latencies in latency_rows(blanks, config, machine).items()
    }
    costs = measured[folder]
    effect = _int8_effect(trained, rule, shipped, fp32, measured[fp32_folder])
    test, torch_test = (rule.apply(each)[0] for each in (shipped.test, shipped.torch_test))
    check = Check(
        images=len(test.ids),
        test=test.scores,
        test_torch=torch_test.scores,
        agreement=agreement(test, torch_test),
        fp32_logit_error=fp32.logit_error,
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
        provenance=_provenance(trained, runtime, fp32.written.fused),
        check=check,
        machine=machine,
        protocol=config,
        costs=costs,
        int8=effect,
        warnings=[
            *rule.warnings,
            *ruled.warnings,
            *run_warnings(check, shipped.torch_test.scores.top1, run.test.top1, fp32.varies),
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
    trained: Trained, rule: Rule, shipped: Checked, fp32: Checked, fp32_costs: list[Measurement]
) -> Int8Effect | None:
    if shipped.int8 is None:
        return None
    groups = np.array(trained.store.groups)[trained.rows["test"]]
    after, before = (rule.apply(each.test)[0] for each in (shipped, fp32))
    paired = compare(after.correct, before.correct, groups=groups)
    return Int8Effect(
        **shipped.int8.model_dump(),
        top1_fp32=before.scores.top1,
        diff=paired.diff,
        ci_low=paired.ci_low,
        ci_high=paired.ci_high,
        p=paired.p,
        fp32_costs=fp32_costs,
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
