"""Groups neighbouring layers so that few tensors pass between one group and the next.

Each tensor between an fp32 layer and an 8-bit one changes its type and its layout. A residual
block that is split between the two pays for that on both of its branches.
"""

from collections.abc import Sequence

import onnx_ir as ir

from routetune.evaluators.model import graph


def grouped(model: ir.Graph, layers: Sequence[ir.Node], size: int) -> list[list[ir.Node]]:
    """Groups of about `size` layers, in order. A block of up to twice as many stays whole."""
    groups: list[list[ir.Node]] = []
    for block in _blocks(model, layers):
        if groups and len(groups[-1]) + len(block) <= size:
            groups[-1] += block
        elif len(block) <= 2 * size:
            groups.append(block)
        else:
            groups += [block[start : start + size] for start in range(0, len(block), size)]
    return groups


def _blocks(model: ir.Graph, layers: Sequence[ir.Node]) -> list[list[ir.Node]]:
    """The layers, parted wherever a single computed tensor holds all that later nodes need."""
    wanted, nodes = set(layers), list(model.all_nodes())
    last_readers = {value: node for node in nodes for value in node.inputs if value is not None}
    live: set[ir.Value] = set()
    blocks: list[list[ir.Node]] = [[]]
    for node in nodes:
        if node in wanted:
            blocks[-1].append(node)
        live.difference_update(
            value for value in node.inputs if value and last_readers[value] is node
        )
        live.update(v for v in node.outputs if v in last_readers and graph.weights(v) is None)
        if len(live) <= 1 and blocks[-1]:
            blocks.append([])
    return [block for block in blocks if block]
