"""What a kernel matches, and the pass that marks its regions.

A mark is a line in a node's `doc_string`, so a marked model is still plain ONNX, and is calibrated,
repaired and explained as any other. The builder matches again at each mark, in the final types.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.kernels.calls import AnyCall
from routetune.evaluators.model.dependencies import upstream
from routetune.evaluators.model.graph import Value
from routetune.evaluators.passes.base import Context, Hook, Pattern
from routetune.evaluators.passes.traits import KernelTraits

if TYPE_CHECKING:
    from routetune.evaluators.kernels.lowering import Lowering

_MARK = "routetune: a kernel runs this"


@dataclass(frozen=True)
class Region:
    """The nodes from some values to a result."""

    anchor: ir.Node
    """The one that it was matched at."""
    sources: Sequence[Value]
    result: ir.Value
    lower: "Callable[[Lowering], AnyCall]"
    """It raises `Unsuited` to leave the region to the back end."""


def between(sources: Sequence[Value], result: ir.Value) -> list[ir.Node]:
    """The nodes that compute the result from the sources."""
    ends = {str(value.name) for value in sources if value is not None}
    makers = (value.producer() for value in upstream([result], ends) if value.name not in ends)
    return list(dict.fromkeys(node for node in makers if node is not None))


def leads_only_to(value: ir.Value, result: ir.Value, *others: Value) -> bool:
    """Whether nothing else reads the value, or any between it and the result."""
    nodes = set(between([value, *others], result))
    inner = [value, *(each for node in nodes for each in node.outputs if each is not result)]
    return all(not each.is_graph_output() and set(each.consumers()) <= nodes for each in inner)


def is_marked(node: ir.Node, how: str = "") -> bool:
    return _MARK + how in (node.doc_string or "")


def mark(region: Region, how: str = "") -> None:
    """The other nodes get a line too, by which `tune refine` knows what to cut out."""
    for node in between(region.sources, region.result):
        line = _MARK + how if node is region.anchor else f"routetune: with {region.anchor.name}"
        node.doc_string = "\n".join(filter(None, [node.doc_string, line]))


def _require_fp16(model: ir.Model, context: Context) -> None:
    recipe = context.recipe
    has_fp16 = any(node.outputs[0].dtype == ir.DataType.FLOAT16 for node in model.graph)
    if not has_fp16 and "fp16" not in (recipe.precision, recipe.float_base):
        raise RouteFailure("kernels compute in fp16 or in 8 bits. Add precision=fp16")


@dataclass(frozen=True, kw_only=True)
class Kernel(KernelTraits, Pattern):
    """The pass of a kernel. Unless it `takes_all`, it matches a `Region`, in any precision."""

    replace: Callable[[Any], None] = mark
    check: Hook | None = _require_fp16
    needs_batch: bool = True
    needs_one_shape: bool = True
