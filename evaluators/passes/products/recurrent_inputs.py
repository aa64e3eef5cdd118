"""Multiplies all of an LSTM's or a GRU's inputs by their weights at once, before its loop.

Only the product with the last state has to wait for the step before. The loop, a Scan, is left
with that and the gates. Both directions take each step together.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Writer, attribute, operand
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior

_IS_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_USUAL_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"]}
_LENGTHS, FIRST_STATE, _PEEPHOLES = 4, 5, 7
_BEFORE_ALL = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Layer:
    """A recurrent layer. The first axis of each array is the direction."""

    node: ir.Node
    is_reversed: list[bool]
    input_weight: Array
    state_weight: Array
    input_bias: Array
    state_bias: Array

    @property
    def width(self) -> int:
        return int(self.state_weight.shape[2])

    @property
    def is_lstm(self) -> bool:
        return self.node.op_type == "LSTM"


def match(node: ir.Node) -> Layer | None:
    if not graph.is_op(node, "LSTM", "GRU"):
        return None
    is_reversed = _IS_REVERSED[attribute(node, "direction", "forward")]
    usual = _USUAL_ACTIVATIONS[node.op_type] * len(is_reversed)
    is_usual = (
        list(attribute(node, "activations", usual)) == usual
        and not any(attribute(node, name) for name in ("clip", "input_forget", "layout"))
        and not any(operand(node, index) for index in (_LENGTHS, _PEEPHOLES))
        and (node.op_type == "LSTM" or attribute(node, "linear_before_reset"))
    )
    on_input, on_state, bias = (graph.weights(operand(node, index)) for index in (1, 2, 3))
    if not is_usual or on_input is None or on_state is None:
        return None
    if operand(node, 3) is None:
        bias = np.zeros((len(on_input), 2 * on_input.shape[1]), on_input.dtype)
    if bias is None:
        return None
    return Layer(node, is_reversed, on_input, on_state, *np.split(bias, 2, axis=1))


def _in_order_of_steps(writer: Writer, sequence: ir.Value, is_reversed: bool) -> ir.Value:
    if not is_reversed:
        return sequence
    return writer.op("Slice", sequence, *map(writer.integers, (-1, _BEFORE_ALL, 0, -1)))


def _projected(writer: Writer, layer: Layer) -> ir.Value:
    """What the inputs add to the gates, as [step, direction, sample, gate]."""
    # A GRU's reset gate multiplies the state's bias, so that stays in the loop.
    bias = layer.input_bias + layer.state_bias if layer.is_lstm else layer.input_bias
    parts = []
    for number, is_reversed in enumerate(layer.is_reversed):
        weight = writer.constant(layer.input_weight[number].T)
        part = writer.plus(writer.op("MatMul", layer.node.inputs[0], weight), bias[number])
        part = writer.op("Unsqueeze", part, writer.integers(1))
        parts.append(_in_order_of_steps(writer, part, is_reversed))
    return writer.op("Concat", *parts, axis=1)


def _gates(writer: Writer, layer: Layer, packed: ir.Value) -> list[ir.Value]:
    starts = range(0, layer.state_weight.shape[1], layer.width)
    return [writer.slice(packed, 2, start, start + layer.width) for start in starts]


def _lstm_step(
    writer: Writer, layer: Layer, states: list[ir.Value], given: ir.Value, recalled: ir.Value
) -> list[ir.Value]:
    admit, emit, keep, candidate = _gates(writer, layer, writer.op("Add", recalled, given))
    kept = writer.op("Mul", writer.op("Sigmoid", keep), states[1])
    added = writer.op("Mul", writer.op("Sigmoid", admit), writer.op("Tanh", candidate))
    cell = writer.op("Add", kept, added)
    return [writer.op("Mul", writer.op("Sigmoid", emit), writer.op("Tanh", cell)), cell]


def _gru_step(
    writer: Writer, layer: Layer, states: list[ir.Value], given: ir.Value, recalled: ir.Value
) -> list[ir.Value]:
    recalled = writer.op("Add", recalled, writer.constant(layer.state_bias[:, None]))
    new, old = _gates(writer, layer, given), _gates(writer, layer, recalled)
    update, reset = (writer.op("Sigmoid", writer.op("Add", new[n], old[n])) for n in (0, 1))
    candidate = writer.op("Tanh", writer.op("Add", new[2], writer.op("Mul", reset, old[2])))
    kept = writer.op("Mul", update, writer.op("Sub", states[0], candidate))
    return [writer.op("Add", candidate, kept)]


def _body(outer: Writer, layer: Layer, state_count: int) -> ir.Graph:
    """One step. It takes the states and the step's inputs, and gives the states and its output."""
    name, dtype = f"{layer.node.name}/step", ir.DataType.from_numpy(layer.state_weight.dtype)
    *states, given = (ir.val(f"{name}/input_{n}", dtype) for n in range(state_count + 1))
    output = ir.node("Identity", [None], name=name)
    body = ir.Graph([*states, given], [], nodes=[output], name=name)
    writer = Writer(output, "gates", constants_in=outer.graph)
    recalled = writer.op("MatMul", states[0], writer.constant(layer.state_weight.swapaxes(1, 2)))
    step = _lstm_step if layer.is_lstm else _gru_step
    after = step(writer, layer, states, given, recalled)
    output.replace_input_with(0, after[0])
    output.outputs[0].name = f"{name}/output"
    for value in (*after, output.outputs[0]):
        value.dtype = dtype
        body.outputs.append(value)
    return body


def _zero_state(writer: Writer, layer: Layer) -> ir.Value:
    samples = writer.slice(writer.op("Shape", layer.node.inputs[0]), 0, 1, 2)
    sizes = writer.integers(len(layer.is_reversed)), samples, writer.integers(layer.width)
    zero = writer.constant(0, layer.state_weight.dtype)
    return writer.op("Expand", zero, writer.op("Concat", *sizes, axis=0))


def _replace(layer: Layer) -> None:
    node = layer.node
    writer = Writer(node, "scan")
    count = 2 if layer.is_lstm else 1
    first = [operand(node, FIRST_STATE + n) or _zero_state(writer, layer) for n in range(count)]
    inputs = [*first, _projected(writer, layer)]
    body = _body(writer, layer, count)
    *last, steps = writer.ops(count + 1, "Scan", *inputs, body=body, num_scan_inputs=1)
    parts = [
        _in_order_of_steps(writer, writer.slice(steps, 1, number, number + 1), is_reversed)
        for number, is_reversed in enumerate(layer.is_reversed)
    ]
    results = [writer.op("Concat", *parts, axis=1), *last]
    for old, new in zip(node.outputs, results, strict=False):
        if graph.is_used(old):
            writer.replace(old, new)


PASS = Pattern(
    name="recurrent_inputs",
    help="Multiply all of an LSTM's or a GRU's inputs by their weights before its loop",
    order=270,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=match,
    replace=_replace,
)
