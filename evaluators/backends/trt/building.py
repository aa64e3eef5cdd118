"""Builds a TensorRT plan from an ONNX file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from routetune.evaluators.backends.base import Options
from routetune.evaluators.backends.trt.library import Library
from routetune.evaluators.errors import RouteFailure, first_line, some
from routetune.evaluators.model.specs import Profile

_NODES_NAMED = 3


def build(
    library: Library,
    model: Path,
    options: Options,
    profiles: Sequence[Profile],
    *,
    detailed: bool = False,
) -> memoryview:
    trt = library.trt
    library.errors.clear()
    try:
        builder = trt.Builder(library.logger)
    except TypeError:
        builder = None
    builder = library.need(builder, "start a builder")
    # TensorRT 10 must be asked for strong typing. In 11 and RTX it is the only mode.
    strongly_typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if strongly_typed is None else 1 << int(strongly_typed))
    parser = trt.OnnxParser(network, library.logger)
    if not parser.parse_from_file(str(model)):
        raise _refusal([parser.get_error(index) for index in range(parser.num_errors)])
    config = builder.create_builder_config()
    configure(trt, config, options)
    if detailed:
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    for profile in profiles:
        _add_profile(builder, network, config, profile)
    return memoryview(library.need(builder.build_serialized_network(network, config), "build it"))


def configure(trt: Any, config: Any, options: Options) -> None:
    """Apply the options that differ from the builder's defaults."""
    if "opt_level" in options:
        config.builder_optimization_level = int(options["opt_level"])
    if "tiling" in options:
        level = getattr(trt.TilingOptimizationLevel, options["tiling"].upper())
        config.tiling_optimization_level = level
    if "aux_streams" in options:
        config.max_aux_streams = int(options["aux_streams"])
    if "workspace" in options:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, int(options["workspace"]) << 20)
    if options.get("tf32") == "off":
        config.clear_flag(trt.BuilderFlag.TF32)
    if options.get("sparsity") == "on":
        config.set_flag(trt.BuilderFlag.SPARSE_WEIGHTS)
    if native := [f"{name}={value}" for name, value in options.items() if name.startswith("-")]:
        config.build_route = " ".join(native)


def _add_profile(builder: Any, network: Any, config: Any, profile: Profile) -> None:
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    dynamic = [each for each in inputs if each.is_shape_tensor or -1 in tuple(each.shape)]
    ranges = builder.create_optimization_profile()
    for tensor in dynamic:
        name = tensor.name
        if not tensor.is_shape_tensor:
            ranges.set_shape(name, profile.min[name], profile.opt[name], profile.max[name])
        elif name in profile.values:
            ranges.set_shape_input(name, *([int(n) for n in each] for each in profile.values[name]))
        else:
            raise RouteFailure(f"TensorRT wants a range for the values of '{name}', which has none")
    if dynamic:
        config.add_optimization_profile(ranges)


def _refusal(errors: list[Any]) -> RouteFailure:
    if not errors:
        return RouteFailure("TensorRT could not parse it: see the log")
    nodes = list(dict.fromkeys((error.node_operator(), error.node_name()) for error in errors))
    named = some([f"{operator} '{name}'" for operator, name in nodes], _NODES_NAMED)
    return RouteFailure(
        f"TensorRT refuses {named}: {first_line(errors[0].desc())}",
        tuple(sorted({operator for operator, _ in nodes if operator})),
    )
