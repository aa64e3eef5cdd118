"""Seeded inputs that are valid for the graph."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from routetune.configs.values import Shapes
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.samples import Array, Tensors
from routetune.evaluators.model.specs import TensorSpec

# Operators that pass their first input's values on unchanged.
_CARRIERS = frozenset(
    [
        "Cast",
        "Identity",
        "Reshape",
        "Flatten",
        "Squeeze",
        "Unsqueeze",
        "Transpose",
        "Expand",
        "Tile",
        "Slice",
        "Split",
        "Gather",
    ]
)
# For each operator, the first of the inputs whose values decide its output's shape.
_FIRST_SHAPE_INPUT = {
    "Reshape": 1,
    "Expand": 1,
    "Tile": 1,
    "Slice": 1,
    "TopK": 1,
    "Resize": 2,
    "Range": 0,
    "ConstantOfShape": 0,
}


class Generator:
    """Floats are normal. An index stays within its table. Other integers and bools are masks."""

    def __init__(self, model: ir.Model, specs: Sequence[TensorSpec], seed: int) -> None:
        self._specs = specs
        self._random = np.random.default_rng(seed)
        self._uses = {value.name: list(_final_uses(value)) for value in model.graph.inputs}

    def sample(self, shapes: Shapes, *, padded: bool = False) -> Tensors:
        return {s.name: self._tensor(s, shapes[s.name], padded) for s in self._specs}

    def _tensor(self, spec: TensorSpec, shape: tuple[int, ...], padded: bool) -> Array:
        uses = self._uses[spec.name]
        if any(slot >= _FIRST_SHAPE_INPUT.get(node.op_type, slot + 1) for node, slot in uses):
            raise ModelError(
                f"The values of '{spec.name}' decide a shape, so they cannot be random. "
                "Give them with --inputs."
            )
        if rows := [size for node, slot in uses if (size := _table_rows(node, slot))]:
            return np.asarray(self._random.integers(min(rows), size=shape), spec.dtype)
        if np.dtype(spec.dtype).kind == "f":
            return np.asarray(self._random.standard_normal(shape, np.float32), spec.dtype)
        if spec.dtype == "uint8" and len(shape) >= 3:  # Pixels
            return self._random.integers(256, size=shape, dtype=np.uint8)
        return self._mask(shape, padded).astype(spec.dtype)

    def _mask(self, shape: tuple[int, ...], padded: bool) -> Array:
        """Ones then zeros, with at least one 1 in a row. A lone value takes both in turn."""
        if not padded or 0 in shape:
            return np.ones(shape, bool)
        if shape in ((), (1,)):
            return np.zeros(shape, bool)
        lengths = self._random.integers(1, max(2, shape[-1]), size=(*shape[:-1], 1))
        return np.arange(shape[-1]) < lengths


def _final_uses(start: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """Where a value's elements end up, through operators that only move them."""
    waiting, seen = [start], {start}
    while waiting:
        for node, slot in waiting.pop().uses():
            if (node.op_type in _CARRIERS and slot == 0) or node.op_type == "Concat":
                waiting += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)
            else:
                yield node, slot


def _table_rows(node: ir.Node, slot: int) -> int | None:
    table = node.inputs[0]
    if node.op_type not in ("Gather", "GatherElements") or slot != 1 or table is None:
        return None
    rows = table.shape[node.attributes.get_int("axis", 0)] if table.shape else None
    return rows if isinstance(rows, int) else None
