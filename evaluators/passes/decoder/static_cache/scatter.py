"""Replaces the Concats that extend a cache by TensorScatter."""

from dataclasses import dataclass

import onnx_ir as ir

from routetune.evaluators.model import graph, static_cache
from routetune.evaluators.model.static_cache import LENGTH_AXIS

_RANK = 4


@dataclass(frozen=True)
class Extension:
    """A past input, and the Concat that makes its present. Casts may lie on both sides."""

    past: ir.Value
    concat: ir.Node
    present: ir.Value


def extensions(top: ir.Graph) -> list[Extension]:
    """One for each past input, or none at all unless the whole cache grows so."""
    names = {value.name for value in top.inputs}
    if names & {static_cache.WRITE_INDICES, static_cache.OLD_SLOTS, static_cache.LOGITS_INDICES}:
        return []
    found = [_extension(past, top) for past in top.inputs if static_cache.is_past(str(past.name))]
    return [each for each in found if each] if all(found) else []


def _extension(past: ir.Value, top: ir.Graph) -> Extension | None:
    name = static_cache.present_of(str(past.name))
    present = next((value for value in top.outputs if value.name == name), None)
    concat = graph.producer(graph.past(present, "Cast"), "Concat")
    if present is None or concat is None or len(concat.inputs) != 2 or graph.rank(past) != _RANK:
        return None
    old = concat.inputs[0]
    if old is None or graph.past(old, "Cast") is not past:
        return None
    readers = {*past.consumers(), *old.consumers()} - {concat, old.producer()}
    is_plain = graph.attribute(concat, "axis") % _RANK == LENGTH_AXIS and all(
        graph.is_op(reader, "Shape") and reader.inputs[0] is past for reader in readers
    )
    return Extension(past, concat, present) if is_plain else None


def apply(top: ir.Graph, capacity: int | None) -> None:
    """Rewrite every extension. TensorRT needs a `capacity`, of which attention reads a part."""
    found = extensions(top)
    assert found and found[0].past.shape is not None
    batch, _, old, _ = found[0].past.shape
    write_indices = ir.val(static_cache.WRITE_INDICES, ir.DataType.INT64, ir.Shape([batch]))
    old_slots = ir.val(static_cache.OLD_SLOTS, ir.DataType.INT32, ir.Shape([old]))
    top.inputs.extend([write_indices, old_slots])
    for each in found:
        for reader in [node for node in each.past.consumers() if graph.is_op(node, "Shape")]:
            _read_old_shape(reader, old_slots)
        _scatter(each, write_indices, old_slots, capacity)


def _scatter(
    extension: Extension, write_indices: ir.Value, old_slots: ir.Value, capacity: int | None
) -> None:
    """The cache takes the type that the Concat had, since a Cast is not in place."""
    past, concat = extension.past, extension.concat
    writer, new, whole = graph.Writer(concat, "static"), concat.inputs[1], concat.outputs[0]
    assert past.shape is not None
    batch, heads, _, depth = past.shape
    past.shape = ir.Shape([batch, heads, capacity or "cache_capacity", depth])
    updated = used = writer.op("TensorScatter", past, new, write_indices, axis=LENGTH_AXIS)
    past.type = updated.type = whole.type
    updated.shape = past.shape
    if capacity:
        added = writer.op("Shape", new, start=LENGTH_AXIS, end=LENGTH_AXIS + 1)
        end = writer.op("Add", writer.op("Shape", old_slots), added)
        used = writer.op("Slice", updated, writer.integers(0), end, writer.integers(LENGTH_AXIS))
    hand_over(extension, updated, used)


def hand_over(extension: Extension, updated: ir.Value, used: ir.Value) -> None:
    """Make `updated` the present output, and have attention read `used`."""
    concat, present = extension.concat, extension.present
    assert concat.graph is not None
    outputs = concat.graph.outputs
    outputs[outputs.index(present)] = updated
    present.name, updated.name = f"{updated.name}/cast", present.name
    concat.outputs[0].replace_all_uses_with(used)
    graph.discard(present.producer())
    graph.discard(concat)


def _read_old_shape(reader: ir.Node, old_slots: ir.Value) -> None:
    """Give a Shape of the past the sizes that it had before."""
    past, writer = reader.inputs[0], graph.Writer(reader, "static")
    known = graph.sizes(past)
    sizes = [
        writer.op("Shape", past, start=axis, end=axis + 1)
        if size is None
        else writer.integers(size)
        for axis, size in enumerate(known)
    ]
    graph.discard(sizes[LENGTH_AXIS].producer())
    sizes[LENGTH_AXIS] = writer.op("Shape", old_slots)
    asked = sizes[graph.attribute(reader, "start") : graph.attribute(reader, "end")]
    writer.replace(reader.outputs[0], writer.op("Concat", *asked, axis=0))
