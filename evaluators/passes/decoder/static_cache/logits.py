"""Lets an input choose the positions that a decoder's output layer computes."""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.static_cache import LOGITS_INDICES

_MARK = "routetune/kept_positions"
_KEPT = "logits_kept"


def mark(logits: ir.Value) -> None:
    """Gather all positions before the output layer, or after it if it is not plain to see."""
    anchor = _product(logits) or _identity_after(logits)
    writer, source = graph.Writer(anchor, "kept"), anchor.inputs[0]
    assert source is not None
    zero, one = (writer.constant(number, np.int64) for number in (0, 1))
    length = writer.op("Gather", writer.op("Shape", source), one)
    kept = writer.op("Gather", source, writer.op("Range", zero, length, one), axis=1)
    kept.type, kept.shape = source.type, source.shape
    anchor.replace_input_with(0, kept)
    if gather := kept.producer():
        gather.name = _MARK


def marked(top: ir.Graph) -> ir.Node | None:
    """The Gather that `mark` wrote."""
    return next((node for node in top if node.name == _MARK), None)


def unmark(gather: ir.Node) -> None:
    """Keep all positions after all."""
    assert gather.inputs[0] is not None
    graph.bypass(gather.outputs[0], gather.inputs[0])


def pick(gather: ir.Node) -> None:
    """Have the marked Gather read its positions from a new input. None stands for the first.

    A step gives none. TensorRT then drops the Gather, which would slow the product that it joins.
    """
    top = gather.graph
    assert top is not None
    indices = ir.val(LOGITS_INDICES, ir.DataType.INT64, [_KEPT])
    top.inputs.append(indices)
    writer, source = graph.Writer(gather, "pick"), gather.inputs[0]
    zero, one = writer.integers(0), writer.integers(1)
    is_empty = writer.op("Equal", writer.op("Shape", indices), zero)
    first = writer.op("Slice", source, zero, writer.op("Cast", is_empty, to=ir.DataType.INT64), one)
    kept = writer.op("Concat", writer.op("Gather", source, indices, axis=1), first, axis=1)
    writer.replace(gather.outputs[0], kept)
    # ONNX Runtime shares memory between values whose declared shapes are the same.
    changed = {kept.producer()}
    for node in top:
        if node in changed:
            changed.update(node.successors())
            for value in node.outputs:
                value.shape = _with_kept(value.shape) if value.is_graph_output() else None


def _with_kept(shape: ir.Shape | None) -> ir.Shape | None:
    return None if shape is None else ir.Shape([shape[0], _KEPT, shape[2]])


def _product(logits: ir.Value) -> ir.Node | None:
    """The MatMul behind the logits, if all from there on treats each position alone."""
    node = None if logits.uses() else logits.producer()
    while node is not None:
        constants = [graph.constant(value) for value in node.inputs]
        computed = [v for v, known in zip(node.inputs, constants, strict=True) if known is None]
        ranks = [known.ndim for known in constants if known is not None]
        if graph.is_op(node, "MatMul"):
            return node if constants[0] is None and ranks == [2] else None
        is_alone = graph.is_op(node, "Cast", *graph.ELEMENTWISE) and max(ranks, default=0) <= 1
        if not is_alone or len(computed) != 1 or computed[0] is None:
            break
        node = computed[0].producer() if graph.is_private(computed[0]) else None
    return None


def _identity_after(logits: ir.Value) -> ir.Node:
    top = logits.graph
    assert top is not None
    result = ir.val(logits.name, logits.dtype, logits.shape)
    logits.name = f"{logits.name}/all"
    identity = ir.node("Identity", [logits], outputs=[result], name=_KEPT)
    top.append(identity)
    top.outputs[top.outputs.index(logits)] = result
    return identity
