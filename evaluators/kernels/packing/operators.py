"""Makes calls of the lookups in a packed graph, and of the two operators that only it has."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import onnx_ir as ir

from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.kernels.base import LIBRARY_SCRATCH_BYTES, PER_THREAD
from routetune.evaluators.kernels.calls import AnyCall
from routetune.evaluators.kernels.lowering import Lowering, Unsuited
from routetune.evaluators.kernels.packing.call import Lookup, Offsets, PackedAttention, RowSums
from routetune.evaluators.kernels.packing.layout import rows_at
from routetune.evaluators.kernels.regions import Region
from routetune.evaluators.kernels.views import View
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value, attribute, fixed_shape

DOMAIN = "routetune"
ATTENTION, ROW_SUMS = "PackedAttention", "RowSums"
"""Both take the rows' three inputs first. Attention has one for Q, K, V and any bias."""
_INT32 = "int32"


def match(node: ir.Node) -> Region | None:
    """Each of this module's regions."""
    if node.domain == DOMAIN:
        lower = _attention if node.op_type == ATTENTION else _row_sums
        return Region(node, node.inputs, node.outputs[0], partial(_or_fail, lower, node))
    shape = fixed_shape(node.inputs[0]) if graph.is_op(node, "Gather") else []
    if len(shape) != 2 or shape[1] % PER_THREAD or attribute(node, "axis", 0):
        return None
    found = node.outputs[0]
    for own, other in graph.both_orders(add := graph.sole_user(found, "Add")):
        sizes = {
            math.prod(fixed_shape(each)) for each in (own, other, *(add.outputs if add else ()))
        }
        if add and own is found and len(sizes) == 1:
            lower_sum = partial(_lookup, node, add.outputs[0], other)
            return Region(node, [*node.inputs, other], add.outputs[0], lower_sum)
    return Region(node, node.inputs, found, partial(_lookup, node, found, None))


def _lookup(node: ir.Node, result: ir.Value, addend: Value, lowering: Lowering) -> Lookup:
    if lowering.is_made(result):  # It adds two lookups, and the other has the Add.
        result, addend = node.outputs[0], None
    return Lookup(
        table=lowering.operand(node.inputs[0]),
        indices=lowering.operand(node.inputs[1], dtype=_INT32),
        addend=lowering.operand(addend) if addend else None,
        out=lowering.result(result),
    )


def _or_fail(
    lower: Callable[[ir.Node, Lowering], AnyCall], node: ir.Node, lowering: Lowering
) -> AnyCall:
    try:
        return lower(node, lowering)
    except Unsuited:
        raise RouteFailure(f"packed tokens need '{node.name}' to compute in fp16") from None


def _of_rows(node: ir.Node, lowering: Lowering) -> dict[str, Any]:
    named = zip(("starts", "lengths", "real"), node.inputs, strict=False)
    return {name: lowering.operand(value, dtype=_INT32) for name, value in named}


def _row_sums(node: ir.Node, lowering: Lowering) -> RowSums:
    x, out = lowering.operand(node.inputs[3]), lowering.result(node.outputs[0])
    return RowSums(x=x, **_of_rows(node, lowering), out=out)


def _attention(node: ir.Node, lowering: Lowering) -> PackedAttention:
    query, key, value = (lowering.operand(each, _is_by_token) for each in node.inputs[3:6])
    out, given = lowering.result(node.outputs[0]), _of_rows(node, lowering)
    strides = tuple(each.strides[1] for each in (query, key, value, out))
    rows, longest = rows_at(out.shape[1]), min(out.shape[1], attribute(node, "longest"))

    def make() -> Offsets:
        found: dict[str, Any]
        found = {n: lowering.temporary(_INT32, rows + 1, 1, 1, 1) for n in Offsets.written[:4]}
        key_lengths = lowering.temporary(_INT32, rows, 1, 1, 1)
        return Offsets(**given, **found, strides=strides, key_lengths=key_lengths)

    offsets, bias = lowering.once(strides, make), graph.constant(graph.operand(node, 6))
    return PackedAttention(
        query=query,
        key=key,
        value=value,
        scale=attribute(node, "scale"),
        longest=longest,
        bias=None if bias is None else lowering.constant(bias[..., :longest, :longest]),
        before=attribute(node, "before"),
        after=attribute(node, "after"),
        query_lengths=View.dense(given["lengths"].buffer, _INT32, (rows, 1, 1, 1)),
        key_lengths=offsets.key_lengths,
        query_offsets=offsets.query,
        key_offsets=offsets.key,
        value_offsets=offsets.value,
        out_offsets=offsets.out,
        out=out,
        scratch=lowering.temporary("uint8", LIBRARY_SCRATCH_BYTES),
    )


def _is_by_token(view: View) -> bool:
    """Whether all the heads of one token come before the next token."""
    (_, _, heads, depth), (_, token, head, _) = view.shape, view.strides
    return view.has_whole_words and (heads == 1 or head >= depth) and token >= heads * head
