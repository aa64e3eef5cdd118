"""What a node or a value depends on."""

from collections.abc import Container, Iterable, Iterator

import onnx_ir as ir


def operands(node: ir.Node) -> Iterator[ir.Value]:
    """What a node reads, with all that its branches or its loop body read from beside it."""
    for reader in with_nested(node):
        for value in reader.inputs:
            if value is not None and value.graph is node.graph:
                yield value


def upstream(values: Iterable[ir.Value], ends: Container[str]) -> list[ir.Value]:
    """These values and all that they come from, going no further than those named in `ends`."""
    found: dict[ir.Value, None] = {}
    waiting = list(values)
    while waiting:
        value = waiting.pop()
        if value in found:
            continue
        found[value] = None
        source = value.producer()
        if source is not None and value.name not in ends:
            waiting += operands(source)
    return list(found)


def with_nested(node: ir.Node) -> Iterator[ir.Node]:
    """The node, and those in its branches or its loop body."""
    yield node
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            yield from attribute.as_graph().all_nodes()
