"""The knobs that deployments require of a plan, and what each TensorRT release lacks."""

import re
from dataclasses import replace

from routetune.evaluators.backends.base import Machine
from routetune.evaluators.model.plugins import is_for_onnxruntime
from routetune.routes.build_variance import REBUILD
from routetune.routes.knobs import Knob, Stage, switch

_COUNTS = range(1, 1 << 31)

# They are tried only when they are written out, and are mostly held with --fixed.
DEPLOYMENT_KNOBS = tuple(
    replace(knob, automatic=False)
    for knob in (
        Knob(
            "version_compatible",
            Stage.BUILD,
            "off",
            ("off", "on", "without_runtime"),
            "Let later TensorRT releases load the plan. `on` puts the lean runtime in it",
            acts_on_opening=True,
        ),
        Knob(
            "hardware_compatible",
            Stage.BUILD,
            "off",
            ("off", "ampere", "same_capability"),
            "Let the plan run on any GPU from Ampere on, or on any of this compute capability",
        ),
        switch("refit", Stage.BUILD, "off", "Let the plan's weights be replaced"),
        Knob(
            "layer_info",
            Stage.BUILD,
            "layer_names_only",
            ("layer_names_only", "none", "detailed"),
            "How much the plan tells a profiler of its layers",
        ),
        Knob("avg_timing", Stage.BUILD, "auto", (), "Timings of each kernel", integers=_COUNTS),
        Knob("max_tactics", Stage.BUILD, "auto", (), "Kernels timed per layer", integers=_COUNTS),
        Knob(
            REBUILD,
            Stage.BUILD,
            "1",
            ("1", "2", "3", "4"),
            "Changes nothing, but has the kernels timed afresh, which may give a luckier engine",
            integers=_COUNTS,
        ),
    )
)

# From the release notes of TensorRT and of its ONNX parser.
_FIRST_WITH = {
    "max_tactics": (10, 4),
    "hardware_compatible=same_capability": (10, 9),
    # These three rewrites write an Attention node.
    **dict.fromkeys(("attention", "causal_mask", "grouped_query"), (10, 14)),
    "rms_norm": (10, 15),
}
_LAST_RTX_WITHOUT_PLUGINS = (1, 4)
# Measured on TensorRT-RTX 1.7. A knob's name stands for no effect, and a value for a refusal.
_LACKED_BY_RTX = {
    REBUILD: "TensorRT-RTX builds the same bytes every time",
    **dict.fromkeys(("avg_timing", "max_tactics"), "TensorRT-RTX times no kernels as it builds"),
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
}


def lacked(machine: Machine) -> dict[str, str]:
    """Why each knob, value or rewrite that this release lacks is not on offer."""
    if machine.backend == "tensorrt-rtx":
        return dict(_LACKED_BY_RTX)
    release = _release(machine)
    return {
        name: f"it needs TensorRT {first[0]}.{first[1]} or later"
        for name, first in _FIRST_WITH.items()
        if release and release < first
    }


def plugin_problem(machine: Machine, plugins: tuple[str, ...]) -> str | None:
    """Why this release cannot take these libraries, and the fix. None if it can."""
    release = _release(machine)
    if machine.backend != "tensorrt-rtx" or not release or release > _LAST_RTX_WITHOUT_PLUGINS:
        return None
    if not plugins:
        return None
    other = "onnxruntime" if all(map(is_for_onnxruntime, plugins)) else "tensorrt"
    return f"TensorRT-RTX {machine.version} has no plugins. Use --backend {other}"


def _release(machine: Machine) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", machine.version or "")[:2]))
