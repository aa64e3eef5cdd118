"""Corrects the model that ONNX Runtime saved, and writes into it what it was built with."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from routetune.evaluators.backends.ort import last_logits, portability, releases
from routetune.evaluators.model import protos, versions
from routetune.evaluators.passes.precision import integers

_PREFIX = "routetune."
# For each operator that multiplies uint8 by int8 on a CPU, the input that holds its weights.
_INTEGER_WEIGHT_SLOTS = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), 3),
    **dict.fromkeys(("MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"), 1),
    **dict.fromkeys(("QAttention", "DynamicQuantizeLSTM"), 1),
}


def finish(engine: Path, device: str, *, is_decoder: bool = False) -> None:
    """Make the engine valid ONNX, and add its metadata.

    The metadata holds no route or run setting, so that equal engines keep equal bytes.
    """
    provider = "CPUExecutionProvider" if device == "cpu" else "CUDAExecutionProvider"
    facts = {f"{_PREFIX}runtime": f"onnxruntime {ort.__version__}", f"{_PREFIX}provider": provider}
    model = onnx.load(engine, format="protobuf", load_external_data=False)
    if device == "cpu" and _can_saturate(model, engine.parent):
        facts[portability.FULL_RANGE_KEY] = "true"
    _rename_shadowing_values(model.graph, set())
    if is_decoder and device == "cpu":
        last_logits.add_option(model)
    types = versions.element_types(model)
    versions.lower(model, types)
    oldest = builder = releases.parse(ort.__version__)
    if device == "cpu":  # Which kernels older releases have for CUDA is not known.
        releases.drop_new_defaults(model)
        oldest = min(releases.oldest(model, types, builder), builder)
    facts[portability.OLDEST_KEY] = f"onnxruntime {releases.show(oldest)}"
    # An export that is tuned again has such facts already.
    kept = {e.key: e.value for e in model.metadata_props if not e.key.startswith(_PREFIX)}
    onnx.helper.set_model_props(model, kept | facts)
    engine.write_bytes(model.SerializeToString(deterministic=True))


def _rename_shadowing_values(graph: onnx.GraphProto, outer: set[str]) -> None:
    """Give a new name to each value that a subgraph makes under the name of an outer one.

    Where the CPU has no fp16 kernel, ONNX Runtime inserts casts and names each after its input.
    It does so in each graph apart, and then refuses to load the names that collide.
    """
    made = [name for node in graph.node for name in node.output if name]
    visible = outer | set(made)
    new_names = {}
    for name in made:
        if name in outer:
            new_name = name
            while new_name in visible:
                new_name += "_inner"
            new_names[name] = new_name
            visible.add(new_name)
    for each in protos.subgraphs(graph):
        _rename_shadowing_values(each, visible)
    if new_names:
        _rename(graph, new_names)


def _rename(top: onnx.GraphProto, new_names: dict[str, str]) -> None:
    for graph in protos.graphs(top):
        for node in graph.node:
            node.input[:] = [new_names.get(name, name) for name in node.input]
            node.output[:] = [new_names.get(name, name) for name in node.output]
        for value in (*graph.value_info, *graph.output):
            value.name = new_names.get(value.name, value.name)


def _can_saturate(model: onnx.ModelProto, folder: Path) -> bool:
    """Only a model that came quantized can: routetune's own int8 weights are small enough."""
    graphs = list(protos.graphs(model.graph))
    axes = {
        node.input[_INTEGER_WEIGHT_SLOTS[node.op_type]]: _output_axis(node)
        for graph in graphs
        for node in graph.node
        if node.op_type in _INTEGER_WEIGHT_SLOTS
    }
    return any(
        integers.can_overflow(np.atleast_2d(protos.to_array(tensor, folder)), axes[tensor.name])
        for graph in graphs
        for tensor in graph.initializer
        if tensor.name in axes and tensor.data_type == onnx.TensorProto.INT8
    )


def _output_axis(node: onnx.NodeProto) -> int:
    """The axis of its weights that counts its outputs."""
    is_transposed = any(each.name == "transB" and each.i for each in node.attribute)
    return 0 if is_transposed or node.op_type == "QLinearConv" else -1
