"""Pads the rows of x·xᵀ, the products of all pairs of rows, to a multiple of eight.

Tensor cores want that many columns. The compiler otherwise pads a transposed copy of x, where one
padded x serves as both factors. The added rows are zeros, and their products are sliced off.
"""

import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.base import Pattern
from routetune.evaluators.passes.traits import Prior

_MULTIPLE = 8


def _match(node: ir.Node) -> tuple[ir.Node, int] | None:
    source = node.inputs[0] if graph.is_op(node, "MatMul") else None
    if graph.rank(source) != 3 or graph.before_transpose(node.inputs[1], 0, 2, 1) is not source:
        return None
    rows = graph.sizes(source)[1]
    return (node, rows) if rows and rows > _MULTIPLE and rows % _MULTIPLE else None


def _replace(match: tuple[ir.Node, int]) -> None:
    node, rows = match
    writer = graph.Writer(node, "pairs")
    padded = writer.op("Pad", node.inputs[0], writer.integers(0, 0, 0, 0, -rows % _MULTIPLE, 0))
    products = writer.op("MatMul", padded, writer.transpose(padded, 0, 2, 1))
    writer.replace(node.outputs[0], writer.slice(writer.slice(products, 1, 0, rows), 2, 0, rows))


PASS = Pattern(
    name="pad_pairs",
    help="Pad the products of all pairs of rows to a multiple of eight",
    order=260,
    gpu=Prior.LIKELY,
    cpu=Prior.ON_REQUEST,
    match=_match,
    replace=_replace,
)
