"""Finds the values that are only another's elements, in another order or another type of float."""

from collections.abc import Collection

import onnx_ir as ir

from routetune.evaluators.kernels import aliases
from routetune.evaluators.kernels.base import MOST_ELEMENTS
from routetune.evaluators.kernels.moves.call import TYPES, Move
from routetune.evaluators.model import graph

_MOST_VALUES = 1 << 23
"""Up to here a move takes microseconds, whoever makes it. A larger one is left to TensorRT."""
_SHORTEST_RUN = 4
"""Of neighbours in the source. TensorRT transposes through shared memory, and we do not."""


def move_to(value: ir.Value, sources: Collection[str]) -> Move | None:
    """The call that makes the value from one of these, if that needs no arithmetic."""
    chain = [value]
    while chain[-1].name not in sources:
        if (before := graph.source(chain[-1], "Cast", *aliases.OPERATORS)) is None:
            return None
        chain.append(before)
    x, out = aliases.whole(chain.pop()), aliases.whole(value)
    if x is None or out is None or x.size >= MOST_ELEMENTS or out.size > _MOST_VALUES:
        return None
    types = {each.dtype and each.dtype.numpy().name for each in chain}
    if not {x.dtype, out.dtype} >= types or not TYPES.keys() >= {x.dtype, out.dtype}:
        return None
    nodes = [each.producer() for each in chain]
    while chain and graph.producer(chain[0], "Cast", *graph.RESHAPES):
        chain.pop(0)  # A dense result has any shape.
    for each in reversed(chain):
        if x and not graph.producer(each, "Cast"):
            x = aliases.aliased(x, each) if aliases.whole(each) else None
    if x is None or not all(size >= _SHORTEST_RUN and step == 1 for size, step in x.runs[-1:]):
        return None
    return Move(x=x, out=out, nodes=tuple(sorted(str(node.name) for node in nodes if node)))
