"""Computes the two halves of a batch in two branches, which share their weights.

TensorRT runs branches on streams of their own. One half's kernels then fill the multiprocessors
that the other's leave idle, as at the end of each kernel, or while one waits on memory.

Cutting starts at a convolution or a product, and follows the batch from node to node. A node that
needs all of it gets the halves joined.
"""

from collections.abc import Iterable
from itertools import pairwise

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.rows.split_batch import axes
from routetune.evaluators.passes.rows.split_batch.axes import Cut
from routetune.evaluators.passes.traits import Prior

_PARTS = 2
_LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_LEAST_LAYERS = 4
# TensorRT-RTX 1.4 keeps a graph of over about 96 kernels on one stream, unless all are small.
_MOST_LAYERS = 44
_SLOT_OF_THE_SHAPE = {"Reshape": 1, "Expand": 1, "Resize": 3}


def _match(node: ir.Node) -> tuple[int, dict[ir.Node, Cut]] | None:
    """The batch, and the nodes to cut in their order. Every axis to cut is a multiple of it.

    The whole graph is one site, at its first node. Only the outermost graph has opsets.
    """
    top = node.graph
    if top is None or not top.opset_imports or node is not top[0]:
        return None
    batch = next((graph.sizes(value)[0] for value in top.inputs if graph.sizes(value)[1:]), None)
    if batch is None or batch < _PARTS or _count_layers(top) > _MOST_LAYERS:
        return None
    cuts: dict[ir.Node, Cut] = {}
    for each in top:
        if cut := _cut(each, cuts, batch):
            cuts[each] = cut
    return (batch, cuts) if _count_layers(cuts) >= _LEAST_LAYERS else None


def _count_layers(nodes: Iterable[ir.Node]) -> int:
    return sum(graph.is_op(node, *_LAYERS) for node in nodes)


def _cut(node: ir.Node, earlier: dict[ir.Node, Cut], batch: int) -> Cut | None:
    given = {
        slot: earlier[source].result
        for slot, value in enumerate(node.inputs)
        if value is not None and (source := value.producer()) is not None and source in earlier
    }
    if not given and graph.is_op(node, *_LAYERS) and graph.constant(node.inputs[0]) is None:
        given = {0: 0}
    if not given:
        return None
    slot, axis = next(iter(given.items()))
    if (graph.sizes(node.inputs[slot]) or [1])[axis] in (1, None):
        return None
    cut = axes.follow(node, slot, axis)
    if cut is None or any(cut.operands[slot] != axis for slot, axis in given.items()):
        return None
    return None if axes.shape(node.outputs[0])[cut.result] % batch else cut


class _Branches:
    """Writes the parts of each node, and of the whole values that they read."""

    def __init__(self, batch: int) -> None:
        self._batch = batch
        self._parts: dict[tuple[ir.Value, int], list[ir.Value]] = {}

    def write(self, node: ir.Node, cut: Cut) -> None:
        """Put the node's parts before it."""
        writer = graph.Writer(node, "batch")
        operands = [
            [value] * _PARTS if value is None or axis is None else self._of(writer, value, axis)
            for value, axis in zip(node.inputs, cut.operands, strict=True)
        ]
        copies = [
            self._copy(writer, [each[part] for each in operands], cut.result, part)
            for part in range(_PARTS)
        ]
        for number, whole in enumerate(node.outputs):
            self._parts[whole, cut.result] = [copy.outputs[number] for copy in copies]

    def join(self, node: ir.Node, cut: Cut) -> None:
        """Replace the node by its parts, joined for whatever still reads its results."""
        writer = graph.Writer(node, "joined")
        read = list(filter(graph.is_used, node.outputs))
        joined = [
            writer.op("Concat", *self._parts[each, cut.result], axis=cut.result) for each in read
        ]
        for whole, new in zip(read, joined, strict=True):
            writer.replace(whole, new)

    def _spans(self, size: int) -> list[tuple[int, int]]:
        samples = (self._batch * part // _PARTS for part in range(_PARTS + 1))
        return list(pairwise(size // self._batch * count for count in samples))

    def _of(self, writer: graph.Writer, whole: ir.Value, axis: int) -> list[ir.Value]:
        if (whole, axis) not in self._parts:
            spans = self._spans(axes.shape(whole)[axis])
            self._parts[whole, axis] = [writer.slice(whole, axis, *span) for span in spans]
        return self._parts[whole, axis]

    def _shape(self, whole: ir.Value, axis: int, part: int) -> list[int]:
        sizes = axes.shape(whole)
        start, end = self._spans(sizes[axis])[part]
        sizes[axis] = end - start
        return sizes

    def _copy(
        self, writer: graph.Writer, operands: list[graph.Value], axis: int, part: int
    ) -> ir.Node:
        node = writer.anchor
        op_type, attributes = node.op_type, list(node.attributes.values())
        if op_type in graph.RESHAPES:
            op_type, attributes, operands = "Reshape", [], [operands[0], operands[0]]
        slot = _SLOT_OF_THE_SHAPE.get(op_type)
        if slot is not None and slot < len(operands) and operands[slot] is not None:
            operands[slot] = writer.integers(*self._shape(node.outputs[0], axis, part))
        suffix = f"/half{part + 1}"
        results = [
            ir.val(f"{whole.name}{suffix}", shape=self._shape(whole, axis, part), type=whole.type)
            for whole in node.outputs
        ]
        name = f"{node.name}{suffix}"
        copy = ir.Node("", op_type, operands, attributes, outputs=results, name=name)
        writer.graph.insert_before(node, copy)
        return copy


def _replace(match: tuple[int, dict[ir.Node, Cut]]) -> None:
    batch, cuts = match
    branches = _Branches(batch)
    for node, cut in cuts.items():
        branches.write(node, cut)
    for node, cut in reversed(cuts.items()):
        if node.graph is not None:
            branches.join(node, cut)


PASS = Pattern(
    name="split_batch",
    help="Compute the two halves of a batch side by side",
    order=640,
    gpu=Prior.POSSIBLE,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
    needs_sizes=True,
    needs_batch=True,
    forwards=True,
)
