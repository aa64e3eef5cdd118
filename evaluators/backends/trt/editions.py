"""How full TensorRT and TensorRT-RTX differ, and what each release of them lacks."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from routetune.evaluators.backends.base import Machine
from routetune.evaluators.model.plugins import is_for_onnxruntime
from routetune.routes.build_variance import REBUILD
from routetune.routes.knobs import KERNELS

Release = tuple[int, ...]
NO_8_BIT = (
    "int8 and fp8 are left out: TensorRT-RTX 1.4 does not support them on this GPU, where they "
    "fail to build, are slower than fp16, or give NaN. To try one, write it out: precision=int8."
)


@dataclass(frozen=True)
class Edition:
    """The facts about one of them that its module does not tell."""

    title: str
    extra: str
    """routetune's extra that installs it."""
    times_kernels: bool
    """Whether its builder times kernels on the GPU."""
    has_trtexec: bool
    polygraphy: str = "{}"
    """What a Polygraphy command becomes, to use this edition."""
    needs: tuple[str, ...] = ()
    """What a program that opens a plan itself must do."""
    triton_caveats: tuple[str, ...] = ()
    lacks: Mapping[str, str] = field(default_factory=dict)
    """Why a knob has no effect, or why one of its values is refused."""
    first_with: Mapping[str, Release] = field(default_factory=dict)
    first_with_plugins: Release = ()
    on_request: tuple[str, ...] = ()
    """Knobs that are tried only when they are written out."""
    fails_at_8_bits: tuple[tuple[Release, int], ...] = ()
    """Pairs of a release and a compute capability."""
    context_mib: int = 0
    """What any execution context holds on the GPU, if that has been measured."""


_FULL = Edition(
    "TensorRT",
    "tensorrt",
    times_kernels=True,
    has_trtexec=True,
    # From the release notes of TensorRT and of its ONNX parser.
    first_with={
        "max_tactics": (10, 4),
        "hardware_compatible=same_capability": (10, 9),
        # These three rewrites write an Attention node.
        **dict.fromkeys(("attention", "causal_mask", "grouped_query"), (10, 14)),
        "rms_norm": (10, 15),
        KERNELS: (10, 1),  # Plans share their scratch memory through `set_device_memory`.
    },
)
# Measured on TensorRT-RTX 1.4 to 1.7.
_RTX = Edition(
    "TensorRT-RTX",
    "rtx",
    times_kernels=False,
    has_trtexec=False,
    polygraphy="POLYGRAPHY_USE_TENSORRT_RTX=1 {} --use-gpu",
    needs=(  # priming.py does so.
        "If it has open shapes, make the first call after each load at the largest: after a first "
        "call of one row, TensorRT-RTX 1.4 gets other rows wrong.",
    ),
    triton_caveats=("Triton's stock TensorRT back end cannot load a TensorRT-RTX plan.",),
    lacks={
        **dict.fromkeys(("opt_level", "tiling"), "TensorRT-RTX ignores it"),
        REBUILD: "TensorRT-RTX builds the same bytes every time",
        **dict.fromkeys(
            ("avg_timing", "max_tactics"), "TensorRT-RTX times no kernels as it builds"
        ),
        **dict.fromkeys(
            ("version_compatible", "version_compatible=on", "version_compatible=without_runtime"),
            "TensorRT-RTX has no version-compatible plans; full TensorRT does",
        ),
        **dict.fromkeys(
            (
                "hardware_compatible",
                "hardware_compatible=ampere",
                "hardware_compatible=same_capability",
            ),
            "TensorRT-RTX has no hardware compatibility levels; full TensorRT does",
        ),
    },
    first_with_plugins=(1, 7),
    on_request=("aux_streams",),  # It left the plan of every benchmark model as it was.
    fails_at_8_bits=(((1, 4), 90),),
    context_mib=70,  # It makes 128 streams.
)
EDITIONS = {"tensorrt": _FULL, "tensorrt-rtx": _RTX}
"""By the back end's name."""


def release_of(machine: Machine) -> Release:
    """The first two numbers of its runtime's version. Empty if that is not installed."""
    return tuple(map(int, re.findall(r"\d+", machine.version or "")[:2]))


def lacked(machine: Machine) -> dict[str, str]:
    """Why each knob, value or rewrite that this release lacks is not on offer."""
    edition, release = EDITIONS[machine.backend], release_of(machine)
    too_new = {
        name: f"it needs {edition.title} {first[0]}.{first[1]} or later"
        for name, first in edition.first_with.items()
        if release and release < first
    }
    if "kv_cache_update" in machine.lacks:
        too_new["static_cache"] = "it needs TensorRT 10.15 or later, to update a cache in place"
    return {**edition.lacks, **too_new}


def plugin_problem(machine: Machine, plugins: tuple[str, ...]) -> str | None:
    """Why this release cannot take these libraries, and the fix. None if it can."""
    edition, release = EDITIONS[machine.backend], release_of(machine)
    if not plugins or not release or release >= edition.first_with_plugins:
        return None
    other = "onnxruntime" if all(map(is_for_onnxruntime, plugins)) else "tensorrt"
    return f"{edition.title} {machine.version} has no plugins. Use --backend {other}"
