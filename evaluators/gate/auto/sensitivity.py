"""Finds the rows in which the reference itself magnifies rounding, so that they count for less.

Attention can hang in the balance for a few rows, such as a detector's queries that find nothing.
Moving the inputs by one unit in their last place then moves those rows a hundred times as far as
the others, and so does any engine's rounding.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.gate.auto import hints
from routetune.evaluators.gate.auto.loss import row_losses
from routetune.evaluators.gate.auto.noise import nudged
from routetune.evaluators.gate.auto.view import FEW_ROWS
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.tensors import Array, Tensors

_FUSED_ATTENTION = ("Attention", "MultiHeadAttention", "GroupQueryAttention", "GridSample")
_BETWEEN = ("Cast", "Dropout", "Identity", "Mul", "Reshape", "Transpose", "Where")
# Rounding's error after attention has a long tail over the rows, even where no row is sensitive
# to the last place: under TF32, the worst frame of wav2vec2 is 65 times the median frame.
_ATTENTION_TAIL = 3.0
_FEWEST_CHANNELS = 4
# A row may move this many times as far as the median row by chance.
_BY_CHANCE = 3
# However sensitive a row is, a user sees its error.
_MOST_GAIN = 10
_FIRST_SAMPLES = 4


def has_attention(model: ir.Model) -> bool:
    """Whether a softmax weights a product anywhere, or a node does the like."""
    return any(
        node.op_type in _FUSED_ATTENTION or (node.op_type == "Softmax" and _feeds_product(node))
        for node in model.graph.all_nodes()
    )


def _feeds_product(node: ir.Node, steps: int = 4) -> bool:
    users = [use.node for use in node.outputs[0].uses()]
    if any(user.op_type in ("MatMul", "Einsum") for user in users):
        return True
    return steps > 0 and any(_feeds_product(u, steps - 1) for u in users if u.op_type in _BETWEEN)


def store_tails(workload: Workload) -> None:
    """Write the hint that this model's rows round unevenly."""
    tails = {spec.name: np.array(_ATTENTION_TAIL) for spec in workload.info.outputs}
    hints.write(workload, workload.timed_index(), "tail", tails)


def store_gains(path: Path, workload: Workload, indices: Sequence[int]) -> None:
    """Write the gains of those samples, if any of a few of them has a sensitive row."""
    if not any(spec.dtype.startswith("float") for spec in workload.info.inputs):
        return
    reference = Reference(path, workload.info.plugins)
    first = {i: _gains(reference, workload.inputs(i)) for i in workload.spread(_FIRST_SAMPLES)}
    if any(first.values()):
        for index in indices:
            gains = first[index] if index in first else _gains(reference, workload.inputs(index))
            hints.write(workload, index, "gain", gains)


def _gains(reference: Reference, inputs: Tensors) -> Tensors:
    """For each output that has sensitive rows: what each row's error is divided by."""
    random = np.random.default_rng(0)
    exact = reference.run(inputs)
    moved = [
        reference.run({name: nudged(values, random) for name, values in inputs.items()})
        for _ in range(2)
    ]
    gains = {}
    for name, values in exact.items():
        draws = [each[name] for each in moved if each[name].shape == values.shape]
        if draws and values.dtype.kind == "f" and values.size >= FEW_ROWS * _FEWEST_CHANNELS:
            gain = _gain(values, draws)
            if gain is not None:
                gains[name] = gain
    return gains


def _gain(values: Array, draws: list[Array]) -> Array | None:
    losses = np.max([row_losses(each, values) for each in draws], axis=0)
    if losses.size < FEW_ROWS or values.size < _FEWEST_CHANNELS * losses.size:
        return None
    usual = np.median(losses)
    if not 0 < 2 * _BY_CHANCE * usual < losses.max():
        return None
    gain: Array = (losses / (_BY_CHANCE * usual)).clip(1, _MOST_GAIN).astype(np.float32)
    return gain
