"""Reads a trtexec tuning command line. docs/trtexec.md maps its flags to ours."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from routetune.configs import values
from routetune.configs.errors import ConfigError, suggest

_OPTIONS = {
    "onnx": "model",
    "tuneBuildRoutes": "routes",
    "tuneBuildRouteFile": "routes_file",
    "setBuildRoute": "routes",
    "tuningSearch": "search",
    "tuningTimeOut": "budget",
    "accuracyAlgorithm": "metric",
    "accuracyThreshold": "threshold",
    "atol": "atol",
    "rtol": "rtol",
    "shapes": "shapes",
    "minShapes": "min_shapes",
    "optShapes": "opt_shapes",
    "maxShapes": "max_shapes",
    "device": "device",
}
_SAMPLES = {"loadInputs": "inputs", "loadRefOutputs": "reference"}
_PLUGINS = ("staticPlugins", "dynamicPlugins", "plugins")
_FILES = ("saveEngine", "tuningCacheFile")
# The last three ask for what routetune does anyway.
_SWITCHES = (
    "dryRun",
    "continue",
    "saveAllEngines",
    "useCudaGraph",
    "noDataTransfers",
    "stronglyTyped",
)
_KNOWN = (*_OPTIONS, *_SAMPLES, *_PLUGINS, *_FILES, *_SWITCHES, "refPair", "helpBuildRoute")
_AS_KNOBS = {
    **{name: f"precision={name}" for name in ("fp16", "bf16", "int8", "fp8")},
    "builderOptimizationLevel": "opt_level=N",
    "tilingOptimizationLevel": "tiling=LEVEL",
    "memPoolSize": "workspace=MIB",
    "maxAuxStreams": "aux_streams=N",
    "infStreams": "streams=N",
    "noTF32": "tf32=off",
    "noCudaGraph": "cuda_graph=off",
    "sparsity": "sparsity=on",
}


@dataclass(frozen=True)
class CommandLine:
    """A trtexec command line, read."""

    argv: Sequence[str]
    flags: dict[str, str]
    """By trtexec's names, without dashes."""
    options: dict[str, Any] = field(default_factory=dict)
    """By ours."""

    @property
    def cache(self) -> str:
        return self.flags.get("tuningCacheFile", "best_config.json")


def parse(argv: Sequence[str]) -> CommandLine:
    """Read trtexec's flags, or refuse those that routetune cannot honour."""
    flags: dict[str, str] = {}
    pairs: dict[int, dict[str, str]] = {}
    plugins, pair = [], 0
    for name, value in map(_split, argv):
        if name == "refPair":
            if not value.isdecimal() or int(value) in pairs:
                raise ConfigError(f"--refPair={value} must be a number that no other pair has.")
            pair = int(value)
        elif name in _PLUGINS:
            plugins.append(value)
        else:
            target = pairs.setdefault(pair, {}) if name in _SAMPLES else flags
            if name in target:
                raise ConfigError(f"--{name} is given twice. Keep one.")
            target[name] = value
    options: dict[str, Any] = {
        ours: flags[name] for name, ours in _OPTIONS.items() if name in flags
    }
    for name, ours in _SAMPLES.items():
        if given := [pairs[number][name] for number in sorted(pairs) if name in pairs[number]]:
            options[ours] = given
    _check(flags, options, len(argv))
    return CommandLine(argv, flags, _with_defaults(options) | {"plugin": plugins})


def _split(word: str) -> tuple[str, str]:
    name, equals, value = word.removeprefix("--").partition("=")
    if not word.startswith("--"):
        raise ConfigError(f"'{word}' is no flag. Write --flag=value, and quote what has spaces.")
    if name in _AS_KNOBS:
        raise ConfigError(
            f"--{name} is not supported. Put {_AS_KNOBS[name]} in the route expression instead."
        )
    if name not in _KNOWN:
        flags = [f"--{each}" for each in _KNOWN]
        raise ConfigError(
            f"--{name} is not supported.{suggest(f'--{name}', flags)} Leave it out; "
            "docs/trtexec.md lists the flags that are."
        )
    if name != "helpBuildRoute" and (bool(equals) if name in _SWITCHES else not value):
        raise ConfigError(f"Write --{name} as --{name}{'' if name in _SWITCHES else '=VALUE'}.")
    return name, value


def _check(flags: dict[str, str], options: dict[str, Any], words: int) -> None:
    if "continue" in flags and words != 1 + ("tuningCacheFile" in flags):
        raise ConfigError("--continue takes its flags from the cache. Give only --tuningCacheFile.")
    routes = flags.keys() & {"tuneBuildRoutes", "tuneBuildRouteFile", "setBuildRoute"}
    if len(routes) != 1 and not flags.keys() & {"continue", "helpBuildRoute"}:
        raise ConfigError(
            "Give one of --tuneBuildRoutes, --tuneBuildRouteFile and --setBuildRoute."
        )
    if "reference" in options and "threshold" not in options:
        raise ConfigError("--loadRefOutputs needs a bound on the loss. Add --accuracyThreshold.")
    if "saveAllEngines" in flags and "saveEngine" not in flags:
        raise ConfigError("--saveAllEngines names its files after --saveEngine. Add that.")
    if "shapes" in options and "opt_shapes" in options:
        try:
            agree = values.shapes(options["shapes"]) == values.shapes(options.pop("opt_shapes"))
        except ValueError as error:
            raise ConfigError(f"--shapes or --optShapes is wrong: {error}") from None
        if not agree:
            raise ConfigError(
                "routetune times the opt shapes. Make --shapes and --optShapes equal."
            )


def _with_defaults(options: dict[str, Any]) -> dict[str, Any]:
    """trtexec's own, where it has one. Without a threshold it has no gate, so ours applies."""
    options = {"search": "fast", **({"metric": "l0"} if "threshold" in options else {}), **options}
    if options.get("budget") == "-1":
        del options["budget"]
    if re.fullmatch(r"\d+", options.get("device", "")):
        options["device"] = f"cuda:{options['device']}"
    return options
