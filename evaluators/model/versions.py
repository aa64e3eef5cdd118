"""Makes a model state no newer versions than its content needs, so that older runtimes load it."""

from collections.abc import Mapping

import onnx

from routetune.evaluators.model import protos

_TYPES = onnx.TensorProto
# For each IR version, the last element type that it has. ONNX numbers them in the order added.
_LAST_TYPES = {8: _TYPES.BFLOAT16, 9: _TYPES.FLOAT8E5M2FNUZ, 10: _TYPES.INT4, 11: _TYPES.FLOAT4E2M1}
_WITH_OVERLOADS = 10


def lower(model: onnx.ModelProto, types: Mapping[str, int]) -> None:
    """Drop the opsets that no node uses, and lower the IR version. The graph stays as it is.

    `types` are its `element_types`.
    """
    graphs = list(protos.graphs(model.graph))
    if not model.functions:
        used = {"", "ai.onnx", *(node.domain for graph in graphs for node in graph.node)}
        for unused in [each for each in model.opset_import if each.domain not in used]:
            model.opset_import.remove(unused)
    newest = max(types.values(), default=0)
    for_types = next((ir for ir, last in _LAST_TYPES.items() if newest <= last), model.ir_version)
    for_opsets = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    needed = max(for_types, for_opsets, _WITH_OVERLOADS if model.functions else 0)
    model.ir_version = min(model.ir_version, needed)


def element_types(model: onnx.ModelProto) -> dict[str, int]:
    """Those that ONNX can infer, by the tensor's name. The weights are not copied for it."""
    graph, helper = model.graph, onnx.helper
    inputs = {
        each.name: helper.make_tensor_value_info(each.name, each.data_type, None)
        for each in graph.initializer
    }
    inputs |= {each.name: each for each in graph.input}
    outline = helper.make_graph(
        graph.node, "outline", list(inputs.values()), graph.output, value_info=graph.value_info
    )
    inferred = onnx.shape_inference.infer_shapes(
        helper.make_model(outline, opset_imports=model.opset_import, functions=model.functions)
    )
    types: dict[str, int] = {}
    for each in protos.graphs(inferred.graph):
        declared = (*each.input, *each.output, *each.value_info)
        types |= {value.name: value.type.tensor_type.elem_type for value in declared}
        types |= {tensor.name: tensor.data_type for tensor in each.initializer}
    return types
