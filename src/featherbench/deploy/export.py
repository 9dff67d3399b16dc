"""A finished run as a bundle: converted, checked, measured, and only then put in place."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from featherbench import __version__
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import atomic_folder, file_sha256, write_text
from featherbench.deploy.bundle import (
    BUNDLE_FILE,
    CARD_FILE,
    MODEL_FILE,
    Bundle,
    Check,
    Int8Effect,
    Provenance,
    check_replaceable,
)
from featherbench.deploy.card import card_text
from featherbench.deploy.checked import Checked, agreement, export_fp32, export_int8
from featherbench.deploy.convert import OPSET, ExportError
from featherbench.deploy.costs import blank_row, measure_files
from featherbench.deploy.session import import_runtime
from featherbench.deploy.trained import Trained
from featherbench.deploy.verdicts import int8_warnings, run_warnings
from featherbench.profiling.config import ProfileConfig
from featherbench.profiling.machine import describe_machine
from featherbench.profiling.records import Measurement
from featherbench.stats.paired import compare


def export_bundle(
    trained: Trained, out: Path, config: ProfileConfig, *, int8: bool, outdated: Sequence[str]
) -> Bundle:
    """Write the bundle at ``out``. After any failure, what was at ``out`` is as it was.

    ``outdated`` holds the reasons, if any, why the study's results are not current.
    """
    # Resolved, so that a link to a bundle stays a link to it.
    with atomic_folder(out.resolve()) as partial, TemporaryDirectory() as scratch:
        try:
            bundle = _write_model(trained, partial / MODEL_FILE, Path(scratch), config, int8)
        except ExportError as error:
            raise FeatherbenchError(
                f"{trained.run.model} cannot be exported, so nothing was written. {error}"
            ) from None
        warnings = [*outdated, *bundle.warnings]
        bundle = bundle.model_copy(update={"current": not outdated, "warnings": warnings})
        bundle.save(partial / BUNDLE_FILE)
        write_text(partial / CARD_FILE, card_text(bundle))
        check_replaceable(out)
    return bundle


def _write_model(
    trained: Trained, path: Path, scratch: Path, config: ProfileConfig, int8: bool
) -> Bundle:
    run, machine = trained.run, describe_machine()
    fp32_path = scratch / MODEL_FILE if int8 else path
    note(f"Converting it, and comparing with PyTorch on {len(trained.rows['test'])} test images.")
    shipped = fp32 = export_fp32(trained, fp32_path)
    files = {fp32_path: blank_row(run, "onnx", machine)}
    if int8:
        note("Quantizing it to int8.")
        shipped = export_int8(trained, fp32, fp32_path, path)
        files[path] = blank_row(run, "onnx_int8", machine)
    measured = measure_files(files, config, machine)
    costs = [row for row in measured if row.runtime == files[path].runtime]
    effect = _int8_effect(trained, shipped, fp32, [row for row in measured if row not in costs])
    check = Check(
        images=len(shipped.test.ids),
        test=shipped.test.scores,
        test_torch=shipped.torch_test.scores,
        agreement=agreement(shipped.test, shipped.torch_test),
        fp32_logit_error=fp32.logit_error,
    )
    return Bundle(
        classes=run.classes,
        preprocessing=trained.preprocessing,
        precision="int8" if int8 else "fp32",
        model_sha256=file_sha256(path),
        provenance=_provenance(trained, fp32.fused),
        check=check,
        machine=machine,
        costs=costs,
        int8=effect,
        warnings=[
            *run_warnings(check, run.test.top1, fp32.varies),
            *(int8_warnings(effect, check, costs) if effect else []),
        ],
    )


def _int8_effect(
    trained: Trained, shipped: Checked, fp32: Checked, fp32_costs: list[Measurement]
) -> Int8Effect | None:
    if shipped.int8 is None:
        return None
    groups = np.array(trained.store.groups)[trained.rows["test"]]
    paired = compare(shipped.test.correct, fp32.test.correct, groups=groups)
    return Int8Effect(
        **shipped.int8.model_dump(),
        top1_fp32=fp32.test.scores.top1,
        diff=paired.diff,
        ci_low=paired.ci_low,
        ci_high=paired.ci_high,
        p=paired.p,
        fp32_costs=fp32_costs,
    )


def _provenance(trained: Trained, fused: bool) -> Provenance:
    run = trained.run
    return Provenance(
        **run.key._asdict(),
        library=run.library,
        architecture=run.architecture,
        weights=run.weights,
        best_epoch=run.best_epoch,
        run_fingerprint=run.fingerprint,
        checkpoint_sha256=file_sha256(trained.checkpoint),
        fused=fused,
        opset=OPSET,
        versions={
            "featherbench": __version__,
            **{name: version(name) for name in ("torch", "torchvision", "timm", "pillow")},
            # Asked of the modules, since their distributions go by several names.
            "onnx": onnx.__version__,
            "onnxruntime": import_runtime().__version__,
        },
    )
