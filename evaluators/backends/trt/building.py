"""Builds a TensorRT plan from an ONNX file, through Polygraphy.

NVIDIA tests Polygraphy against every release. Only what it has no argument for is set here.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polygraphy.config
from polygraphy.backend import tensorrt_rtx
from polygraphy.backend import trt as polygraphy_trt
from polygraphy.exception import PolygraphyException
from polygraphy.logger import G_LOGGER

from routetune.evaluators.backends.base import Options
from routetune.evaluators.backends.trt import parsing
from routetune.evaluators.backends.trt.library import Library
from routetune.evaluators.backends.trt.timing_cache import is_taken, working_copy
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model.specs import Profile

_CALLERS_OF_TENSORRT = ("trt.config", "trt.loader", "trt.util", "tensorrt_rtx.config")
_HARDWARE_LEVELS = {"ampere": "AMPERE_PLUS", "same_capability": "SAME_COMPUTE_CAPABILITY"}


def build(
    library: Library,
    model: Path,
    options: Options,
    profiles: Sequence[Profile],
    *,
    for_this_gpu: bool = False,
) -> memoryview:
    """Return the plan."""
    library.errors.clear()
    library.is_verbose = "verbose" in options
    _point_polygraphy_at(library)
    try:
        return memoryview(_build(library, model, options, profiles, for_this_gpu))
    except PolygraphyException as error:
        raise library.failure("build it", otherwise=str(error)) from None
    finally:
        library.is_verbose = False  # Or writing the log would be timed with the engine.


def _point_polygraphy_at(library: Library) -> None:
    """Polygraphy picks one TensorRT as it is imported, but a worker may try both kinds."""
    polygraphy.config.USE_TENSORRT_RTX = library.is_rtx
    for name in _CALLERS_OF_TENSORRT:
        vars(sys.modules[f"polygraphy.backend.{name}"])["trt"] = library.trt
    vars(sys.modules["polygraphy.backend.trt.util"])["TRT_LOGGER"] = library.logger
    G_LOGGER.module_severity = G_LOGGER.VERBOSE if library.is_verbose else G_LOGGER.WARNING
    G_LOGGER.colors = False


def _build(
    library: Library,
    model: Path,
    options: Options,
    profiles: Sequence[Profile],
    for_this_gpu: bool,
) -> Any:
    # The parser owns the network's weights, so it has to last until the plan is built.
    builder, network, parser = parsing.parse(library, model, profiles[0].opt if profiles else ())
    users_cache = options.get("timing_cache")
    with working_copy(users_cache or options.get("own_timing_cache")) as copy:
        arguments = {
            **_config_arguments(library.trt, options),
            "profiles": parsing.polygraphy_profiles(network, profiles),
            "load_timing_cache": str(copy) if copy and copy.exists() else None,
        }
        if library.is_rtx:
            # Otherwise its plans hold ready-made kernels, such as GroupNorm's, for a fixed list
            # of GPUs, and do not open on any other.
            config = tensorrt_rtx.CreateConfigRTX(use_gpu=for_this_gpu, **arguments)
        else:
            config = polygraphy_trt.CreateConfig(**arguments)
        config = config(builder, network)
        _set_the_rest(library.trt, config, options)
        if copy and not is_taken(config, copy):
            if users_cache:
                action = (
                    f"use the timing cache {users_cache}, which must be of this release and GPU"
                )
                raise library.failure(action)
            copy.unlink(missing_ok=True)  # One of the work folder's is simply begun again.
        library.errors.clear()  # Any so far were not fatal, and would be taken for the cause.
        return polygraphy_trt.engine_bytes_from_network(
            (builder, network, parser), config, save_timing_cache=copy and str(copy)
        )


def _config_arguments(trt: Any, options: Options) -> dict[str, Any]:
    """The options as arguments of CreateConfig. One that is left out has TensorRT's default."""
    layer_info = options.get("layer_info", "layer_names_only")
    arguments: dict[str, Any] = {
        "profiling_verbosity": getattr(trt.ProfilingVerbosity, layer_info.upper()),
        "sparse_weights": options.get("sparsity") == "on",
        "refittable": "refit" in options,
        "version_compatible": "version_compatible" in options,
        "exclude_lean_runtime": options.get("version_compatible") == "without_runtime",
    }
    if "opt_level" in options:
        arguments["builder_optimization_level"] = int(options["opt_level"])
    if "tiling" in options:
        level = options["tiling"].upper()
        arguments["tiling_optimization_level"] = getattr(trt.TilingOptimizationLevel, level)
    if "aux_streams" in options:
        arguments["max_aux_streams"] = int(options["aux_streams"])
    if "workspace" in options:
        size_bytes = int(options["workspace"]) << 20
        arguments["memory_pool_limits"] = {trt.MemoryPoolType.WORKSPACE: size_bytes}
    if "hardware_compatible" in options:
        level = _HARDWARE_LEVELS[options["hardware_compatible"]]
        arguments["hardware_compatibility_level"] = getattr(trt.HardwareCompatibilityLevel, level)
    return arguments


def _set_the_rest(trt: Any, config: Any, options: Options) -> None:
    """Apply the options that Polygraphy has no argument for, on one kind of TensorRT or both."""
    if options.get("tf32") == "off":
        config.clear_flag(trt.BuilderFlag.TF32)
    else:
        config.set_flag(trt.BuilderFlag.TF32)
    if "avg_timing" in options:
        config.avg_timing_iterations = int(options["avg_timing"])
    if "max_tactics" in options:
        config.max_num_tactics = int(options["max_tactics"])
    if native := [f"{name}={value}" for name, value in options.items() if name.startswith("-")]:
        config.build_route = " ".join(native)
        if not config.build_route:  # The binding drops the setter's own answer.
            raise RouteFailure(f"TensorRT rejected the build route {' '.join(native)}")
