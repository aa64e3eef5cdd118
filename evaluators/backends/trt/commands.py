"""The `trtexec` and `polygraphy` commands that build an exported model as a trial was built."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from routetune.configs.values import Shapes
from routetune.evaluators.backends.base import Options
from routetune.evaluators.backends.trt.editions import Edition
from routetune.evaluators.model.plugins import is_for_onnxruntime
from routetune.evaluators.model.specs import ModelInfo, Profile

# By `knob=value` or, for any value, by knob. `{}` stands for the value.
_TRTEXEC = {
    "opt_level": "--builderOptimizationLevel={}",
    "tiling=fast": "--tilingOptimizationLevel=1",
    "tiling=moderate": "--tilingOptimizationLevel=2",
    "tiling=full": "--tilingOptimizationLevel=3",
    "aux_streams": "--maxAuxStreams={}",
    "workspace": "--memPoolSize=workspace:{}M",
    "tf32=off": "--noTF32",
    "sparsity=on": "--sparsity=enable",
    "version_compatible=on": "--versionCompatible",
    "version_compatible=without_runtime": "--versionCompatible --excludeLeanRuntime",
    "hardware_compatible=ampere": "--hardwareCompatibilityLevel=ampere+",
    "hardware_compatible=same_capability": "--hardwareCompatibilityLevel=sameComputeCapability",
    "refit=on": "--refit",
    "layer_info": "--profilingVerbosity={}",
    "avg_timing": "--avgTiming={}",
    "max_tactics": "--maxTactics={}",
    "rebuild": "",
}
_POLYGRAPHY = {
    "opt_level": "--builder-optimization-level {}",
    "tiling": "--tiling-optimization-level {}",
    "aux_streams": "--max-aux-streams {}",
    "workspace": "--pool-limit workspace:{}M",
    "tf32=on": "--tf32",
    "tf32=off": "",
    "sparsity=on": "--sparse-weights",
    "version_compatible=on": "--version-compatible",
    "version_compatible=without_runtime": "--version-compatible --exclude-lean-runtime",
    "hardware_compatible=ampere": "--hardware-compatibility-level ampere_plus",
    "hardware_compatible=same_capability": "--hardware-compatibility-level same_compute_capability",
    "refit=on": "--refittable",
    "layer_info": "--profiling-verbosity {}",
    "rebuild": "",
}
# TensorRT's own defaults, where Polygraphy has others.
_UNLIKE_POLYGRAPHY = {"tf32": "on", "layer_info": "layer_names_only"}


def commands(edition: Edition, model: ModelInfo, options: Options, exported: Path) -> list[str]:
    """A command for each tool that can say all of these build options."""
    has_optional_input = any(spec.default is not None for spec in model.inputs)
    # Both tools take an optional input for a constant, and know nothing of a decoder's steps.
    if has_optional_input or not model.is_one_call:
        return []
    found = []
    if edition.has_trtexec and (words := _trtexec(model, options, exported)):
        found.append(shlex.join(words))
    if words := _polygraphy(model, options, exported):
        found.append(edition.polygraphy.format(shlex.join(words)))
    return found


def _trtexec(model: ModelInfo, options: Options, exported: Path) -> list[str] | None:
    native = [f"{name}={value}" for name, value in options.items() if name.startswith("-")]
    flags = _flags(_TRTEXEC, {n: value for n, value in options.items() if not n.startswith("-")})
    if flags is None:
        return None
    words = ["trtexec", f"--onnx={exported}", f"--saveEngine={_plan_path(exported)}"]
    words += ["--stronglyTyped", *flags, *(f"--staticPlugins={each}" for each in _plugins(model))]
    if native:
        words.append(f"--setBuildRoute={' '.join(native)}")
    for number, profile in enumerate(model.profiles):
        bounds = _bounds(model, profile)
        if len(model.profiles) > 1 and bounds:
            words.append(f"--profile={number}")
        for bound, shapes in bounds.items():
            written = (f"'{name}':{'x'.join(map(str, shape))}" for name, shape in shapes.items())
            words.append(f"--{bound}Shapes={','.join(written)}")
    return words


def _polygraphy(model: ModelInfo, options: Options, exported: Path) -> list[str] | None:
    flags = _flags(_POLYGRAPHY, {**_UNLIKE_POLYGRAPHY, **options})
    if flags is None:
        return None
    words = ["polygraphy", "convert", str(exported), "--convert-to", "trt"]
    words += ["-o", str(_plan_path(exported)), "--strongly-typed", *flags]
    if plugins := _plugins(model):
        words += ["--plugins", *plugins]
    for profile in model.profiles:
        for bound, shapes in _bounds(model, profile).items():
            words.append(f"--trt-{bound}-shapes")
            words += [f"{name}:[{','.join(map(str, shape))}]" for name, shape in shapes.items()]
    return words


def _flags(table: Mapping[str, str], options: Options) -> list[str] | None:
    """None if the tool has no flag for one of the options."""
    words = []
    for name, value in options.items():
        pattern = table.get(f"{name}={value}", table.get(name))
        if pattern is None:
            return None
        words += pattern.format(value).split()
    return words


def _bounds(model: ModelInfo, profile: Profile) -> dict[str, Shapes]:
    """The min, opt and max of each open input. For one that decides a shape, of its values."""
    found: dict[str, Shapes] = {}
    by_bound = {"min": profile.min, "opt": profile.opt, "max": profile.max}
    for index, (bound, shapes) in enumerate(by_bound.items()):
        sizes = {spec.name: shapes[spec.name] for spec in model.inputs if not spec.is_static}
        sizes |= {name: tuple(map(int, each[index])) for name, each in profile.values.items()}
        if sizes:
            found[bound] = sizes
    return found


def _plugins(model: ModelInfo) -> Sequence[str]:
    return [
        each for each in model.plugins if not (Path(each).exists() and is_for_onnxruntime(each))
    ]


def _plan_path(exported: Path) -> Path:
    return exported.with_name(f"{exported.name.removesuffix('.onnx')}.plan")
