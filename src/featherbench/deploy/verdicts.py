"""What a user must be told about an export that passed its checks."""

from collections.abc import Iterator

from featherbench.deploy.bundle import Check, Int8Effect
from featherbench.deploy.records import Unfamiliar
from featherbench.profiling.records import Measurement
from featherbench.profiling.resources import resource

TOLERANCE = 1e-3
MUCH_WORSE_POINTS = 2.0
LOW_AGREEMENT = 90.0
MANY_FALSE_FLAGS = 12.0
LEAST_SPEEDUP = 1.05
# Training resizes on its own device and may use mixed precision, which moves a few answers.
_STUDY_GAP_POINTS = 0.5


def change_text(effect: Int8Effect) -> str:
    return f"{effect.diff:+.2f} points (95% interval {effect.ci_low:+.2f} to {effect.ci_high:+.2f})"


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
