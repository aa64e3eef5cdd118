"""Converts a graph's fp32 arithmetic to fp16 or bf16, with casts wherever the two types meet."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir

from routetune.evaluators.model import normalize
from routetune.evaluators.model.graph import STAYS_IN_FP32
from routetune.evaluators.model.tensors import Array

FLOAT = ir.DataType.FLOAT
TYPES = {"fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}

# These take whichever type they are given, and need no cast before them.
_TAKE_ANY_TYPE = ("Cast", "Shape", "Size")
# Their types are set by subgraphs, by attributes or by a scale, not by their data alone.
_NEVER_NARROWED = (
    *("If", "Loop", "Scan", "Range", "Bernoulli", "Multinomial", "EyeLike"),
    *("RandomNormalLike", "RandomUniformLike"),
)
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


def narrow(model: ir.Model, precision: str, keep: Collection[str] = ()) -> None:
    """Convert a standardised model, leaving the nodes named in `keep` in fp32."""
    chosen = {node for node in narrowable(model, precision) if node.name not in keep}
    converter = _Converter(TYPES[precision], model.opset_imports.get("", 1), chosen)
    converter.convert(model.graph)
    normalize.remove_unused(model)


def narrowable(model: ir.Model, precision: str) -> list[ir.Node]:
    """The nodes that can compute in the narrow type, in the order in which they run."""
    normalize.infer_shapes(model)
    nodes = list(model.graph.all_nodes())
    exact, opset = _exact_nodes(nodes), model.opset_imports.get("", 1)
    return [n for n in nodes if n not in exact and _can_narrow(n, TYPES[precision], opset)]


def clamp(array: Array, dtype: ir.DataType) -> Array:
    """Round, keeping huge values finite. A lone tiny value, an epsilon, stays above zero."""
    limits = ml_dtypes.finfo(dtype.numpy())
    largest, smallest = float(limits.max), float(limits.smallest_subnormal)
    if array.size and not -largest <= array.min() <= array.max() <= largest:
        array = np.where(np.isinf(array), array, np.clip(array, -largest, largest))
    if array.size == 1 and 0 < abs(array.item()) < smallest:
        array = np.sign(array) * smallest
    return np.asarray(array).astype(dtype.numpy())


def _can_narrow(node: ir.Node, dtype: ir.DataType, opset: int) -> bool:
    if node.domain or node.op_type in (*_NEVER_NARROWED, "Constant", "Shape", "Size"):
        return False
    if f"/{STAYS_IN_FP32}/" in str(node.name):
        return False
    if node.op_type in ("Cast", "ConstantOfShape"):
        return node.outputs[0].dtype == FLOAT
    values = [value for value in (*node.inputs, *node.outputs) if value and value.name]
    if not all(isinstance(value.type, ir.TensorType) for value in values):
        return False
    return bool(_narrowed_slots(node, dtype, opset)[0])


def _narrowed_slots(node: ir.Node, dtype: ir.DataType, opset: int) -> tuple[set[int], set[int]]:
    """The inputs and outputs whose type the operator's schema lets us change together."""
    try:
        schema = onnx.defs.get_schema(node.op_type, opset)
    except onnx.defs.SchemaError:
        return set(), set()
    wanted = f"tensor({dtype.name.lower()})"
    free = {c.type_param_str for c in schema.type_constraints if wanted in c.allowed_type_strs}

    def floats(
        values: Collection[ir.Value | None], formal: Sequence[Any]
    ) -> Iterator[tuple[int, str]]:
        for slot, value in enumerate(values):
            if value is not None and value.dtype == FLOAT:
                yield slot, formal[min(slot, len(formal) - 1)].type_str

    data = node.inputs[:1] if node.op_type == "Resize" else node.inputs  # Its others are geometry.
    inputs = {slot: kind for slot, kind in floats(data, schema.inputs) if kind in free}
    outputs = {
        slot for slot, kind in floats(node.outputs, schema.outputs) if kind in inputs.values()
    }
    if inputs and node.op_type == "DequantizeLinear":
        outputs = {0}  # It has the type of its scale, which later schemas name separately.
    return set(inputs), outputs


def _exact_nodes(nodes: list[ir.Node]) -> set[ir.Node]:
    """Float arithmetic on shapes and constants that ends in an index, a scale or an angle.

    Rounding there changes which element is read, and it costs nothing to leave it alone.
    """
    static: set[ir.Node] = set()
    for node in nodes:
        sources = [value for value in node.inputs if value is not None]
        if node.op_type in ("Shape", "Size") or all(
            value.is_initializer() or value.producer() in static for value in sources
        ):
            static.add(node)
    exact: set[ir.Node] = set()
    for node in reversed(nodes):
        if node in static and node.op_type not in _QUANTIZERS:
            floats = [value for value in node.outputs if value.dtype == FLOAT]
            uses = [use for value in floats for use in value.uses()]
            if (
                not floats
                or node.op_type in ("Sin", "Cos")
                or any(user in exact and user.op_type not in _TAKE_ANY_TYPE[1:] for user, _ in uses)
                or any(user.op_type == "Resize" and slot > 0 for user, slot in uses)
            ):
                exact.add(node)
    return exact


class _Converter:
    """Changes the chosen nodes' types, and casts each value at most once."""

    def __init__(self, dtype: ir.DataType, opset: int, chosen: set[ir.Node]) -> None:
        self.dtype = dtype
        self.chosen = chosen
        self.narrowed: set[ir.Value] = set()
        self.other_form: dict[ir.Value, ir.Value] = {}
        # Decided first, while every value still has its original type.
        self.slots = {node: _narrowed_slots(node, dtype, opset) for node in chosen}

    def convert(self, graph: ir.Graph) -> None:
        """A graph's inputs and outputs keep their types, and so do those of its subgraphs."""
        for node in list(graph):
            self.convert_node(node)
            for attribute in node.attributes.values():
                if attribute.type == ir.AttributeType.GRAPH:
                    self.convert(attribute.as_graph())
        for index, value in enumerate(list(graph.outputs)):
            if value in self.narrowed:
                wide = graph.outputs[index] = self.in_type(value, narrow=False)
                if value not in graph.outputs:
                    value.name, wide.name = wide.name, value.name

    def convert_node(self, node: ir.Node) -> None:
        inputs, outputs = self.slots.get(node, (set(), set()))
        if node in self.chosen and node.op_type == "Cast":
            node.attributes["to"], outputs = ir.AttrInt64("to", self.dtype), {0}
        elif node in self.chosen and node.op_type == "ConstantOfShape":
            written = node.attributes.get("value")
            fill = np.zeros(1, np.float32) if written is None else written.as_tensor().numpy()
            node.attributes["value"] = ir.AttrTensor("value", ir.Tensor(clamp(fill, self.dtype)))
            outputs = {0}
        elif (
            not outputs
            and node.op_type not in _QUANTIZERS
            and self.narrowed.isdisjoint(node.inputs)
        ):
            inputs = set()  # A comparison of fp32 values gains nothing from rounding them first.
        if node.op_type not in _TAKE_ANY_TYPE:
            for slot, value in enumerate(node.inputs):
                if value is not None and (value in self.narrowed or value.dtype == FLOAT):
                    node.replace_input_with(slot, self.in_type(value, narrow=slot in inputs))
        for slot in outputs:
            node.outputs[slot].type = ir.TensorType(self.dtype)
            self.narrowed.add(node.outputs[slot])

    def in_type(self, value: ir.Value, *, narrow: bool) -> ir.Value:
        if (value in self.narrowed) == narrow:
            return value
        if value not in self.other_form:
            self.other_form[value] = self.converted(value, self.dtype if narrow else FLOAT)
        return self.other_form[value]

    def converted(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        """Made beside the value itself, so that every use of that can see it."""
        graph, source = value.graph, value.producer()
        assert graph is not None
        result = ir.val(f"{value.name}/as_{dtype.name.lower()}", dtype, value.shape)
        if (tensor := ir.convenience.get_const_tensor(value)) is not None:
            result.const_value = ir.Tensor(clamp(tensor.numpy(), dtype))
            graph.register_initializer(result)
            return result
        cast = ir.node("Cast", [value], {"to": int(dtype)}, outputs=[result], name=result.name)
        if source is not None:
            graph.insert_after(source, cast)
        else:
            graph.insert_before(graph[0], cast)
        return result
