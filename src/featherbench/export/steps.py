"""The part of a card that specifies each step from pixels to an answer, with its numbers."""

from collections.abc import Iterator

from featherbench.core.resources import fp32_form
from featherbench.core.shape import InputShape
from featherbench.export.resampling import HEIGHT_MAY_GO_FIRST
from featherbench.inference.bundle import Bundle
from featherbench.inference.ood import NEAREST
from featherbench.runs.rule import LOWEST_LOGIT, DecisionRule

_FILTER = """\
Use Pillow's bicubic filter, **with antialiasing**. OpenCV's `INTER_CUBIC`, a canvas and most GPU \
resizes have none, and change answers. Along an axis, `length` pixels from `start` become `count`. \
With `step = length / count`, new pixel `i` is the weighted mean of the photo's pixels `j`:

   ```text
   x      = abs((j + 0.5) - (start + (i + 0.5) * step)) / max(step, 1)
   weight = 1.5 x^3 - 2.5 x^2 + 1          if x < 1
            -0.5 x^3 + 2.5 x^2 - 4 x + 2   if x < 2, and otherwise 0
   ```

   Divide the weights by their sum over the pixels that exist, and round them to multiples of \
2^-22. After each axis, round half up and clip to 0 to 255. Do the width first"""
_UNLESS = ", unless `height - its count > max(0, 2 * (width - its count))`"

_FITS = {
    "stretch": "stretch the whole photo to {width} wide and {height} high",
    "pad": "scale the whole photo, in proportion, to just fit {width} wide and {height} high, and "
    "centre it on black (the shorter side's `count` and its margin are rounded, half to even)",
    "crop": "take the largest centred part with the proportions of {width} wide and {height} high, "
    "and scale it to that (`start` and `length` are not rounded)",
}


def steps_text(bundle: Bundle) -> str:
    return "\n".join(f"{number}. {step}" for number, step in enumerate(_steps(bundle), 1))


def _steps(bundle: Bundle) -> Iterator[str]:
    given, classes, rule = bundle.preprocessing, len(bundle.classes), bundle.rule
    assert rule
    shape, levels = given.shape, given.levels
    yield (
        "**Decode** to upright 8-bit sRGB, in the order red, green, blue, with white behind any "
        "transparency."
        + (f" Scale values so that {levels[0]:g} is 0 and {levels[1]:g} is 255." if levels else "")
    )
    fits = ", and then ".join(_fit(each) for each in (shape.stored, shape) if each)
    yield f"**Resize**: {fits}. {_FILTER}{_UNLESS if HEIGHT_MAY_GO_FIRST else ''}."
    yield (
        f"**Normalize** each channel as `(value / 255 - mean) / std`, with the means "
        f"`{list(given.mean)}` and the deviations `{list(given.std)}`."
    )
    batch = "batch" if fp32_form(bundle.runtime) == "onnx" else 1
    yield (
        f"**Run** the model on float32 `[{batch}, 3, {shape.height}, {shape.width}]`. Its first "
        f"output is {classes} logits, in the order of `labels.txt`. Subtract the largest from "
        f"each, and raise any below {LOWEST_LOGIT} to that. Call them `z`."
    )
    yield f"**Choose the class** `c`, counting from 0. {''.join(_choosing(rule))}"
    yield (
        "**Confidence.** `odds = z[c] - log(sum of exp(z[k]) for every other k)`. The confidence "
        f"is `max(sigmoid({rule.slope!r} * odds + {rule.shift!r}), min(sigmoid(odds), "
        f"1 / {classes}))`."
    )
    sure_from = rule.sure_from
    yield "**Unsure** is " + ("false." if sure_from is None else f"`odds < {sure_from!r}`.")
    yield f"**Unfamiliar** is {_unfamiliar(bundle)}"


def _fit(shape: InputShape) -> str:
    return _FITS[shape.fit].format(width=shape.width, height=shape.height)


def _choosing(rule: DecisionRule) -> Iterator[str]:
    if not (rule.claims or rule.floors):
        yield "It is the one with the largest `z`."
        return
    yield "`lead[k]` is `z[k]` less the largest of the others. Take the first case that holds:"
    for index, least in rule.claims:
        yield f"\n   - `lead[{index}] >= {least!r}`: class {index}."
    floored = ", ".join(str(index) for index, _ in rule.floors)
    for index, least in rule.floors:
        yield (
            f"\n   - `z[{index}]` is the largest and `lead[{index}] < {least!r}`: the class with "
            f"the largest `z`, other than {floored}."
        )
    yield "\n   - Otherwise, the class with the largest `z`."


def _unfamiliar(bundle: Bundle) -> str:
    flag = bundle.unfamiliar
    if not (flag and flag.usual):
        return "false."
    return (
        f"`not distance <= {flag.limit!r}`. Each further output of the model has an entry in "
        "`unfamiliar.usual` of `bundle.json`, in order. Its `rows` are Base64 of zlib of "
        "little-endian float16, in rows of `width`. Scale the output to length 1, and subtract the "
        "first row, to get `v`. With `A` as the other rows, `distance` is the sum over the entries "
        f"of `weight * log(max(|v|^2 - |A v|^2, {NEAREST:g}))`."
    )
