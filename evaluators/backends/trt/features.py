"""The knobs that deployments require of a plan."""

from dataclasses import replace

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
