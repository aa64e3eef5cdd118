"""Makes a decoder's causal mask count slots of the cache, where it counted positions.

Some decoders let a token see the slots up to its `position_ids`. That holds only while a token's
slot is its position, so such a cache can be neither padded nor of a fixed capacity. Comparing with
the token's own slot gives the same mask in that case, and the right one with padding.

This is no knob: where it makes a decoder take padding, every route starts from it.
"""

import onnx_ir as ir

from routetune.evaluators.model import graph, normalize
from routetune.evaluators.model.steps import MASK, POSITIONS

_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_VIEWS = ("Unsqueeze", "Reshape", "Expand", "Cast", "Identity")


def is_possible(model: ir.Model) -> bool:
    """Whether the model compares its positions with something."""
    return bool(_comparisons(model))


def apply(model: ir.Model) -> None:
    """Compare each new token's slot in the place of its position."""
    inputs = {value.name: value for value in model.graph.inputs}
    for node, place, views in _comparisons(model):
        writer = graph.Writer(node, f"slots{place}")
        value = _slots(writer, inputs[POSITIONS], inputs[MASK])
        for view in views:
            value = writer.op(view.op_type, value, *view.inputs[1:], **view.attributes)
        node.replace_input_with(place, value)
    normalize.remove_unused(model)


def _comparisons(model: ir.Model) -> list[tuple[ir.Node, int, list[ir.Node]]]:
    """Each comparison of the positions, which operand they are, and the nodes that reshape them."""
    if not {MASK, POSITIONS} <= {value.name for value in model.graph.inputs}:
        return []
    found = []
    for node in model.graph.all_nodes():
        if not graph.is_op(node, *_COMPARISONS):
            continue
        for place, value in enumerate(node.inputs):
            views: list[ir.Node] = []
            while view := graph.producer(value, *_VIEWS):
                views.insert(0, view)
                value = view.inputs[0]
            is_positions = value is not None and value.is_graph_input() and value.name == POSITIONS
            # A constant is a limit on positions, and no row of slots.
            if is_positions and graph.constant(node.inputs[1 - place]) is None:
                found.append((node, place, views))
    return found


def _slots(writer: graph.Writer, positions: ir.Value, mask: ir.Value) -> ir.Value:
    """The last slots of the mask, in the shape and type of the positions."""
    one = writer.constant(1, "int64")
    shape = writer.op("Shape", positions)
    total = writer.op("Gather", writer.op("Shape", mask), one)
    first = writer.op("Sub", total, writer.op("Gather", shape, one))
    slots = writer.op("Expand", writer.op("Range", first, total, one), shape)
    return writer.op("Cast", slots, to=positions.dtype)
