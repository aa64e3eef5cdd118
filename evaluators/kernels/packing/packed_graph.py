"""The graph of a packed encoder, as it is written. Every value in it has a declared shape."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from routetune.evaluators.kernels.packing import layout, operators
from routetune.evaluators.model import graph, normalize
from routetune.evaluators.model.graph import Value
from routetune.evaluators.model.tensors import Array

TOKENS = "tokens"
Shape = Sequence[int | str]
_INT32 = ir.DataType.INT32


class PackedGraph:
    """A node that stands for one of the model's keeps its name, by which a profile knows it."""

    def __init__(self, like: ir.Model) -> None:
        self._graph = ir.Graph(
            [], [], nodes=[], opset_imports=dict(like.opset_imports), name="packed"
        )
        self._model = ir.Model(self._graph, ir_version=like.ir_version)
        self._numbers = itertools.count()
        self._inputs: dict[str, ir.Value] = {}
        names = layout.STARTS, layout.LENGTHS, layout.REAL
        self.by_token(layout.COLUMNS)  # Every engine has it, and tells a rung's size by it.
        self._of_rows = [self._input(name, [layout.MOST_ROWS]) for name in names]

    def finished(self, outputs: Mapping[str, ir.Value]) -> ir.Model:
        """The model, with these values as its outputs, under these names."""
        for name, value in outputs.items():
            if value.producer() is None or value.is_graph_output():
                value = self._op("Identity", [value], _shape(value))
            value.name = name
            self._graph.outputs.append(value)
        normalize.remove_unused(self._model)
        return self._model

    def by_token(self, name: str) -> ir.Value:
        """An input that has a number for each token."""
        return self._input(name, [1, TOKENS])

    def constant(self, array: Array, name: str | None = None) -> ir.Value:
        tensor = ir.Tensor(np.asarray(array, order="C"))
        value = ir.val(name or self._name(), tensor.dtype, tensor.shape, const_value=tensor)
        self._graph.register_initializer(value)
        return value

    def copy(self, node: ir.Node, inputs: Sequence[Value], shapes: list[Shape]) -> list[ir.Value]:
        pairs = zip(node.outputs, shapes, strict=True)
        outputs = [ir.val(self._name(), each.dtype, shape) for each, shape in pairs]
        settings = dict(node.attributes)
        self._graph.append(ir.node(node.op_type, inputs, settings, outputs=outputs, name=node.name))
        return outputs

    def cast(self, value: ir.Value, dtype: ir.DataType | None) -> ir.Value:
        assert dtype is not None
        return self._op("Cast", [value], _shape(value), dtype=dtype, to=int(dtype))

    def uncast(self, indices: Value) -> Value:
        """The input that these indices are, if they are one in another type."""
        source = indices
        while inner := graph.source(source, "Cast"):
            source = inner
        return source if source and source.is_graph_input() else indices

    def reshaped(self, value: ir.Value, shape: Shape, name: str | None = None) -> ir.Value:
        if list(shape) == _shape(value):
            return value
        sizes = np.array([-1 if size == TOKENS else size for size in shape], np.int64)
        return self._op("Reshape", [value, self.constant(sizes)], shape, name)

    def expanded(self, value: ir.Value, shape: Shape) -> ir.Value:
        sizes = np.array([1 if size == TOKENS else size for size in shape], np.int64)
        return self._op("Expand", [value, self.constant(sizes)], shape)

    def transposed(self, value: ir.Value, order: list[int]) -> ir.Value:
        return self._op("Transpose", [value], [_shape(value)[axis] for axis in order], perm=order)

    def by_column(self, table: Array, shape: Shape, axis: int) -> ir.Value:
        """The table's row for each token's column, in a shape that has the tokens at this axis."""
        inputs = [self.constant(table), self.by_token(layout.COLUMNS)]
        found = self._op("Gather", inputs, [1, TOKENS, table.shape[1]])
        if all(size == 1 for size in shape[:axis]):
            return self.reshaped(found, shape)
        leading = self.reshaped(found, [TOKENS, *shape[:axis], *shape[axis + 1 :]])
        return self.transposed(leading, [*range(1, axis + 1), 0, *range(axis + 1, len(shape))])

    def firsts(self, tokens: ir.Value, shape: Shape, name: str | None) -> ir.Value:
        """Each row's first token."""
        table = self._as_matrix(tokens)
        found = self._op("Gather", [table, self._of_rows[0]], _by_row(table), name)
        return self.reshaped(found, shape)

    def sums(self, tokens: ir.Value, shape: Shape, name: str | None) -> ir.Value:
        """The sum of each row's real tokens."""
        table = self._as_matrix(tokens)
        return self.reshaped(self.own(operators.ROW_SUMS, [table], _by_row(table), name), shape)

    def counts(self, shape: Shape, dtype: ir.DataType | None) -> ir.Value:
        """The number of each row's real tokens."""
        column = [layout.MOST_ROWS, *[1] * (len(shape) - 1)]
        found = self.reshaped(self.cast(self._of_rows[2], dtype), column)
        return found if column == list(shape) else self.expanded(found, shape)

    def own(
        self, op_type: str, inputs: list[ir.Value], shape: Shape, name: str | None, **settings: Any
    ) -> ir.Value:
        """One of the operators in operators.py."""
        given = [*self._of_rows, *inputs]
        result = self._op(op_type, given, shape, name, inputs[0].dtype, **settings)
        self._graph[-1].domain = operators.DOMAIN
        return result

    def _op(
        self,
        op_type: str,
        inputs: list[ir.Value],
        shape: Shape,
        name: str | None = None,
        dtype: ir.DataType | None = None,
        **settings: Any,
    ) -> ir.Value:
        result = ir.val(self._name(), dtype or inputs[0].dtype, shape)
        name = name or result.name
        self._graph.append(ir.node(op_type, inputs, settings, outputs=[result], name=name))
        return result

    def _input(self, name: str, shape: Shape) -> ir.Value:
        if name not in self._inputs:
            self._inputs[name] = ir.val(name, _INT32, shape)
            self._graph.inputs.append(self._inputs[name])
        return self._inputs[name]

    def _as_matrix(self, tokens: ir.Value) -> ir.Value:
        width = math.prod(size for size in _shape(tokens) if isinstance(size, int))
        return self.reshaped(tokens, [TOKENS, width])

    def _name(self) -> str:
        return f"routetune/packed_{next(self._numbers)}"


def at(model: ir.Model, tokens: int) -> ir.Model:
    """A copy of a packed model for so many tokens. It shares the weights."""
    copy = model.clone()
    for value in (*copy.graph.inputs, *(each for node in copy.graph for each in node.outputs)):
        value.shape = ir.Shape([tokens if size == TOKENS else size for size in _shape(value)])
    return copy


def _shape(value: ir.Value) -> list[int | str]:
    return [size if isinstance(size, int) else TOKENS for size in value.shape or ()]


def _by_row(table: ir.Value) -> Shape:
    return [layout.MOST_ROWS, _shape(table)[1]]
