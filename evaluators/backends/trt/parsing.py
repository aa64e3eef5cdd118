"""Reads an ONNX file into a TensorRT network, and gives its inputs their ranges."""

import glob
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from polygraphy.backend import trt as polygraphy_trt
from polygraphy.exception import PolygraphyException

from routetune.evaluators.backends.trt.library import Library
from routetune.evaluators.errors import RouteFailure, first_line, some
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.model.static_cache import StaticCache

_NODES_NAMED = 3


def parse(library: Library, model: Path, inputs: Collection[str]) -> tuple[Any, Any, Any]:
    """Return the builder, a strongly typed network that has these inputs, and its parser."""
    try:
        parsed: tuple[Any, Any, Any] = polygraphy_trt.network_from_onnx_path(
            str(model), strongly_typed=True
        )
    except TypeError:  # The binding's way to say that TensorRT made no builder.
        raise library.failure("start a builder") from None
    except PolygraphyException:
        return _parse_again(library, model)
    # The parser takes an input that has a default for a constant.
    if optional := set(inputs) - {tensor.name for tensor in _inputs(parsed[1])}:
        return _parse_again(library, model, required=optional)
    return parsed


def _parse_again(
    library: Library, model: Path, required: Collection[str] = ()
) -> tuple[Any, Any, Any]:
    """Parse with the inputs in `required` stripped of their defaults, or name the refused nodes.

    Polygraphy's loaders keep no errors, and the one for bytes finds no weights file.
    """
    builder, network = polygraphy_trt.create_network(strongly_typed=True)
    parser = library.trt.OnnxParser(network, library.logger)
    if required:
        from routetune.evaluators.model.optional_inputs import without_defaults

        is_parsed = parser.parse(without_defaults(model, required), str(model))
    else:
        is_parsed = parser.parse_from_file(str(model))
    if not is_parsed:
        raise _refusal([parser.get_error(index) for index in range(parser.num_errors)])
    return builder, network, parser


def polygraphy_profiles(network: Any, profiles: Sequence[Profile]) -> list[Any]:
    """The profiles as Polygraphy takes them. A network with no open input needs none."""
    inputs = _inputs(network)
    if not any(each.is_shape_tensor or -1 in tuple(each.shape) for each in inputs):
        return []
    if cache := StaticCache.of({each.name: (tuple(each.shape), None) for each in inputs}):
        profiles = [cache.profile(profile) for profile in profiles]
    return [_ranges(inputs, profile) for profile in profiles]


def _ranges(tensors: Sequence[Any], profile: Profile) -> Any:
    ranges = polygraphy_trt.Profile()
    for tensor in tensors:
        name = tensor.name
        pattern = glob.escape(name)  # Polygraphy reads `*`, `?` and `[` as wildcards.
        shape = tuple(tensor.shape)
        if tensor.is_shape_tensor:
            ranges.add(pattern, *_values(name, profile))
        elif -1 in shape:
            ranges.add(pattern, profile.min[name], profile.opt[name], profile.max[name])
        else:
            ranges.add(pattern, shape, shape, shape)
    return ranges


def _values(name: str, profile: Profile) -> list[list[int]]:
    if name not in profile.values:
        raise RouteFailure(f"TensorRT wants a range for the values of '{name}', which has none")
    return [[int(number) for number in bound] for bound in profile.values[name]]


def _inputs(network: Any) -> list[Any]:
    return [network.get_input(index) for index in range(network.num_inputs)]


def _refusal(errors: list[Any]) -> RouteFailure:
    if not errors:
        return RouteFailure("TensorRT could not parse it: see the log")
    nodes = list(dict.fromkeys((error.node_operator(), error.node_name()) for error in errors))
    named = some([f"{operator} '{name}'" for operator, name in nodes], _NODES_NAMED)
    return RouteFailure(
        f"TensorRT refuses {named}: {first_line(errors[0].desc())}",
        tuple(sorted({operator for operator, _ in nodes if operator})),
    )
