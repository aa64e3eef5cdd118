"""Measures what the reference's own rounding does: noise in faint outputs, and sensitive rows.

The model is run again with its weights or inputs moved by one unit in their last place. What that
changes in an output is something that fp32 does not decide. Where attention hangs in the balance,
as for a detector's queries that find nothing, a few rows move a hundred times as far as the others.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.gate import masks
from routetune.evaluators.gate.auto import hints
from routetune.evaluators.gate.auto.loss import row_losses
from routetune.evaluators.gate.auto.table import Moments, channel_axes
from routetune.evaluators.gate.auto.view import FEW_ROWS, usual_table
from routetune.evaluators.model import files
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.tensors import Array, Tensors

# A spread above this share of the operands' size is far from fp32's rounding of them.
_FAINT = 1e-3
# A change above this share is no rounding: the model jumps there, and the gate must see it.
_LOUDEST = 1e-5
# Another order of summing may be this many times the noise away.
_MARGIN = 8
# A value that is only noise stands for zero, and fp16 rounds 2**13 times as coarsely as fp32.
_ZERO_MARGIN = 2**15
_MOST_ALLOWED = 2e-3
_FEWEST_PIXELS = 1024
_FUSED_ATTENTION = ("Attention", "MultiHeadAttention", "GroupQueryAttention", "GridSample")
_BETWEEN = ("Cast", "Dropout", "Identity", "Mul", "Reshape", "Transpose", "Where")
_FEWEST_CHANNELS = 4
# A row may move this many times as far as the median row by chance.
_BY_CHANCE = 3
# However sensitive a row is, a user sees its error.
_MOST_GAIN = 10
_FIRST_SAMPLES = 4


def measure(model: ir.Model, workload: Workload, indices: Sequence[int]) -> Tensors:
    """How far each faint output may be off, over those samples. This changes the model."""
    faint = {
        name
        for index in indices
        for name, values in workload.reference(index).items()
        if _is_faint(values, _operand_size(workload.inputs(index)))
    }
    if not faint:
        return {}
    random = np.random.default_rng(0)
    exact = Reference(files.serialize(model), workload.info.plugins)
    runs = map(exact.run, map(workload.inputs, indices))
    before = [{name: outputs[name] for name in faint} for outputs in runs]
    del exact, runs
    for value in model.graph.initializers.values():
        tensor = value.const_value
        if tensor is not None and len(tensor.shape) > 1 and tensor.dtype == ir.DataType.FLOAT:
            value.const_value = ir.tensor(_nudged(tensor.numpy(), random), name=tensor.name)
    moved = Reference(files.serialize(model), workload.info.plugins)
    allowed: Tensors = {}
    for index, outputs in zip(indices, before, strict=True):
        inputs = workload.inputs(index)
        after = moved.run({name: _nudged(values, random) for name, values in inputs.items()})
        for name, values in outputs.items():
            if values.size and values.shape == after[name].shape:
                found = _allowance(values, after[name], _operand_size(inputs))
                other = allowed.get(name, found)
                pair = (found, other) if found.shape == other.shape else (found.max(), other.max())
                allowed[name] = np.asarray(np.maximum(*pair))
    return allowed


def _operand_size(inputs: Tensors) -> float:
    """A stand-in for the size of what the model sums. Normalised activations are near 1."""
    floats = [each for each in inputs.values() if each.dtype.kind == "f" and each.size]
    return max([1.0, *(float(np.abs(each[np.abs(each) < 1e4]).max(initial=0)) for each in floats)])


def _is_faint(values: Array, operand_size: float) -> bool:
    if values.dtype.kind != "f" or not values.size:
        return False
    table = usual_table(values, masks.find(values))
    moments = Moments.of(table.blocks(values), table.channels)
    spreads = np.sqrt(moments.variance[moments.values > 1])
    if table.rows < FEW_ROWS:  # Then only a channel that is far smaller has a scale of its own.
        spreads = moments.size[moments.values > 0] * (100 if table.channels > 1 else 1)
    least = min(moments.overall()[1], spreads.min(initial=np.inf))
    return bool(least < _FAINT * max(operand_size, abs(moments.overall()[0])))


def _nudged(values: Array, random: np.random.Generator) -> Array:
    """Floats moved by one unit in their last place. Masks and sizes stay as they are."""
    if values.dtype.kind != "f":
        return values
    upwards = random.integers(2, size=values.shape, dtype=bool)
    moved = np.nextafter(values, np.where(upwards, np.inf, -np.inf).astype(values.dtype))
    stays = values == np.round(values)
    if values.size >= _FEWEST_PIXELS and values.max() > 1:  # Whole pixels may grow a little.
        stays &= ~upwards | (values <= 0)
    return np.where(stays, values, moved)


def _allowance(values: Array, moved: Array, operand_size: float) -> Array:
    """One number for each channel, or for all where there are too few rows to tell them apart."""
    axis = channel_axes(values.shape)[0]
    if axis is not None and values.size // values.shape[axis] < FEW_ROWS:
        axis = None
    others = tuple(each for each in range(values.ndim) if each != axis)
    counted = np.isfinite(moved) & (np.abs(values) < -masks.CEILING * operand_size)

    def size_of(array: Array) -> Array:
        squares = np.square(np.where(counted, array, 0), dtype=np.float64)
        return np.asarray(np.sqrt(squares.mean(others, keepdims=True)))

    with np.errstate(all="ignore"):
        size, noise = size_of(values), size_of(moved - values)
    operands = np.maximum(operand_size, size)
    noise = np.where(noise < _LOUDEST * operands, noise, 0)
    margin = np.where(size < 4 * noise, _ZERO_MARGIN, _MARGIN)
    allowed: Array = np.asarray(np.minimum(margin * noise, _MOST_ALLOWED * operands))
    return allowed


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
        reference.run({name: _nudged(values, random) for name, values in inputs.items()})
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
