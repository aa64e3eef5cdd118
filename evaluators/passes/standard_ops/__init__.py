"""Writes ONNX Runtime's own operators, of the domain `com.microsoft`, as standard ones.

TensorRT refuses them or misreads them, and they hide their insides from other rewrites. A node
that uses a feature with no counterpart here is left as it is.
"""

import onnx_ir as ir

from routetune.evaluators.model import normalize
from routetune.evaluators.passes.base import Context, Preparation
from routetune.evaluators.passes.standard_ops import attention, layers, rotary
from routetune.evaluators.passes.standard_ops.writer import Lowering, NodeWriter
from routetune.evaluators.passes.traits import Prior

_DOMAIN = "com.microsoft"
_OLDEST_OPSET = 13
_LOWERINGS: dict[str, Lowering] = {
    "GroupQueryAttention": attention.group_query,
    "MultiHeadAttention": attention.multi_head,
    "RotaryEmbedding": rotary.rotary_embedding,
    "MatMulNBits": layers.matmul_n_bits,
    "SkipLayerNormalization": layers.skip_norm,
    "SkipSimplifiedLayerNormalization": layers.skip_norm,
    "FastGelu": layers.fast_gelu,
    "BiasGelu": layers.gelu,
    "Gelu": layers.gelu,
}


def _run(model: ir.Model, context: Context) -> bool:
    nodes = [(node, lower) for node in model.graph.all_nodes() if (lower := _lowering(node))]
    if not nodes or model.opset_imports.get("", 0) < _OLDEST_OPSET:
        return False
    usual_type = _usual_float_type(model)
    opset = model.opset_imports[""]
    replaced = [NodeWriter(node, usual_type, opset).lower(lower) for node, lower in nodes]
    normalize.remove_unused(model)
    if not any(node.domain == _DOMAIN for node in model.graph.all_nodes()):
        model.opset_imports.pop(_DOMAIN, None)
    return any(replaced)


def _lowering(node: ir.Node) -> Lowering | None:
    if node.op_type == "SimplifiedLayerNormalization":  # It sits in the standard domain.
        return layers.simplified_norm
    return _LOWERINGS.get(node.op_type) if node.domain == _DOMAIN else None


def _usual_float_type(model: ir.Model) -> ir.DataType:
    """ONNX infers no type past these operators."""
    values = (*model.graph.initializers.values(), *model.graph.inputs)
    types = [value.dtype for value in values if value.dtype and value.dtype.is_floating_point()]
    return max(types, key=types.count, default=ir.DataType.FLOAT)


PASS = Preparation(
    name="standard_ops",
    help="Write ONNX Runtime's own operators as standard ones",
    order=20,
    gpu=Prior.LIKELY,
    cpu=Prior.POSSIBLE,
    run=_run,
)
