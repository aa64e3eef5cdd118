"""Finds the oldest release of ONNX Runtime that loads an engine on a CPU.

`releases.toml` lists the features that each release added: IR versions, opsets, operators, and the
types, attributes, inputs and outputs that an operator gained later.
"""

import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import resources
from typing import Any

import onnx
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from routetune.evaluators.model import protos

Release = tuple[int, int]
_OWN_DOMAIN = "com.microsoft"
_VERSIONED = ("ai.onnx", "ai.onnx.ml")


def parse(version: str) -> Release:
    """Without its patch number."""
    major, minor, *_ = version.split(".")
    return int(major), int(minor)


def show(release: Release) -> str:
    """As in 1.22."""
    return f"{release[0]}.{release[1]}"


def operator_name(domain: str, name: str, since: int) -> str:
    """How the table names one version of an operator."""
    return f"{domain or 'ai.onnx'}.{name}-{since}"


def is_usual(feature: str) -> bool:
    """Whether the table lists it only where it came later than its operator or its opset.

    It lists every version, and every operator outside the standard, so that a new one is noticed.
    """
    return feature.startswith("ai.onnx.") or ": " in feature


def oldest(model: onnx.ModelProto, types: Mapping[str, int], builder: Release) -> Release:
    """A feature that the table does not know needs the release that built the engine."""
    added = _added()
    first = min(added.values())
    features = _features(model, types)
    return max(added.get(each, first if is_usual(each) else builder) for each in features)


def drop_new_defaults(model: onnx.ModelProto) -> None:
    """Remove the attributes that an operator gained late, where they hold their defaults.

    ONNX Runtime writes out every default, and an older release refuses a name that it lacks.
    """
    defaults = {
        (schema.domain, schema.name, name): onnx.AttributeProto.FromString(each._default_value)
        for schema, *_ in _schemas().values()
        if schema.domain == _OWN_DOMAIN
        for name, each in schema.attributes.items()
        if f"{operator_name(schema.domain, schema.name, 1)}: attribute {name}" in _added()
    }
    for node in _nodes(model):
        for attribute in list(node.attribute):
            if defaults.get((node.domain, node.op_type, attribute.name)) == attribute:
                node.attribute.remove(attribute)


@cache
def _added() -> dict[str, Release]:
    table = tomllib.loads(resources.files(__package__).joinpath("releases.toml").read_text("utf-8"))
    return {feature: parse(release) for release, features in table.items() for feature in features}


def _features(model: onnx.ModelProto, types: Mapping[str, int]) -> Iterator[str]:
    opsets = {each.domain or "ai.onnx": each.version for each in model.opset_import}
    yield f"IR {max(model.ir_version, 4)}"
    yield from (f"opset {domain} {opsets[domain]}" for domain in _VERSIONED if domain in opsets)
    for node in _nodes(model):
        opset = opsets.get(node.domain or "ai.onnx", 1)
        known = _schemas().get((node.domain, node.op_type), ())
        schema = next((each for each in known if each.since_version <= opset), None)
        operator = operator_name(node.domain, node.op_type, schema.since_version if schema else 1)
        yield operator
        if schema:
            yield from (f"{operator}: {detail}" for detail in _details(node, schema, types))


def _nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    return (node for graph in protos.graphs(model.graph) for node in graph.node)


@cache
def _schemas() -> dict[tuple[str, str], list[Any]]:
    """Each operator's versions, newest first."""
    found = defaultdict(list)
    for schema in sorted(runtime.get_all_operator_schema(), key=lambda each: -each.since_version):
        found[schema.domain, schema.name].append(schema)
    return dict(found)


def _details(node: onnx.NodeProto, schema: Any, types: Mapping[str, int]) -> Iterator[str]:
    roles = (("input", node.input, schema.inputs), ("output", node.output, schema.outputs))
    for role, names, parameters in roles:
        for number, (name, parameter) in enumerate(zip(names, parameters, strict=False)):
            yield f"{role} {number}"
            kind = onnx.TensorProto.DataType.Name(types.get(name, 0))
            yield f"{parameter.typeStr} {kind.lower()}"
    for attribute in node.attribute:
        yield f"attribute {attribute.name}"
        if attribute.name == "bits":
            yield f"bits {attribute.i}"
