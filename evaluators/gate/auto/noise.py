"""Measures the reference's own rounding noise, for outputs that are little more than that.

The model is run again with its weights and inputs moved by one unit in their last place. What
that changes in an output is something that fp32 does not decide.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.gate import masks
from routetune.evaluators.gate.auto.moments import Moments
from routetune.evaluators.gate.auto.table import channel_axes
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
    before = [_only(exact.run(workload.inputs(index)), faint) for index in indices]
    del exact
    for value in model.graph.initializers.values():
        if value.const_value is not None and len(value.const_value.shape) > 1:
            value.const_value = _nudged_tensor(value.const_value, random)
    moved = Reference(files.serialize(model), workload.info.plugins)
    allowed: Tensors = {}
    for index, outputs in zip(indices, before, strict=True):
        inputs = workload.inputs(index)
        after = moved.run({name: nudged(values, random) for name, values in inputs.items()})
        for name, values in outputs.items():
            if values.size and values.shape == after[name].shape:
                found = _allowance(values, after[name], _operand_size(inputs))
                allowed[name] = _wider(found, allowed.get(name, found))
    return allowed


def _only(outputs: Tensors, names: set[str]) -> Tensors:
    return {name: outputs[name] for name in names}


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


def nudged(values: Array, random: np.random.Generator) -> Array:
    """Floats moved by one unit in their last place. Masks and sizes stay as they are."""
    if values.dtype.kind != "f":
        return values
    upwards = random.integers(2, size=values.shape, dtype=bool)
    moved = np.nextafter(values, np.where(upwards, np.inf, -np.inf).astype(values.dtype))
    stays = values == np.round(values)
    if values.size >= _FEWEST_PIXELS and values.max() > 1:  # Whole pixels may grow a little.
        stays &= ~upwards | (values <= 0)
    return np.where(stays, values, moved)


def _nudged_tensor(tensor: ir.TensorProtocol, random: np.random.Generator) -> ir.TensorProtocol:
    if tensor.dtype != ir.DataType.FLOAT:
        return tensor
    return ir.tensor(nudged(tensor.numpy(), random), name=tensor.name)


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


def _wider(one: Array, other: Array) -> Array:
    if one.shape == other.shape:
        return np.asarray(np.maximum(one, other))
    return np.array(max(one.max(), other.max()))
