"""Quantization for OpenVINO, by NNCF.

A float convolution keeps FP32 weights, so there is no form with small weights alone. With 8-bit
ones, OpenVINO 2026.5 now and then gave wrong answers when it ran two streams.
"""

from collections.abc import Collection, Iterable
from math import prod
from pathlib import Path
from typing import Any

from featherbench.export.quantizers import Network, Operator, Quantizer
from featherbench.inference.runtimes.openvino import IR_FILE, import_openvino, save_ir
from featherbench.inference.session import INPUT, Floats

_LAYERS = ("Convolution", "GroupConvolution", "MatMul")


def calibrate(fp32: Path, batches: Iterable[Floats]) -> Quantizer:
    model = import_openvino().Core().read_model(fp32 / IR_FILE)
    import nncf

    network = _network(model)

    def dynamic(in_float: Collection[int], folder: Path) -> None:
        """Compress the weights. The CPU plugin quantizes what meets them as it runs."""
        spared = [each.node for each in network.in_float(in_float)]
        scope = nncf.IgnoredScope(names=spared, types=list(_LAYERS[:2]), validate=False)
        save_ir(nncf.compress_weights(model.clone(), ignored_scope=scope), folder)

    if network.is_transformer:
        return Quantizer(network, dynamic)
    images = [image[None] for batch in batches for image in batch]
    quantized = nncf.quantize(
        model.clone(),
        nncf.Dataset(images),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(images),
        # 7-bit weights keep sums from saturating on an x86 CPU without VNNI.
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.ENABLE
        ),
    )
    varying = {INPUT, *(each.node for each in _operators(model))}

    def static(in_float: Collection[int], folder: Path) -> None:
        """Undo the blocks in a copy, since NNCF would calibrate again to leave them out."""
        own = quantized.clone()
        nodes, originals = (
            {node.get_friendly_name(): node for node in each.get_ops()}
            for each in (own, model.clone())
        )
        for name in (each.node for each in network.in_float(in_float)):
            pairs = zip(nodes[name].inputs(), originals[name].input_values(), strict=True)
            for given, was in pairs:
                source = given.get_source_output().get_node()
                if was.get_node().get_friendly_name() not in varying:
                    given.replace_source_output(was)
                elif source.get_type_name() == "FakeQuantize":
                    given.replace_source_output(source.input_value(0))
        save_ir(own, folder)

    return Quantizer(network, static)


def _network(model: Any) -> Network:
    ends = (model.get_parameters()[0], model.get_results()[0])
    return Network.of(_operators(model), *(each.get_instance_id() for each in ends))


def _operators(model: Any) -> list[Operator]:
    """List the operators by name. Each stands for all of its outputs."""
    found, varying = [], {model.get_parameters()[0].get_instance_id()}
    for node in model.get_ordered_ops():
        inputs = [each.get_node().get_instance_id() for each in node.input_values()]
        if varying.isdisjoint(inputs):
            continue
        varying.add(node.get_instance_id())
        is_layer = node.get_type_name() in _LAYERS and inputs[1] not in varying
        weights = prod(node.get_input_shape(1)) if is_layer else 0
        name, is_dense = node.get_friendly_name(), node.get_type_name() == "MatMul"
        found.append(Operator(name, inputs, [node.get_instance_id()], weights, is_dense))
    return found
