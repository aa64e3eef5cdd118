"""Builds a TensorRT plan from an ONNX file."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from routetune.evaluators.backends.base import Options
from routetune.evaluators.backends.trt.library import Library
from routetune.evaluators.backends.trt.timing_cache import timing_cache
from routetune.evaluators.errors import RouteFailure, first_line, some
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.model.static_cache import StaticCache

_NODES_NAMED = 3
_HARDWARE_LEVELS = {"ampere": "AMPERE_PLUS", "same_capability": "SAME_COMPUTE_CAPABILITY"}


def build(
    library: Library,
    model: Path,
    options: Options,
    profiles: Sequence[Profile],
    *,
    detailed: bool = False,
    for_this_gpu: bool = False,
) -> memoryview:
    """Return the plan. A `detailed` one can tell which ONNX nodes each layer computes."""
    trt = library.trt
    library.errors.clear()
    library.is_verbose = "verbose" in options
    try:
        builder = trt.Builder(library.logger)
    except TypeError:
        builder = None
    builder = library.need(builder, "start a builder")
    network, parser = _parse(library, builder, model)
    parsed = {network.get_input(index).name for index in range(network.num_inputs)}
    if profiles and (optional := set(profiles[0].opt) - parsed):
        # The parser takes an input that has a default for a constant.
        network, parser = _parse(library, builder, model, required=optional)
    declared = (network.get_input(index) for index in range(network.num_inputs))
    if cache := StaticCache.of({each.name: (tuple(each.shape), None) for each in declared}):
        profiles = [cache.profile(profile) for profile in profiles]
    config = builder.create_builder_config()
    configure(trt, config, options)
    if for_this_gpu:
        _target_current_gpu(library, config)
    if detailed:
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    for profile in profiles:
        _add_profile(builder, network, config, profile)
    with timing_cache(library, config, options.get("timing_cache")):
        plan = library.need(builder.build_serialized_network(network, config), "build it")
    library.is_verbose = False  # Or writing the log would be timed with the engine.
    del parser  # It owns the network's weights, so it had to last until here.
    return memoryview(plan)


def _parse(
    library: Library, builder: Any, model: Path, required: Collection[str] = ()
) -> tuple[Any, Any]:
    """Return the network and its parser. The inputs named in `required` lose their defaults."""
    trt = library.trt
    # TensorRT 10 must be asked for strong typing. In 11 and RTX it is the only mode.
    strongly_typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if strongly_typed is None else 1 << int(strongly_typed))
    parser = trt.OnnxParser(network, library.logger)
    if required:
        from routetune.evaluators.model.optional_inputs import without_defaults

        is_parsed = parser.parse(without_defaults(model, required), str(model))
    else:
        is_parsed = parser.parse_from_file(str(model))
    if not is_parsed:
        raise _refusal([parser.get_error(index) for index in range(parser.num_errors)])
    return network, parser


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
    _configure_for_deployment(trt, config, options)
    if native := [f"{name}={value}" for name, value in options.items() if name.startswith("-")]:
        config.build_route = " ".join(native)
        if not config.build_route:  # The binding drops the setter's own answer.
            raise RouteFailure(f"TensorRT rejected the build route {' '.join(native)}")


def _configure_for_deployment(trt: Any, config: Any, options: Options) -> None:
    if "version_compatible" in options:
        config.set_flag(trt.BuilderFlag.VERSION_COMPATIBLE)
    if options.get("version_compatible") == "without_runtime":
        config.set_flag(trt.BuilderFlag.EXCLUDE_LEAN_RUNTIME)
    if "hardware_compatible" in options:
        level = _HARDWARE_LEVELS[options["hardware_compatible"]]
        config.hardware_compatibility_level = getattr(trt.HardwareCompatibilityLevel, level)
    if "refit" in options:
        config.set_flag(trt.BuilderFlag.REFIT)
    if "layer_info" in options:
        config.profiling_verbosity = getattr(trt.ProfilingVerbosity, options["layer_info"].upper())
    if "avg_timing" in options:
        config.avg_timing_iterations = int(options["avg_timing"])
    if "max_tactics" in options:
        config.max_num_tactics = int(options["max_tactics"])


def _target_current_gpu(library: Library, config: Any) -> None:
    """Full TensorRT always builds for the GPU at hand. RTX must be asked to.

    Otherwise its plans hold ready-made kernels, such as GroupNorm's, for a fixed list of GPUs,
    and do not open on any other.
    """
    if hasattr(config, "set_compute_capability"):
        config.num_compute_capabilities = 1
        current = library.trt.ComputeCapability.CURRENT
        library.need(config.set_compute_capability(current, 0), "target this GPU")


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
