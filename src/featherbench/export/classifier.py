"""``classifier.onnx``: the network with all that ``predict`` does before and after it.

It takes raw pixels and gives the answer, so a program in any language has nothing to get wrong.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from featherbench.core.resources import fp32_form
from featherbench.core.shape import InputShape
from featherbench.export.graph import Graph, Value
from featherbench.export.resampling import resized
from featherbench.inference.ood import AXES, NEAREST, STORED_AS, TINY, unpack
from featherbench.inference.predict import Shipped
from featherbench.inference.runtimes.onnx import ONNX_FILE
from featherbench.inference.session import INPUT, Session
from featherbench.models.records import Rgb
from featherbench.runs.rule import LOWEST_LOGIT

IMAGE = "image"

Rule = Mapping[str, Any]
# For each feature output, the centre and then the axes, and the weight of its distance.
Gaussians = Sequence[tuple[NDArray[Any], float]]


def classifier_of(shipped: Shipped) -> onnx.ModelProto:
    rule, flag = shipped.rule, shipped.unfamiliar
    assert rule
    assert flag
    gaussians = [(unpack(e["rows"], STORED_AS, e["width"]), e["weight"]) for e in flag["usual"]]
    feeding = shipped.shape, shipped.mean, shipped.std
    return _around(shipped.folder, feeding, len(shipped.classes), rule, gaussians, flag["limit"])


def loaded_mib(runtime: str, folder: Path, session: Session, shape: InputShape) -> float:
    """Return the size of all that a device must load to answer, whatever rule is set later.

    That is ``classifier.onnx``, or else the model's files and the arrays behind ``unfamiliar``.
    """
    logits, *features = session.outputs(np.zeros((1, *shape.chw), np.float32))
    classes, draw = logits.shape[1], np.random.default_rng(0).random
    widths = (each.shape[1] for each in features)
    gaussians = [(np.asarray(draw((min(AXES + 1, n), n)), STORED_AS), draw()) for n in widths]
    if fp32_form(runtime) != "onnx":
        files = sum((folder / name).stat().st_size for name in session.FILES)
        return (files + sum(rows.nbytes for rows, _ in gaussians)) / 2**20
    # No bundle's graph is larger than one with every threshold, and with no number twice.
    rule: dict[str, Any] = {name: draw() for name in ("slope", "shift", "sure_from")}
    rule |= {name: [(at, draw()) for at in range(classes)] for name in ("claims", "floors")}
    feeding = shape, (0.1, 0.2, 0.3), (0.4, 0.5, 0.6)
    return _around(folder, feeding, classes, rule, gaussians, draw()).ByteSize() / 2**20


def _around(
    folder: Path,
    feeding: tuple[InputShape, Rgb, Rgb],
    classes: int,
    rule: Rule,
    gaussians: Gaussians,
    limit: float,
) -> onnx.ModelProto:
    model, graph = onnx.load(folder / ONNX_FILE), Graph()
    image = graph.value(IMAGE, np.uint8)
    graph.named(INPUT, _normalized(image, *feeding))
    graph.nodes += model.graph.node
    logits, *features = (graph.value(each.name, np.float32) for each in model.graph.output)
    answer = _answer(logits.reshape(-1).astype(float), classes, rule)
    answer["unfamiliar"] = _is_unfamiliar(graph, features, gaussians, limit)
    outputs = [
        graph.named(name, value).info([classes] if name == "probabilities" else [])
        for name, value in answer.items()
    ]
    constants = [*model.graph.initializer, *graph.constants.values()]
    inputs = [image.info(["height", "width", 3])]
    whole = onnx.helper.make_graph(graph.nodes, "classifier", inputs, outputs, constants)
    standard = [each for each in model.opset_import if not each.domain]
    return onnx.helper.make_model(
        whole, opset_imports=standard, ir_version=model.ir_version, producer_name="featherbench"
    )


def _normalized(image: Value, shape: InputShape, mean: Rgb, std: Rgb) -> Value:
    planes = image.graph.Transpose(resized(image, shape), perm=[2, 0, 1]).astype(np.float32)
    shift, scale = (np.array(each, np.float32)[:, None, None] * 255 for each in (mean, std))
    return ((planes - shift) / scale).reshape(1, *shape.chw)


def _answer(logits: Value, classes: int, rule: Rule) -> dict[str, Value]:
    """Do as ``decide`` and ``probabilities_of`` do."""
    graph, guess = logits.graph, 1 / classes
    logits = graph.Max(logits - graph.ReduceMax(logits), LOWEST_LOGIT)
    indices = graph.Range(graph.constant(0, np.int64), classes, 1)
    chosen = _chosen(logits, indices, classes, rule)
    is_chosen, weights = graph.Equal(indices, chosen), graph.Exp(logits)
    others = graph.Where(is_chosen, np.exp(LOWEST_LOGIT), weights)
    odds = logits[chosen] - graph.Log(graph.ReduceSum(others, keepdims=0))
    raw, fitted = (
        graph.Reciprocal(graph.Exp(graph.Neg(each)) + 1)
        for each in (odds, odds * rule["slope"] + rule["shift"])
    )
    confidence = graph.Max(fitted, graph.Min(raw, guess))
    kept = graph.Where(confidence < raw, (confidence - guess) / (raw - guess), 1)
    rest = graph.Where(is_chosen, 0, weights / graph.ReduceSum(weights) * kept)
    rest += graph.Where(is_chosen, 0, graph.Sub(1, kept) * guess)
    rest *= graph.Sub(1, confidence) / graph.ReduceSum(rest)
    return {
        "class": chosen,
        "confidence": confidence.astype(np.float32),
        "probabilities": graph.Where(is_chosen, confidence, rest).astype(np.float32),
        "unsure": odds < (-np.inf if rule["sure_from"] is None else rule["sure_from"]),
    }


def _chosen(logits: Value, indices: Value, classes: int, rule: Rule) -> Value:
    """Do as ``choose_classes`` does, with logits whose largest is 0."""
    graph = logits.graph
    chosen = graph.ArgMax(logits, keepdims=0)
    if not (rule["floors"] or rule["claims"]):
        return chosen
    is_top = graph.Equal(indices, chosen)
    second = graph.ReduceMax(graph.Where(is_top, -np.inf, logits))
    leads = graph.Where(is_top, graph.Neg(second), logits)
    if floors := dict(rule["floors"]):
        least = graph.constant([floors.get(at, -np.inf) for at in range(classes)])
        floored = np.array([at in floors for at in range(classes)])
        free = graph.ArgMax(graph.Where(floored, -np.inf, logits), keepdims=0)
        chosen = graph.Where(leads[chosen] < least[chosen], free, chosen)
    if rule["claims"]:
        claimed, needed = (list(each) for each in zip(*rule["claims"], strict=True))
        reached = graph.Concat((leads[claimed] >= needed).astype(np.float32), [1], axis=0)
        options = graph.Concat(claimed, chosen.reshape(1), axis=0)
        chosen = options[graph.ArgMax(reached, keepdims=0)]
    return chosen


def _is_unfamiliar(
    graph: Graph, features: Sequence[Value], gaussians: Gaussians, limit: float
) -> Value:
    """Do as ``MahalanobisDetector`` does."""
    if not gaussians:
        return graph.constant(False)
    total = graph.constant(0, float)
    for output, (rows, weight) in zip(features, gaussians, strict=True):
        centre, axes = (graph.constant(each).astype(float) for each in (rows[0], rows[1:]))
        vector = output.reshape(-1).astype(float)
        offset = vector / graph.Sqrt(graph.MatMul(vector, vector) + TINY) - centre
        along = graph.MatMul(axes, offset)
        squared = graph.MatMul(offset, offset) - graph.MatMul(along, along)
        total += graph.Log(graph.Where(squared < NEAREST, NEAREST, squared)) * weight
    return graph.Not(total <= limit)
