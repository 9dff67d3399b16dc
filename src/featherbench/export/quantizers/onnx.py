"""Quantization for ONNX Runtime.

Without VNNI, an x86 CPU adds two products in 16 bits, which 8-bit weights can overflow. So a layer
that computes in integers has 7-bit weights.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from copy import deepcopy
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from featherbench.core.system import usable_cores
from featherbench.export.quantizers import Network, Operator, Quantizer
from featherbench.inference.runtimes.onnx import (
    ONE_AT_A_TIME,
    ONNX_FILE,
    PROVIDERS,
    import_onnxruntime,
)
from featherbench.inference.session import INPUT, OUTPUT, Floats

_LAYERS = ("Conv", "Gemm", "MatMul")
_7_BITS, _8_BITS = 64, 127
# Below these, what follows gives zero or nearly, so a tensor's range need not reach further.
_FLOORS = {("HardSwish",): -3, ("HardSigmoid",): -3, ("Sigmoid",): -6, ("Mul", "Sigmoid"): -6}


def shrink(fp32: Path, folder: Path) -> None:
    model = onnx.load(fp32 / ONNX_FILE)
    _save_small(model, _network(model), folder)


def calibrate(fp32: Path, batches: Iterable[Floats]) -> Quantizer:
    import_onnxruntime()
    from onnxruntime import quantization
    from onnxruntime.quantization.calibrate import TensorsData
    from onnxruntime.quantization.quant_utils import load_model_with_shape_infer
    from onnxruntime.quantization.registry import QDQRegistry, QLinearOpsRegistry

    kinds = sorted({*QDQRegistry, *QLinearOpsRegistry})
    with TemporaryDirectory() as scratch:
        folded = Path(scratch, ONNX_FILE)
        quantization.quant_pre_process(fp32 / ONNX_FILE, folded, skip_symbolic_shape=True)
        model = load_model_with_shape_infer(folded)
        calibrator = quantization.MinMaxCalibrater(folded, kinds)
    network = _network(model)

    def dynamic(in_float: Collection[int], folder: Path) -> None:
        spared = [each.node.name for each in network.in_float(in_float)]
        quantization.quantize_dynamic(
            deepcopy(model),
            folder / ONNX_FILE,
            ["MatMul"],
            per_channel=True,
            reduce_range=True,
            # It renames a Gemm as it turns that into a MatMul.
            nodes_to_exclude=[*spared, *(f"{name}_MatMul" for name in spared)],
        )
        quantized = onnx.load(folder / ONNX_FILE)
        quantized.metadata_props.add(key=ONE_AT_A_TIME, value="true")
        _save_small(quantized, network, folder)

    if network.is_transformer:
        return Quantizer(network, dynamic)
    names, described = calibrator.select_tensors_to_calibrate(model)
    ranges, means = _statistics(model, [described[name] for name in sorted(names)], batches)

    def static(in_float: Collection[int], folder: Path) -> None:
        own, spared = deepcopy(model), [each.node.name for each in network.in_float(in_float)]
        _correct_biases(own, spared, means)
        quantizer = quantization.QDQQuantizer(
            own,
            per_channel=True,
            reduce_range=True,
            weight_qType=quantization.QuantType.QInt8,
            activation_qType=quantization.QuantType.QUInt8,
            tensors_range=TensorsData(quantization.CalibrationMethod.MinMax, deepcopy(ranges)),
            nodes_to_quantize=[],
            nodes_to_exclude=spared,
            op_types_to_quantize=kinds,
            extra_options={},
        )
        _save_small(quantizer.quantize_model(), network, folder)

    return Quantizer(network, static)


def _network(model: onnx.ModelProto) -> Network:
    sizes = {each.name: prod(each.dims) for each in model.graph.initializer}
    operators = [
        Operator(
            node,
            node.input,
            node.output,
            weights=sizes.get(node.input[1], 0) if node.op_type in _LAYERS else 0,
            is_dense=node.op_type != "Conv",
        )
        for node in model.graph.node
    ]
    return Network.of(operators, INPUT, OUTPUT)


def _statistics(
    model: onnx.ModelProto, tensors: list[Any], batches: Iterable[Floats]
) -> tuple[dict[str, Any], dict[str, Floats]]:
    """Find each tensor's range, and the mean of each channel that a convolution reads.

    A range is that of a typical batch, which clips outliers. ONNX Runtime's own calibrator has no
    means, and starts a spinning thread for every core of the host.
    """
    runtime, watched = import_onnxruntime(), deepcopy(model)
    del watched.graph.output[:]
    watched.graph.output.extend(tensors)
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = usable_cores()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = runtime.InferenceSession(watched.SerializeToString(), options, PROVIDERS)
    readers, means, extremes = defaultdict(list), defaultdict(list), []
    for node in model.graph.node:
        for name in node.input:
            readers[name].append(node.op_type)
    for batch in batches:
        own = []
        for image in batch:  # One at a time, since every tensor of the network is held at once.
            values = session.run(None, {INPUT: image[None]})
            own.append([(-each.min(), each.max()) if each.size else (0, 0) for each in values])
            for tensor, each in zip(tensors, values, strict=True):
                if "Conv" in readers[tensor.name]:
                    means[tensor.name].append(each[0].reshape(each.shape[1], -1).mean(axis=1))
        extremes.append(np.max(own, axis=0))
    ranges = {}
    for tensor, (below, above) in zip(tensors, np.nanmean(extremes, axis=0), strict=True):
        floor = _FLOORS.get(tuple(sorted(readers[tensor.name])), -np.inf)
        ranges[tensor.name] = tuple(np.array([[min(max(-below, floor), above)], [above]], "f4"))
    return ranges, {name: np.mean(each, axis=0) for name, each in means.items()}


def _correct_biases(model: onnx.ModelProto, spared: list[str], means: dict[str, Floats]) -> None:
    """Give back in each bias what rounding its weights takes from the mean output.

    This is the bias correction of Nagel et al., "Data-Free Quantization", with measured means.
    """
    tensors = {each.name: each for each in model.graph.initializer}
    uses = Counter(name for node in model.graph.node for name in node.input)
    for node in model.graph.node:
        if node.op_type != "Conv" or node.name in spared or len(node.input) < 3:
            continue
        source, kernel, bias = node.input
        if not (source in means and kernel in tensors and bias in tensors and uses[bias] == 1):
            continue
        weights = numpy_helper.to_array(tensors[kernel])
        levels, steps = _rounded(weights, 0, _7_BITS)
        lost = (weights - levels * steps).reshape(*weights.shape[:2], -1).sum(axis=2)
        groups = means[source].reshape(-1, 1, lost.shape[1])
        shift = (lost.reshape(len(groups), -1, lost.shape[1]) * groups).sum(axis=2).ravel()
        corrected = numpy_helper.to_array(tensors[bias]) + shift
        tensors[bias].CopyFrom(numpy_helper.from_array(corrected, bias))


def _rounded(weights: Floats, axis: int, most: int) -> tuple[Any, Floats]:
    """Return whole numbers, and the step that scales them for each output channel."""
    others = tuple(each for each in range(weights.ndim) if each != axis)
    steps = np.maximum(np.abs(weights).max(axis=others, keepdims=True) / most, 1e-30)
    return np.round(weights / steps).astype(np.int8), steps


def _save_small(model: onnx.ModelProto, network: Network, folder: Path) -> None:
    """Save a model with its float layers' weights in 8 bits.

    A runtime folds Cast and Mul as it loads, where it would keep DequantizeLinear for every pass.
    """
    graph, widening = model.graph, []
    tensors = {t.name: t for t in graph.initializer if t.data_type == onnx.TensorProto.FLOAT}
    shrinkable = {each.inputs[1] for each in network.shrinkable} & tensors.keys()
    for node in (each for each in graph.node if each.op_type in _LAYERS):
        name = node.input[1]
        if name not in shrinkable or (tensor := tensors.pop(name, None)) is None:
            continue
        by_rows = node.op_type == "Conv" or any(a.name == "transB" and a.i for a in node.attribute)
        axis = 0 if by_rows else len(tensor.dims) - 1
        levels, steps = _rounded(numpy_helper.to_array(tensor), axis, _8_BITS)
        tensor.CopyFrom(numpy_helper.from_array(levels, f"{name}_int8"))
        graph.initializer.append(numpy_helper.from_array(steps, f"{name}_step"))
        widening += [
            helper.make_node("Cast", [tensor.name], [f"{name}_float"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}_float", f"{name}_step"], [name]),
        ]
    nodes = [*widening, *deepcopy(graph.node)]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    onnx.save(model, folder / ONNX_FILE)
