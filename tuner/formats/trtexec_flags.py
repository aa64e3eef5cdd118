"""Reads a trtexec command line. docs/trtexec.md maps its flags to ours."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from routetune.configs import values
from routetune.configs.errors import ConfigError, suggest
from routetune.formats.trtexec_options import ALWAYS_SO, NOTED, REFUSED
from routetune.formats.trtexec_values import READERS, Meaning

PRECISIONS = {
    **{name: (name,) for name in ("fp16", "bf16", "int8", "fp8")},
    "int4": ("int4-weights",),
    "best": ("fp16", "bf16", "int8"),
}
ROUTE_FLAGS = ("tuneBuildRoutes", "tuneBuildRouteFile", "setBuildRoute")
_SHAPES = {
    "shapes": "shapes",
    "minShapes": "min_shapes",
    "optShapes": "opt_shapes",
    "maxShapes": "max_shapes",
}
_OPTIONS = {
    "onnx": "model",
    "tuneBuildRoutes": "routes",
    "tuneBuildRouteFile": "routes_file",
    "setBuildRoute": "routes",
    "tuningSearch": "search",
    "accuracyAlgorithm": "metric",
    "atol": "atol",
    "rtol": "rtol",
    "device": "device",
    "timingCacheFile": "timing_cache",
    **_SHAPES,
}
_KNOB_SWITCHES = {
    "noTF32": {"tf32": "off"},
    "noCudaGraph": {"cuda_graph": "off"},
    "refit": {"refit": "on"},
    "versionCompatible": {"version_compatible": "on"},
}
_SHORT = {"-v": "--verbose", "--vc": "--versionCompatible"}
_SAMPLES = {"loadInputs": "inputs", "loadRefOutputs": "reference"}
_PLUGINS = ("staticPlugins", "dynamicPlugins", "plugins")
_SWITCHES = (
    *("dryRun", "continue", "saveAllEngines", "verbose", "excludeLeanRuntime"),
    *(*ALWAYS_SO, *PRECISIONS, *_KNOB_SWITCHES),
)
_VALUED = (*_OPTIONS, *READERS, *_SAMPLES, *_PLUGINS, "saveEngine", "tuningCacheFile", "refPair")
KNOWN = (*_SWITCHES, *_VALUED, *NOTED, *REFUSED, "helpBuildRoute")


@dataclass(frozen=True)
class CommandLine:
    """A trtexec command line, read."""

    argv: Sequence[str]
    flags: dict[str, str]
    """By trtexec's names, without dashes."""
    options: dict[str, Any] = field(default_factory=dict)
    """By ours. Precisions and formats are not among them, since they depend on the model."""
    notes: tuple[str, ...] = ()
    """On the flags that are accepted and do nothing."""

    @property
    def cache(self) -> str:
        return self.flags.get("tuningCacheFile", "best_config.json")

    @property
    def writes_cache(self) -> bool:
        return bool(self.flags.keys() & {*ROUTE_FLAGS, "tuningCacheFile"})


def parse(argv: Sequence[str]) -> CommandLine:
    """Read trtexec's flags, or refuse those that routetune cannot honour."""
    flags: dict[str, str] = {}
    pairs: dict[int, dict[str, str]] = {}
    plugins, pair = [], 0
    for name, value in map(read_flag, argv):
        if name == "refPair":
            if not value.isdecimal() or int(value) in pairs:
                raise ConfigError(f"--refPair={value} must be a number that no other pair has.")
            pair = int(value)
        elif name in _PLUGINS:
            plugins.append(value)
        else:
            target = pairs.setdefault(pair, {}) if name in _SAMPLES else flags
            if target.setdefault(name, value) != value:
                raise ConfigError(f"--{name} is given twice. Keep one.")
    options: dict[str, Any] = {
        ours: flags[name] for name, ours in _OPTIONS.items() if name in flags
    }
    for name, ours in _SAMPLES.items():
        if given := [pairs[number][name] for number in sorted(pairs) if name in pairs[number]]:
            options[ours] = given
    meanings = [_meaning(name, value) for name, value in flags.items()]
    for meaning in meanings:
        options |= meaning.options
    if fixed := _fixed(flags, meanings):
        options["fixed"] = fixed
    if "verbose" in flags:
        options["verbose"] = True
    _check(flags, options, len(argv))
    notes = (*_notes_on_inert(flags), *(meaning.note for meaning in meanings if meaning.note))
    return CommandLine(argv, flags, _with_defaults(options) | {"plugin": plugins}, notes)


def read_flag(word: str) -> tuple[str, str]:
    """Return a flag's name and value, or refuse it with the reason."""
    word = _SHORT.get(word, word)
    name, equals, value = word.removeprefix("--").partition("=")
    if not word.startswith("--"):
        raise ConfigError(f"'{word}' is no flag. Write --flag=value, and quote what has spaces.")
    if name in REFUSED:
        raise ConfigError(f"--{name} is not supported: {REFUSED[name]}. Leave it out.")
    if name not in KNOWN:
        hint = suggest(f"--{name}", (f"--{each}" for each in KNOWN))
        raise ConfigError(f"--{name} is not supported.{hint} docs/trtexec.md lists the flags.")
    if name in _SWITCHES and equals:
        raise ConfigError(f"Write --{name} as --{name}, with no value.")
    if name in _VALUED and not value:
        raise ConfigError(f"Write --{name} as --{name}=VALUE.")
    _meaning(name, value)
    if name in _SHAPES:
        value = re.sub(r":(?=,|$)", ":scalar", value)
    return name, value


def _meaning(name: str, value: str) -> Meaning:
    if name in READERS:
        return values.for_flag(f"--{name}", lambda _: READERS[name](value), value)
    return Meaning(_KNOB_SWITCHES.get(name, {}))


def _fixed(flags: dict[str, str], meanings: Sequence[Meaning]) -> dict[str, str]:
    fixed: dict[str, str] = {}
    for meaning in meanings:
        for knob, value in meaning.fixed.items():
            if fixed.setdefault(knob, value) != value:
                raise ConfigError(f"Two flags set {knob}, to {fixed[knob]} and {value}. Keep one.")
    if "excludeLeanRuntime" in flags:
        if "versionCompatible" not in flags:
            raise ConfigError("--excludeLeanRuntime needs --versionCompatible. Add that.")
        fixed["version_compatible"] = "without_runtime"
    return fixed


def _notes_on_inert(flags: dict[str, str]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name in flags:
        if name in NOTED:
            by_reason.setdefault(NOTED[name], []).append(f"--{name}")
    return [f"Nothing comes of {', '.join(names)}: {why}." for why, names in by_reason.items()]


def _check(flags: dict[str, str], options: dict[str, Any], words: int) -> None:
    if "continue" in flags and words != 1 + ("tuningCacheFile" in flags):
        raise ConfigError("--continue takes its flags from the cache. Give only --tuningCacheFile.")
    if len(flags.keys() & ROUTE_FLAGS) > 1:
        raise ConfigError(
            "Give one of --tuneBuildRoutes, --tuneBuildRouteFile and --setBuildRoute."
        )
    if not flags.keys() & {"onnx", "continue", "helpBuildRoute", *ROUTE_FLAGS}:
        raise ConfigError("No model is given. Name one, as in --onnx=model.onnx.")
    if "reference" in options and "accuracyThreshold" not in flags:
        raise ConfigError("--loadRefOutputs needs a bound on the loss. Add --accuracyThreshold.")
    if "saveAllEngines" in flags and "saveEngine" not in flags:
        raise ConfigError("--saveAllEngines names its files after --saveEngine. Add that.")
    if shapes_disagree(flags):
        raise ConfigError("routetune times the opt shapes. Make --shapes and --optShapes equal.")


def shapes_disagree(flags: dict[str, str]) -> bool:
    """Whether the line builds for one shape and times another."""
    if not {"shapes", "optShapes"} <= flags.keys():
        return False
    try:
        return values.shapes(flags["shapes"]) != values.shapes(flags["optShapes"])
    except ValueError as error:
        raise ConfigError(f"--shapes or --optShapes is wrong: {error}") from None


def _with_defaults(options: dict[str, Any]) -> dict[str, Any]:
    """trtexec's own, where it has one. Without a threshold it has no gate, so ours applies."""
    options = {"search": "fast", **({"metric": "l0"} if "threshold" in options else {}), **options}
    if "shapes" in options:
        options.pop("opt_shapes", None)
    elif bound := options.get("max_shapes") or options.get("min_shapes"):
        options.setdefault("opt_shapes", bound)
    if re.fullmatch(r"\d+", options.get("device", "")):
        options["device"] = f"cuda:{options['device']}"
    return options
