"""Reads the values of trtexec's builder and timing flags, each as what it means here."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from routetune.configs import values

_MIB = {"b": 2**-20, "k": 2**-10, "m": 1, "g": 2**10}
_TYPES = ("fp32", "fp16", "bf16", "fp8", "int8", "uint8", "int32", "int64", "bool")
_OLD_LIBRARIES = ("-CUBLAS", "-CUBLAS_LT", "-CUDNN")


@dataclass(frozen=True)
class Meaning:
    """What one flag comes to."""

    fixed: Mapping[str, str] = field(default_factory=dict)
    """Knobs for every route."""
    options: Mapping[str, str] = field(default_factory=dict)
    note: str | None = None


Reader = Callable[[str], Meaning]
"""A wrong value, or one that cannot be honoured, raises ValueError."""


def io_types(written: str) -> tuple[str | None, ...]:
    """Read `fp16:chw,int32:chw`. TensorRT 11 writes only layouts, and those give None."""
    types = []
    for entry in written.split(","):
        name, _, layouts = entry.strip().lower().rpartition(":")
        if "chw" not in layouts.split("+"):
            raise ValueError(
                "engines take and give plain arrays, so the layout must be chw, as in fp16:chw."
            )
        types.append(values.choice(_TYPES)(name) if name else None)
    return tuple(types)


def _named(knob: str, by_word: Mapping[str, str | None]) -> Reader:
    """None stands for the builder's default, which needs no knob."""

    def read(written: str) -> Meaning:
        value = by_word[values.choice(tuple(by_word))(written)]
        return Meaning({knob: value} if value else {})

    return read


def _count(knob: str, minimum: int) -> Reader:
    """-1 stands for the builder's default."""

    def read(written: str) -> Meaning:
        return Meaning({} if written == "-1" else {knob: str(values.integer(minimum)(written))})

    return read


def _least(option: str, unit: str) -> Reader:
    """A lower bound on the timing. Zero is always met."""

    def read(written: str) -> Meaning:
        return Meaning(options={option: written + unit} if values.non_negative(written) else {})

    return read


def _duration(written: str) -> Meaning:
    if written == "-1":
        raise ValueError("it would time an engine for ever. Give seconds, zero or more.")
    return _least("min_time", "s")(written)


def _time_out(written: str) -> Meaning:
    is_unlimited = re.fullmatch(r"-\d+|0+", written)
    return Meaning(options={} if is_unlimited else {"budget": written})


def _threshold(written: str) -> Meaning:
    if values.non_negative(written):
        return Meaning(options={"threshold": written})
    return Meaning(
        note="--accuracyThreshold=0 sets no bound, so the default gate applies: routetune never "
        "passes an engine unchecked."
    )


def _workspace(written: str) -> Meaning:
    size = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:(b)|([kmg])(?:i?b)?)?", written.strip().lower())
    if size is None:
        raise ValueError("expected a size such as 4096, which is in MiB, or 4G.")
    size_mib = math.floor(float(size[1]) * _MIB[size[2] or size[3] or "m"])
    if size_mib < 1:
        raise ValueError("the workspace must be 1 MiB or more. A bare number is in MiB.")
    return Meaning({"workspace": str(size_mib)})


def _memory_pools(written: str) -> Meaning:
    pools = values.by_name(written, "write each pool as workspace:4096.")
    for_dla = [name for name in pools if name.startswith("dla")]
    if others := pools.keys() - {"workspace", *for_dla}:
        raise ValueError(f"only the workspace can be limited, not {', '.join(sorted(others))}.")
    return Meaning(
        _workspace(pools["workspace"]).fixed if "workspace" in pools else {},
        note=f"{', '.join(for_dla)} changes nothing: only DLA uses it." if for_dla else None,
    )


def _sparsity(written: str) -> Meaning:
    if written.lower() == "force":
        raise ValueError(
            "it overwrites weights, and no such engine is correct. Prune the model, and use enable."
        )
    return _named("sparsity", {"disable": None, "enable": "on"})(written)


def _tactic_sources(written: str) -> Meaning:
    if not all(entry.strip().upper() in _OLD_LIBRARIES for entry in written.split(",")):
        raise ValueError("the builder keeps its default tactic sources. Leave it out.")
    return Meaning(note="--tacticSources changes nothing: these are off from TensorRT 10 on.")


def _io_formats(written: str) -> Meaning:
    io_types(written)
    return Meaning()


_STREAMS = _count("streams", 1)
_LAYER_INFO = _named(
    "layer_info",
    {
        **dict.fromkeys(("layer_names_only", "default")),
        **dict.fromkeys(("detailed", "verbose"), "detailed"),
        "none": "none",
    },
)
READERS: Mapping[str, Reader] = {
    "warmUp": _least("warm_up", "ms"),
    "duration": _duration,
    "iterations": _least("min_calls", ""),
    "tuningTimeOut": _time_out,
    "accuracyThreshold": _threshold,
    "memPoolSize": _memory_pools,
    "workspace": _workspace,
    "builderOptimizationLevel": _named("opt_level", {"-1": None, **{n: n for n in "012345"}}),
    "tilingOptimizationLevel": _named(
        "tiling", {"0": None, "1": "fast", "2": "moderate", "3": "full"}
    ),
    "maxAuxStreams": _count("aux_streams", 0),
    "avgTiming": _count("avg_timing", 1),
    "maxTactics": _count("max_tactics", 1),
    "infStreams": _STREAMS,
    "streams": _STREAMS,
    "sparsity": _sparsity,
    "hardwareCompatibilityLevel": _named(
        "hardware_compatible",
        {"none": None, "ampere+": "ampere", "sameComputeCapability": "same_capability"},
    ),
    "profilingVerbosity": _LAYER_INFO,
    "nvtxMode": _LAYER_INFO,
    "tacticSources": _tactic_sources,
    "inputIOFormats": _io_formats,
    "outputIOFormats": _io_formats,
}
