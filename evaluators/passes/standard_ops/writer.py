"""Writes the standard nodes that replace one node."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph

Lowering = Callable[["NodeWriter"], dict[int, ir.Value] | None]
"""Returns the outputs that it can make, by their places, or None for a node that it cannot read."""

END = np.iinfo(np.int32).max


class NodeWriter(graph.Writer):
    """A writer that knows its node's operands and float type."""

    def __init__(self, node: ir.Node, usual_type: ir.DataType, opset: int) -> None:
        super().__init__(node, "standard")
        self.opset = opset
        known = (value.dtype for value in (*node.outputs[:1], *node.inputs) if value is not None)
        self.dtype = next((each for each in known if each and each.is_floating_point()), usual_type)

    def lower(self, lowering: Lowering) -> bool:
        """Replace the node, if the lowering makes every output that is used."""
        outputs = enumerate(self.anchor.outputs)
        used = {place: value for place, value in outputs if graph.is_used(value)}
        made = lowering(self)
        if made is None or not used.keys() <= made.keys():
            return False
        for place, value in used.items():
            self.replace(value, made[place])
        return True

    def operands(self, count: int) -> list[graph.Value]:
        """The first so many inputs, with None for those left out."""
        return [graph.operand(self.anchor, index) for index in range(count)]

    def has_only(self, inputs: int, *attributes: str) -> bool:
        """Whether the node has no later input, and no other attribute that is switched on."""
        others = (each for each in self.anchor.attributes.values() if each.name not in attributes)
        is_off = all(each.value in (0, -1, "NONE") for each in others)
        return is_off and all(value is None for value in self.anchor.inputs[inputs:])

    def attribute(self, name: str, default: Any = None) -> Any:
        """One of the node's attributes."""
        return graph.attribute(self.anchor, name, default)

    def number(self, value: float) -> ir.Value:
        """A constant in the node's float type."""
        return self.constant(value, self.dtype.numpy())

    def size(self, value: graph.Value, axis: int) -> ir.Value:
        """One dimension, as a scalar."""
        return self.op("Gather", self.op("Shape", value), self.constant(axis, np.int64))

    def count_up(self, start: ir.Value | None, end: ir.Value) -> ir.Value:
        """The integers from `start`, or zero, to before `end`."""
        start = start or self.constant(0, np.int64)
        return self.op("Range", start, end, self.constant(1, np.int64))

    def unsqueeze(self, value: graph.Value, *axes: int) -> ir.Value:
        """Add axes of size one."""
        return self.op("Unsqueeze", value, self.integers(*axes))

    def split_heads(self, value: graph.Value, heads: int, depth: int = -1) -> ir.Value:
        """From [batch, tokens, heads × depth] to [batch, heads, tokens, depth]."""
        return self.transpose(self.reshape(value, 0, 0, heads, depth), 0, 2, 1, 3)

    def join_heads(self, value: graph.Value) -> ir.Value:
        """The reverse of `split_heads`."""
        return self.reshape(self.transpose(value, 0, 2, 1, 3), 0, 0, -1)
