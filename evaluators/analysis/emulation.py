"""Makes a model that a CPU computes in fp32, yet that rounds wherever the given one does.

ONNX Runtime on a CPU hides the rounding and the overflow of fp16, and lacks most of bf16.
"""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model.graph import Writer

FLOAT = ir.DataType.FLOAT
HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN")
# Veltkamp's splitting by this factor drops the 13 bits of the significand that TF32 lacks.
_TF32_SPLITTER = 2.0**13 + 1


def exact(model: ir.Model) -> ir.Model:
    """A copy that computes in fp32 whatever this one does in fp16 or bf16."""
    model = model.clone()
    _widen(model)
    return model


def rounded(model: ir.Model, *, tf32: bool) -> ir.Model:
    """The same, with each result rounded to its written type.

    With `tf32`, the factors of fp32 products are rounded too, as a GPU's tensor cores do.
    """
    model = model.clone()
    nodes = list(model.graph.all_nodes())
    narrow = [(v, v.dtype) for node in nodes for v in node.outputs if _is_half_tensor(v)]
    if tf32:
        for node in nodes:
            if node.op_type in _PRODUCTS:
                _round_factors(node)
    _widen(model)
    for value, dtype in narrow:
        assert dtype is not None
        _round(value, dtype)
    return model


def _is_half_tensor(value: ir.Value) -> bool:
    return bool(value.name) and isinstance(value.type, ir.TensorType) and value.dtype in HALVES


def _widen(model: ir.Model) -> None:
    for graph in model.graphs():
        results = [value for node in graph for value in node.outputs]
        for value in (*graph.inputs, *graph.initializers.values(), *results):
            if value.const_value is not None and value.const_value.dtype in HALVES:
                value.const_value = _as_float(value.const_value)
            if value.dtype in HALVES:
                value.type = ir.TensorType(FLOAT) if _is_half_tensor(value) else None
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if name in _TYPE_ATTRIBUTES and attribute.value in HALVES:
                    node.attributes[name] = ir.AttrInt64(name, FLOAT)
                elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in HALVES:
                    node.attributes[name] = ir.AttrTensor(name, _as_float(attribute.value))


def _as_float(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.Tensor(tensor.numpy().astype(np.float32), name=tensor.name)


def _round(value: ir.Value, dtype: ir.DataType) -> None:
    """The rounded value takes the name, and the place, of the exact one."""
    source, name = value.producer(), str(value.name)
    assert source is not None and source.graph is not None
    value.name = f"{name}/exact"
    stored, result = ir.val(f"{name}/stored", dtype), ir.val(name, FLOAT)
    value.replace_all_uses_with(result, replace_graph_outputs=True)
    down = ir.node("Cast", [value], {"to": int(dtype)}, outputs=[stored], name=stored.name)
    up = ir.node("Cast", [stored], {"to": int(FLOAT)}, outputs=[result], name=f"{name}/restored")
    source.graph.insert_after(source, [down, up])


def _round_factors(node: ir.Node) -> None:
    writer = Writer(node, "tf32")
    for slot, factor in enumerate(node.inputs[:2]):
        if factor is not None and factor.dtype == FLOAT:
            scaled = writer.op("Mul", factor, writer.constant(_TF32_SPLITTER, np.float32))
            excess = writer.op("Sub", scaled, factor)
            node.replace_input_with(slot, writer.op("Sub", scaled, excess))
