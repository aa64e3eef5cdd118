"""Corrects the model that ONNX Runtime saved, and writes into it what it was built with."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from routetune.evaluators.backends.ort import last_logits, portability
from routetune.evaluators.model import protos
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
    was_renamed = _rename_shadowing_values(model.graph, set())
    had_facts = _drop_earlier_facts(model)
    was_cut = is_decoder and device == "cpu" and last_logits.add_option(model)
    if was_renamed or had_facts or was_cut:
        engine.write_bytes(model.SerializeToString(deterministic=True))
    metadata = onnx.ModelProto()
    onnx.helper.set_model_props(metadata, facts)
    with engine.open("ab") as file:  # Protobuf merges what follows, so no weight is written again.
        file.write(metadata.SerializeToString())


def _drop_earlier_facts(model: onnx.ModelProto) -> bool:
    """An export that is tuned again has them already. Return whether this one did."""
    earlier = [entry for entry in model.metadata_props if entry.key.startswith(_PREFIX)]
    for entry in earlier:
        model.metadata_props.remove(entry)
    return bool(earlier)


def _rename_shadowing_values(graph: onnx.GraphProto, outer: set[str]) -> bool:
    """Give a new name to each value that a subgraph makes under the name of an outer one.

    Where the CPU has no fp16 kernel, ONNX Runtime inserts casts and names each after its input.
    It does so in each graph apart, and then refuses to load the names that collide.
    Returns whether there were any.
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
    within = [_rename_shadowing_values(each, visible) for each in protos.subgraphs(graph)]
    if new_names:
        _rename(graph, new_names)
    return bool(new_names) or any(within)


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
