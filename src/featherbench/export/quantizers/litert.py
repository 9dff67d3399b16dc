"""Quantization for LiteRT, by AI Edge Quantizer. XNNPACK's sums have room for 8-bit weights."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from copy import deepcopy
from math import prod
from pathlib import Path
from typing import Any

from featherbench.core.system import usable_cores
from featherbench.export.quantizers import Network, Operator, Quantizer
from featherbench.inference.runtimes.litert import TFLITE_FILE
from featherbench.inference.session import Floats

_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
# XNNPACK refuses these in int8, and each would split the network in two.
_ALWAYS_FLOAT = ("INPUT", "OUTPUT", "HARD_SWISH")


def shrink(fp32: Path, folder: Path) -> None:
    content = (fp32 / TFLITE_FILE).read_bytes()
    network = _network(content)
    _save(_quantizer(content, [], network, range(len(network.blocks))), None, folder)


def calibrate(fp32: Path, batches: Iterable[Floats]) -> Quantizer:
    from ai_edge_quantizer import recipe
    from ai_edge_quantizer.utils.tfl_flatbuffer_utils import read_model

    content = (fp32 / TFLITE_FILE).read_bytes()
    network, ranges = _network(content), None
    usual = recipe.dynamic_wi8_afp32() if network.is_transformer else recipe.static_wi8_ai8()
    if not network.is_transformer:
        (signature,) = read_model(content).signatureDefs
        name = signature.inputs[0].name.decode()
        images = [{name: image[None]} for batch in batches for image in batch]
        ranges = _quantizer(content, usual, network, ()).calibrate(
            {signature.signatureKey.decode(): images}, num_threads=usable_cores()
        )

    def write(in_float: Collection[int], folder: Path) -> None:
        _save(_quantizer(content, usual, network, in_float), ranges, folder)

    return Quantizer(network, write)


def _quantizer(content: bytes, recipe: Any, network: Network, in_float: Collection[int]) -> Any:
    from ai_edge_quantizer import Quantizer as EdgeQuantizer
    from ai_edge_quantizer.algorithm_manager import AlgorithmName
    from ai_edge_quantizer.qtyping import TFLOperationName

    quantizer, spare = EdgeQuantizer(content, recipe), AlgorithmName.NO_QUANTIZE
    for name in _ALWAYS_FLOAT:
        quantizer.update_quantization_recipe(".*", TFLOperationName[name], None, spare)
    shrinkable = {each.node for each in network.shrinkable}
    # One pattern for each kind, since a recipe of hundreds takes a minute to match.
    scopes = defaultdict(list)
    for operator in network.in_float(in_float):
        scope, kind = operator.node
        scopes[kind, operator.node in shrinkable].append(scope)
    for (kind, shrinks), own in scopes.items():
        if shrinks:
            quantizer.add_weight_only_config("|".join(own), kind, num_bits=8)
        elif kind:
            quantizer.update_quantization_recipe("|".join(own), kind, None, spare)
    return quantizer


def _save(quantizer: Any, ranges: Any, folder: Path) -> None:
    quantized = quantizer.quantize(deepcopy(ranges), enable_progress_report=False)
    quantized.export_model(folder / TFLITE_FILE)
    _mend_signature(folder / TFLITE_FILE)


def _mend_signature(file: Path) -> None:
    """Point the signature, by which Android's APIs read a model, at the graph's float outputs.

    The quantizer leaves it at the int8 tensor of an output that also feeds a layer in float.
    """
    from ai_edge_quantizer.utils import tfl_flatbuffer_utils as flatbuffer

    model = flatbuffer.read_model(file.read_bytes())
    outputs, (signature,) = model.subgraphs[0].outputs, model.signatureDefs
    if stale := [each for each in signature.outputs if each.tensorIndex not in outputs]:
        for each in stale:
            each.tensorIndex = outputs[int(each.name.removeprefix(b"output_"))]
        flatbuffer.write_model(model, file)


def _network(content: bytes) -> Network:
    """Read the operators, each as the pattern and the kind by which a recipe names it."""
    from ai_edge_quantizer.utils import tfl_flatbuffer_utils as flatbuffer

    model = flatbuffer.read_model(content)
    graph, operators = model.subgraphs[0], []
    for each in graph.operators:
        kind = flatbuffer.TFL_OP_CODE_TO_NAME.get(model.operatorCodes[each.opcodeIndex].builtinCode)
        scope = f"^{re.escape(flatbuffer.get_op_scope(each, graph.tensors))}$"
        weights = prod(map(int, graph.tensors[each.inputs[1]].shape)) if kind in _LAYERS else 0
        ends = list(each.inputs), list(each.outputs)
        operators.append(Operator((scope, kind), *ends, weights, kind == "FULLY_CONNECTED"))
    return Network.of(operators, graph.inputs[0], graph.outputs[0])
