"""Walks ONNX's protobuf messages, and replaces the parts that onnx-ir cannot read."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from routetune.evaluators.model.specs import LARGEST_SINGLE_FILE_BYTES
from routetune.evaluators.model.tensors import Array


def subgraphs(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.GraphProto]:
    """Yield the branches and loop bodies of a graph's own nodes."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield attribute.g


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield a graph, and all that are nested in it."""
    yield graph
    for subgraph in subgraphs(graph):
        yield from graphs(subgraph)


def weight_locations(message: Any) -> Iterator[str]:
    """Yield the file of each tensor stored outside, in any part: a runtime reads them all."""
    if isinstance(message, onnx.TensorProto):
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type and field.name not in ("value_info", "type"):
            parts = [value] if hasattr(value, "ListFields") else value
            for part in parts:
                yield from weight_locations(part)


def to_array(tensor: onnx.TensorProto, folder: Path) -> Array:
    """Read a tensor, which may lie in a weights file in this folder. The message stays as it is."""
    copy = onnx.TensorProto()
    copy.CopyFrom(tensor)
    return numpy_helper.to_array(copy, str(folder))


def holds_a_map(kind: onnx.TypeProto) -> bool:
    """Whether a type is a map, or a sequence or an optional of maps."""
    for container in ("sequence_type", "optional_type"):
        if kind.WhichOneof("value") == container:
            return holds_a_map(getattr(kind, container).elem_type)
    return bool(kind.HasField("map_type"))


def forget_map_types(model: onnx.ModelProto) -> None:
    """Drop the declared types of inner values that are maps. A runtime infers them again."""
    for graph in graphs(model.graph):
        for value in graph.value_info:
            if holds_a_map(value.type):
                value.ClearField("type")


def make_dense(model: onnx.ModelProto, folder: Path) -> bool:
    """Write sparse weights out in full, as runtimes do on loading. Return whether there were any.

    Raises ValueError for one that is malformed or too large.
    """
    all_graphs = list(graphs(model.graph))
    for function in model.functions:
        for subgraph in subgraphs(function):
            all_graphs += graphs(subgraph)
    found = False
    for graph in all_graphs:
        for sparse in graph.sparse_initializer:
            graph.initializer.append(_dense(sparse, folder))
            found = True
        names = {sparse.values.name for sparse in graph.sparse_initializer}
        for value in graph.value_info:
            if value.name in names:
                value.ClearField("type")
        graph.ClearField("sparse_initializer")
    for body in (*all_graphs, *model.functions):
        for node in body.node:
            if node.op_type == "Constant" and node.attribute[:1] and _is_sparse(node.attribute[0]):
                dense = _dense(node.attribute[0].sparse_tensor, folder)
                node.attribute[0].CopyFrom(onnx.helper.make_attribute("value", dense))
                found = True
    return found


def _is_sparse(attribute: onnx.AttributeProto) -> bool:
    return attribute.type == onnx.AttributeProto.SPARSE_TENSOR


def _dense(sparse: onnx.SparseTensorProto, folder: Path) -> onnx.TensorProto:
    name, shape = sparse.values.name, tuple(sparse.dims)
    try:
        values = to_array(sparse.values, folder)
        if math.prod(shape) * values.itemsize > LARGEST_SINGLE_FILE_BYTES:
            raise ValueError("it is over 2 GB when written out")
        dense = np.zeros(shape, values.dtype)
        if values.size:
            # Either one flat index for each value, or one row of coordinates.
            indices = to_array(sparse.indices, folder)
            if indices.ndim == 1:
                dense[np.unravel_index(indices, shape)] = values
            else:
                dense.reshape(-1)[np.ravel_multi_index(tuple(indices.T), shape)] = values
    except (ValueError, TypeError, onnx.checker.ValidationError) as error:
        raise ValueError(f"the sparse weight '{name}' cannot be read ({error})") from None
    return numpy_helper.from_array(dense, name)
