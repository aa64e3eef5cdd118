"""Lets a decoder's engine compute only the last position's logits, which is all a prefill needs.

The engine gains Transformers' own optional input, `num_logits_to_keep`. Its default of zero keeps
every position, so a caller that does not know of it gets the model's own outputs.
"""

from collections import Counter

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from routetune.evaluators.model import protos
from routetune.evaluators.model.steps import KEPT

_PRODUCTS = ("MatMul", "MatMulNBits", "DynamicQuantizeMatMul")
_ELEMENTWISE = ("Add", "Mul", "Div", "Tanh", "Cast", "Identity")
_PREFIX = "routetune/kept"
_SLICE_OPSET = 10  # The first in which its bounds are inputs.


def add_option(model: onnx.ModelProto) -> bool:
    """Cut the positions before the output layer. Return False if that layer is not plain to see."""
    graph = model.graph
    opset = next((each.version for each in model.opset_import if not each.domain), 0)
    logits = next((each for each in graph.output if each.name == "logits"), None)
    if logits is None or len(logits.type.tensor_type.shape.dim) != 3 or opset < _SLICE_OPSET:
        return False
    head = _head(graph)
    if not head or any(each.name == KEPT for each in graph.input):
        return False
    constants = {KEPT: 0, f"{_PREFIX}/one": [1], f"{_PREFIX}/end": [np.iinfo(np.int32).max]}
    graph.initializer.extend(numpy_helper.from_array(np.array(v), n) for n, v in constants.items())
    graph.input.append(helper.make_tensor_value_info(KEPT, TensorProto.INT64, []))
    _, one, end = constants
    product = head[-1]
    place = next(n for n, node in enumerate(graph.node) if node.output == product.output)
    cutting = [
        _node("Neg", KEPT),
        _node("Reshape", f"{_PREFIX}/Neg", one),
        _node("Slice", product.input[0], f"{_PREFIX}/Reshape", end, one),
    ]
    product.input[0] = f"{_PREFIX}/Slice"
    # ONNX Runtime shares memory between values whose declared shapes are the same.
    logits.type.tensor_type.shape.dim[1].dim_param = "logits_kept"
    cut = {node.output[0] for node in head}
    for stale in [each for each in graph.value_info if each.name in cut]:
        graph.value_info.remove(stale)
    for node in reversed(cutting):
        graph.node.insert(place, node)
    return True


def _head(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes from the logits back to their product, if they treat each position alone."""
    producers = {node.output[0]: node for node in graph.node}
    ranks = {tensor.name: len(tensor.dims) for tensor in graph.initializer}
    uses = Counter(n for each in protos.graphs(graph) for node in each.node for n in node.input)
    uses.update(each.name for each in graph.output)
    head = []
    name = "logits"
    while uses[name] == 1 and name in producers:
        node = producers[name]
        head.append(node)
        computed = [each for each in node.input if each and each not in ranks]
        if len(computed) != 1:
            break
        if node.op_type in _PRODUCTS and computed[0] == node.input[0]:
            return head if node.op_type != "MatMul" or ranks[node.input[1]] == 2 else []
        if node.op_type not in _ELEMENTWISE or any(ranks.get(n, 0) > 1 for n in node.input):
            break
        name = computed[0]
    return []


def _node(op_type: str, *inputs: str) -> onnx.NodeProto:
    name = f"{_PREFIX}/{op_type}"
    return helper.make_node(op_type, inputs, [name], name)
