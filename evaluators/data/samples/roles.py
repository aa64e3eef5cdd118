"""What a graph does with each of its inputs, and so which values are valid for it."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import onnx_ir as ir

from routetune.evaluators.model import graph

# Operators that pass their first input's values on unchanged.
_CARRIERS = (
    *graph.RESHAPES,
    *("Cast", "Identity", "Transpose", "Expand", "Tile", "Slice", "Split", "Gather"),
)
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Min", "Max", "Neg", "Floor", "Ceil")
# For each operator, the inputs whose values decide its output's shape, or choose its axes.
_SHAPE_SLOTS = {
    **dict.fromkeys(("Reshape", "Expand", "Tile", "TopK", "Upsample", "Split", "OneHot"), (1,)),
    **dict.fromkeys(("Squeeze", "Unsqueeze", "CumSum", "CenterCropPad", "AffineGrid"), (1,)),
    **dict.fromkeys(("ConstantOfShape", "HannWindow", "HammingWindow", "BlackmanWindow"), (0,)),
    **dict.fromkeys(("Col2Im", "DFT"), (1, 2)),
    **dict.fromkeys(("Pad", "STFT"), (1, 3)),
    "Slice": (1, 2, 3, 4),
    "Resize": (2, 3),
    "Range": (0, 1, 2),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1),
}
_LARGEST_SHAPE_TENSOR = 64
_LARGEST_CONSTANT = 8
_RESHAPERS = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_PIXELS = (0.0, 255.0)
_RAW_RANGES = {255.0: _PIXELS, 127.5: _PIXELS, 32768.0: (-32768.0, 32767.0)}
_MOST_INDEX_STEPS = 3
_LENGTH_SLOTS = (("LSTM", 4), ("GRU", 4), ("RNN", 4), ("ReverseSequence", 1))
_ORDERINGS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
POSITIVE, UNIT, ABOVE_ONE = (0.5, 2.0), (0.1, 0.9), (1.1, 3.0)
_DOMAINS = {
    **dict.fromkeys([("Log", 0), ("Sqrt", 0), ("Reciprocal", 0), ("ReduceLogSum", 0)], POSITIVE),
    **dict.fromkeys([("Div", 1), ("Mod", 1), ("BatchNormalization", 4)], POSITIVE),
    **dict.fromkeys([("QuantizeLinear", 1), ("DequantizeLinear", 1)], POSITIVE),
    **dict.fromkeys([("Acos", 0), ("Asin", 0), ("Atanh", 0), ("Dropout", 1)], UNIT),
    ("Acosh", 0): ABOVE_ONE,
}


@dataclass(frozen=True)
class Table:
    """An axis of a tensor that is read at factor × index + offset."""

    value: ir.Value
    axis: int
    factor: int = 1
    offset: int = 0


@dataclass(frozen=True)
class Role:
    """What the graph does with an input."""

    tables: tuple[Table, ...]
    domain: tuple[float, float] | None
    """The range in which the operators that take it are defined."""
    is_mask: bool
    is_length: bool
    """Whether it says how much of each row of another input is filled."""
    raw_range: tuple[float, float] | None
    """That of pixels or of 16-bit audio, where the graph itself scales them down."""
    equals: tuple[float, ...]
    """The constants that it is tested to be equal to."""
    thresholds: tuple[float, ...]
    """The constants that it is tested to be above or below."""


def role(value: ir.Value) -> Role:
    """Follow an input to its uses."""
    uses = list(_final_uses(value))
    domains = [found for node, slot in uses if (found := _domain(node, slot))]
    inverted = any(
        n.op_type == "Sub" and s == 1 and graph.scalar(n.inputs[0]) == 1 for n, s in uses
    )
    selects = any(node.op_type in ("Where", "Not", "And") and slot == 0 for node, slot in uses)
    counts = any((n.op_type, s) in _LENGTH_SLOTS or n.op_type in _ORDERINGS for n, s in uses)
    is_named = re.search(r"(?<![a-z])(seq)?len(gth)?s?(?![a-z])", str(value.name).lower())
    return Role(
        tuple(_all_tables(value)),
        min(domains, key=lambda domain: domain == POSITIVE, default=None),
        (inverted and len(uses) == 1) or selects or "mask" in str(value.name).lower(),
        graph.rank(value) == 1 and (counts or is_named is not None),
        _raw_range(value),
        _compared_with(uses, "Equal"),
        _compared_with(uses, *_ORDERINGS),
    )


def decides_shape(value: ir.Value) -> bool:
    """Whether an input's values set the shape of some tensor."""
    sizes = graph.sizes(value)
    if value.shape is None or len(sizes) > 1 or None in sizes:
        return False
    return math.prod(size or 0 for size in sizes) <= _LARGEST_SHAPE_TENSOR and any(
        slot in _SHAPE_SLOTS.get(node.op_type, (1,) if node.op_type.startswith("Reduce") else ())
        for node, slot in _final_uses(value, _ARITHMETIC)
    )


def _final_uses(start: ir.Value, through: tuple[str, ...] = ()) -> Iterator[tuple[ir.Node, int]]:
    """Where a value's elements end up, past operators that only move them."""
    waiting, seen = [start], {start}
    while waiting:
        for node, slot in waiting.pop().uses():
            moves = node.op_type in _CARRIERS if slot == 0 else node.op_type == "Where"
            if moves or node.op_type in ("Concat", *through):
                waiting += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)
            else:
                yield node, slot


def _other_constant(node: ir.Node, slot: int) -> list[float]:
    """The elements of a binary operator's other operand, if that is a small constant."""
    other = node.inputs[1 - slot]
    while source := graph.producer(other, *_RESHAPERS):
        other = source.inputs[0]
    constant = graph.constant(other)
    if constant is None or constant.size > _LARGEST_CONSTANT or constant.dtype.kind not in "iuf":
        return []
    return [number for number in constant.ravel().tolist() if math.isfinite(number)]


def _compared_with(uses: list[tuple[ir.Node, int]], *op_types: str) -> tuple[float, ...]:
    found = []
    for node, slot in uses:
        if graph.is_op(node, *op_types):
            found += _other_constant(node, slot)
    return tuple(dict.fromkeys(found))


def _raw_range(value: ir.Value) -> tuple[float, float] | None:
    """Pixels are divided by 255 or half of it, or lose a mean near 115. Audio is divided by 2¹⁵."""
    for node, slot in _final_uses(value, ("Resize", "Pad")):
        if not (graph.is_op(node, "Mul") or (graph.is_op(node, "Div", "Sub") and slot == 0)):
            continue
        numbers = _other_constant(node, slot)
        if node.op_type == "Sub":
            if len(numbers) == 3 and all(90 < mean < 135 for mean in numbers):
                return _PIXELS
            if numbers in ([127.5], [128]):
                return _PIXELS
        elif numbers and numbers[0] > 0:
            divisor = numbers[0] if node.op_type == "Div" else 1 / numbers[0]
            for usual, bounds in _RAW_RANGES.items():
                if math.isclose(divisor, usual, rel_tol=1e-3):
                    return bounds
    return None


def _domain(node: ir.Node, slot: int) -> tuple[float, float] | None:
    if (node.op_type, slot) == ("Pow", 0):
        exponent = graph.scalar(node.inputs[1])
        return None if exponent is not None and exponent > 0 and exponent.is_integer() else POSITIVE
    return _DOMAINS.get((node.op_type, slot))


def _all_tables(value: ir.Value, steps: int = _MOST_INDEX_STEPS) -> Iterator[Table]:
    """Also through a clamp, and through arithmetic with whole numbers that are not negative."""
    for node, slot in _final_uses(value):
        yield from _tables(node, slot)
        if not (steps and graph.is_op(node, "Add", "Mul", "Clip", "Min", "Max", "Mod")):
            continue
        other = graph.constant(node.inputs[1 - slot]) if graph.is_op(node, "Add", "Mul") else None
        is_whole = (
            other is not None and other.dtype.kind in "iu" and other.size and other.min() >= 0
        )
        number = int(other.max()) if other is not None and is_whole else None
        for table in _all_tables(node.outputs[0], steps - 1):
            if node.op_type == "Add" and number is not None:
                yield replace(table, offset=table.offset + table.factor * number)
            elif node.op_type == "Mul" and number:
                yield replace(table, factor=table.factor * number)
            elif node.op_type not in ("Add", "Mul") and slot == 0:
                yield table


def _tables(node: ir.Node, slot: int) -> list[Table]:
    table, axes = node.inputs[0], []
    if node.op_type == "EmbedLayerNormalization" and slot < 2:
        table, axes = graph.operand(node, 2 + 2 * slot), [0]
    elif slot == 1 and node.op_type in ("GatherND", "ScatterND"):
        first = graph.attribute(node, "batch_dims", 0)
        axes = list(range(first, first + ((graph.sizes(node.inputs[1]) or [1])[-1] or 1)))
    elif slot == 1 and node.op_type.startswith(("Gather", "Scatter")):
        axes = [graph.attribute(node, "axis", graph.attribute(node, "gather_axis", 0))]
    elif slot == 1 and node.op_type in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
        axes = [1]
    elif slot == 0 and node.op_type == "OneHot":
        table, axes = node.outputs[0], [graph.attribute(node, "axis", -1)]
    return [Table(table, axis) for axis in axes if table is not None]
