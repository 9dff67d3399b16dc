"""A bundle for people to read: the figures that export prints, and the card beside the model."""

from featherbench.core.shape import InputShape
from featherbench.data.images import draft_side
from featherbench.deploy.bundle import BUNDLE_FILE, MODEL_FILE, Bundle, Int8Effect
from featherbench.deploy.quantize import SETTINGS
from featherbench.deploy.session import INPUT, OUTPUT
from featherbench.deploy.verdicts import change_text
from featherbench.profiling.records import Measurement
from featherbench.profiling.resources import resource
from featherbench.tables.write import NOT_MEASURED, markdown_text

_CARD = """\
# `{model}` as ONNX ({precision})

An image classifier of {classes} classes, exported and checked by featherbench.
{warnings}
{figures}
Latency is the median at batch 1 in ONNX Runtime, without decoding or resizing.

## Use

`featherbench predict BUNDLE PATH...` labels images and folders. With only `onnxruntime`, `pillow`
and `numpy`, save these lines as `label.py` outside the bundle, and run
`python label.py BUNDLE IMAGE`:

```python
import json, os, pathlib, sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np
import onnxruntime
from PIL import Image, ImageOps

folder, image = pathlib.Path(sys.argv[1]), Image.open(sys.argv[2])
bundle = json.loads((folder / "{bundle_file}").read_bytes())
session = onnxruntime.InferenceSession(folder / "{model_file}", providers=["CPUExecutionProvider"])

image.draft(None, ({draft}, {draft}))  # decodes a large JPEG at a smaller scale
image = ImageOps.exif_transpose(image)
if image.mode.startswith("I"):  # 16-bit grey
    image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
image = image.convert("RGB")
{resizing}
pixels = np.asarray(image) / 255
pixels = (pixels - bundle["preprocessing"]["mean"]) / bundle["preprocessing"]["std"]
batch = pixels.transpose(2, 0, 1)[None].astype(np.float32)
logits = session.run(None, {{"{input}": batch}})[0][0]
print(bundle["classes"][logits.argmax()], 1 / np.exp(logits - logits.max()).sum())
```

The input `{input}` is float32 RGB of shape `[batch, 3, {height}, {width}]`. The output
`{output}` is `[batch, {classes}]`, in the order of `classes` in `{bundle_file}`.

## Origin

{origin}"""


def figure_rows(bundle: Bundle) -> list[tuple[str, str]]:
    """What was measured, as labels and text."""
    check, effect = bundle.check, bundle.int8
    rows = [
        ("Input", str(bundle.preprocessing.shape)),
        ("Test images", str(check.images)),
        ("Top-1 (%)", f"{check.test.top1:.2f}"),
        ("Top-1 in PyTorch (%)", f"{check.test_torch.top1:.2f}"),
        ("Same answer as PyTorch (%)", f"{check.agreement:.2f}"),
        ("Macro F1 (%)", f"{check.test.macro_f1:.2f}"),
        ("Balanced accuracy (%)", f"{check.test.balanced_accuracy:.2f}"),
        ("Largest FP32 logit error", f"{check.fp32_logit_error:.1e}"),
    ]
    if effect:
        rows += [("Top-1, int8 minus FP32", change_text(effect)), ("int8", _setting(effect))]
    before = {row.resource: row for row in effect.fp32_costs} if effect else {}
    rows += [(resource(r.resource).heading, _cost(r, before.get(r.resource))) for r in bundle.costs]
    return [*rows, ("Measured on", bundle.machine.name)]


def card_text(bundle: Bundle) -> str:
    source, shape = bundle.provenance, bundle.preprocessing.shape
    origin = [
        ("Dataset", source.dataset),
        ("Schedule", source.schedule),
        ("Seed", source.seed),
        (
            "Study up to date at export",
            {True: "yes", False: "no", None: "not checked"}[bundle.current],
        ),
        ("Architecture", f"{source.architecture} ({source.library})"),
        ("Starting weights", source.weights.source if source.weights else "random"),
        ("Branches fused", "yes" if source.fused else "no"),
        ("Checkpoint SHA-256", source.checkpoint_sha256),
        ("Exported with", ", ".join(f"{name} {each}" for name, each in source.versions.items())),
    ]
    return _CARD.format(
        model=source.model,
        precision=bundle.precision,
        classes=len(bundle.classes),
        warnings="".join(f"\n**Warning:** {warning}\n" for warning in bundle.warnings),
        figures=markdown_text(["Measure", "Value"], figure_rows(bundle)),
        origin=markdown_text(["Item", "Value"], origin),
        bundle_file=BUNDLE_FILE,
        model_file=MODEL_FILE,
        input=INPUT,
        output=OUTPUT,
        height=shape.height,
        width=shape.width,
        resizing="\n".join(_resizing(step) for step in (shape.stored, shape) if step),
        draft=draft_side(shape),
    )


def _resizing(shape: InputShape) -> str:
    call = {
        "stretch": "image.resize(",
        "pad": "ImageOps.pad(image, ",
        "crop": "ImageOps.fit(image, ",
    }
    return f"image = {call[shape.fit]}({shape.width}, {shape.height}), Image.Resampling.BICUBIC)"


def _setting(effect: Int8Effect) -> str:
    name = effect.setting
    text = f"{name}, agreeing with FP32 on {effect.val_agreement[name]:.2f}% of validation"
    if SETTINGS[name].reduce_range:
        return text
    return f"{text}; check it again on an x86 CPU without VNNI"


def _cost(row: Measurement, fp32: Measurement | None) -> str:
    if row.value is None:
        return f"{NOT_MEASURED}: {row.reason}"
    text = f"{row.value:.3g}"
    if row.p95 is not None:
        text += f" (p95 {row.p95:.3g}{', noisy' if row.noisy else ''})"
    if fp32 and fp32.value:
        text += f", {row.value / fp32.value:.2f} times FP32's {fp32.value:.3g}"
        text += " (noisy)" if fp32.noisy else ""
    return text
