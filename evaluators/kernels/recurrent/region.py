"""Matches an LSTM or a GRU with the usual activations, whose samples all have every step."""

from functools import partial

import numpy as np
import onnx_ir as ir

from routetune.evaluators.kernels import layouts
from routetune.evaluators.kernels.base import LIBRARY_SCRATCH_BYTES, PER_THREAD
from routetune.evaluators.kernels.lowering import Lowering
from routetune.evaluators.kernels.recurrent.call import GATES, Recurrent
from routetune.evaluators.kernels.regions import Kernel, Region
from routetune.evaluators.kernels.views import FP16, View
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value, fixed_shape
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.products import recurrent_inputs
from routetune.evaluators.passes.products.recurrent_inputs import FIRST_STATE, Layer
from routetune.evaluators.passes.traits import Prior

_WIDTHS = range(32, 1025, 32)
_MOST_STEPS = 2048  # Each is a node of the CUDA graph.
_SAMPLES_FIRST = 0, 2, 1, 3
"""How exporters transpose the result, to put the directions side by side."""


def _match(node: ir.Node) -> Region | None:
    layer, used = recurrent_inputs.match(node), list(filter(graph.is_used, node.outputs))
    shape = fixed_shape(node.inputs[0]) if layer else []
    if layer is None or not shape or not used or layer.width not in _WIDTHS:
        return None
    if shape[0] > _MOST_STEPS or shape[2] % PER_THREAD:
        return None
    return Region(node, node.inputs, used[0], partial(_lower, layer))


def _with_all_gates(array: Array, layer: Layer) -> Array:
    missing = GATES * layer.width - array.shape[1]
    return np.pad(array, [(0, 0), (0, missing), *[(0, 0)] * (array.ndim - 2)])


def _first(value: Value, lowering: Lowering) -> View | None:
    """None for zeros."""
    known = graph.constant(graph.past(value, "Expand"))
    return (
        None
        if value is None or (known is not None and not known.any())
        else lowering.operand(value)
    )


def _lower(layer: Layer, lowering: Lowering) -> Recurrent:
    node, directions = layer.node, len(layer.is_reversed)
    (steps, batch, depth), x = fixed_shape(node.inputs[0]), lowering.operand(node.inputs[0])
    first_state, first_cell = (
        _first(graph.operand(node, FIRST_STATE + number), lowering) for number in range(2)
    )
    every, *last = (each if graph.is_used(each) else None for each in node.outputs)
    last_state, last_cell, *_ = *(lowering.result(v) if v else None for v in last), None, None
    return Recurrent(
        is_lstm=layer.is_lstm,
        is_reversed=tuple(layer.is_reversed),
        x=x,
        input_weight=lowering.constant(layer.input_weight.reshape(-1, depth)),
        input_bias=lowering.constant(layer.input_bias.ravel()),
        state_weight=lowering.constant(_with_all_gates(layer.state_weight, layer)),
        state_bias=lowering.constant(_with_all_gates(layer.state_bias, layer), np.float32),
        first_state=first_state,
        first_cell=first_cell,
        given=lowering.temporary(FP16, steps * batch, layer.input_bias.size),
        cells=lowering.temporary("float32", directions, batch, layer.width),
        last_state=last_state,
        last_cell=last_cell,
        scratch=lowering.temporary("uint8", LIBRARY_SCRATCH_BYTES),
        out=layouts.result(lowering, every, _SAMPLES_FIRST, node.inputs)
        if every
        else lowering.temporary(FP16, steps, batch, directions, layer.width),
    )


PASS = Kernel(
    name="cuda_recurrent",
    help="Run LSTM and GRU layers in a kernel of ours",
    gpu=Prior.LIKELY,
    library="cuBLASLt",
    least_capability=80,
    goes_with=("recurrent_inputs=off", "split_batch=off"),
    match=_match,
)
