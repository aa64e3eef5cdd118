"""Works out what each layer of an engine must compute and move, from the nodes that it covers."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from routetune.evaluators.analysis import arithmetic, emulation, subgraphs
from routetune.evaluators.analysis.arithmetic import Shape
from routetune.evaluators.analysis.roofline import Work
from routetune.evaluators.backends.results import Layer
from routetune.evaluators.model import dependencies, graph, normalize
from routetune.evaluators.model.tensors import Tensors

# These need move nothing: the result is the same bytes under another shape.
_VIEWS = (*graph.RESHAPES, "Identity", "Dropout")
_SHAPE_READERS = ("Shape", "Size")
# These read no more of their first input than they give.
_SELECTORS = ("Gather", "GatherElements", "GatherND", "Slice")


def of_layers(
    model: ir.Model, layers: Sequence[Layer], inputs: Tensors, plugins: Sequence[str]
) -> tuple[list[Work | None], float]:
    """Each layer's work, and the share of the model's arithmetic that is in no layer.

    A layer that covers none of the graph's nodes has None. The model is changed.
    """
    shapes = _shapes(model, inputs, plugins)
    variable = set(model.graph.inputs)
    nodes = {}
    for node in model.graph:
        reads_data = node.op_type not in _SHAPE_READERS
        if reads_data and not variable.isdisjoint(dependencies.operands(node)):
            variable.update(node.outputs)
            nodes[node.name] = node
    unclaimed = {node: _operations(node, shapes) for node in nodes.values()}
    total = sum(unclaimed.values())
    found: list[Work | None] = [None] * len(layers)
    # A node that is spread over several layers has its arithmetic in the slowest.
    for number in sorted(range(len(layers)), key=lambda number: -layers[number].time_ms):
        covered = {nodes[name] for name in layers[number].nodes if name in nodes}
        operations: Counter[str] = Counter()
        for node in covered:
            if count := unclaimed.pop(node, 0):
                operations[arithmetic.precision(node)] += count
        if covered:
            found[number] = Work(dict(operations), _moved_bytes(covered, shapes))
    return found, sum(unclaimed.values()) / total if total else 0.0


def _operations(node: ir.Node, shapes: Mapping[ir.Value, Shape]) -> int:
    inputs = [shapes.get(value, ()) if value else () for value in node.inputs]
    return arithmetic.operations(node, inputs, shapes.get(node.outputs[0], ()))


def _moved_bytes(covered: set[ir.Node], shapes: Mapping[ir.Value, Shape]) -> int:
    if all(node.op_type in _VIEWS for node in covered):
        return 0
    elements: dict[ir.Value, int] = {}
    for node in covered:
        for slot, value in enumerate(node.inputs):
            if value is not None and value in shapes and value.producer() not in covered:
                count = math.prod(shapes[value])
                if node.op_type in _SELECTORS and slot == 0:
                    count = min(count, math.prod(shapes[node.outputs[0]]))
                elements[value] = max(count, elements.get(value, 0))
        for value in node.outputs:
            readers = {each for each in value.consumers() if each.op_type not in _SHAPE_READERS}
            if value in shapes and (value.is_graph_output() or not readers <= covered):
                elements[value] = math.prod(shapes[value])
    return sum(count * _stored_bits(value) for value, count in elements.items()) // 8


def _stored_bits(value: ir.Value) -> int:
    """A tensor next to a quantizer need only ever exist in the quantized type."""
    restorer = graph.producer(value, "DequantizeLinear")
    quantizer = graph.sole_user(value, "QuantizeLinear")
    dtype = value.dtype
    if restorer is not None and restorer.inputs[0] is not None:
        dtype = restorer.inputs[0].dtype
    elif quantizer is not None and not value.is_graph_input():
        dtype = quantizer.outputs[0].dtype
    if dtype is None or dtype in (ir.DataType.UNDEFINED, ir.DataType.STRING):
        dtype = ir.DataType.FLOAT
    return dtype.bitwidth


def _shapes(model: ir.Model, inputs: Tensors, plugins: Sequence[str]) -> dict[ir.Value, Shape]:
    """Every tensor's shape with these inputs. The model is run only if inference leaves gaps."""
    for value in model.graph.inputs:
        value.shape = ir.Shape(inputs[str(value.name)].shape)
    for node in model.graph:
        for value in node.outputs:
            value.shape = None
    normalize.infer_shapes(model)
    shapes: dict[ir.Value, Shape] = {}
    probes = {}
    for name, value in subgraphs.values_of(model).items():
        if value.shape is not None and value.shape.is_static():
            shapes[value] = value.shape.numpy()
        elif not isinstance(value.type, ir.SequenceType | ir.OptionalType):
            probes[value] = ir.node("Shape", [value], outputs=[ir.val(f"{name}/measured_shape")])
    model.graph.extend(probes.values())
    names = {value: str(probe.outputs[0].name) for value, probe in probes.items()}
    if names:
        measured = subgraphs.compute(emulation.exact(model), inputs, names.values(), plugins)
        shapes |= {value: tuple(measured[name].tolist()) for value, name in names.items()}
    return shapes
