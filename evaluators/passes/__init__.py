"""The registry of graph rewrites. Each is a module here that defines `REWRITE`, and is a knob."""

from collections.abc import Collection
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from routetune.evaluators.model.specs import ModelInfo, Profile
from routetune.evaluators.model.steps import IDS
from routetune.evaluators.passes.recipe import VERSION

if TYPE_CHECKING:
    import onnx_ir as ir

    from routetune.evaluators.passes.base import Rewrite

# In the order of application.
NAMES = (
    "static_shapes",
    "standard_ops",
    "one_branch",
    "fold_constants",
    "fold_batchnorm",
    "fold_scale",
    "layer_norm",
    "rms_norm",
    "tanh_gelu",
    "gelu",
    "idle_masks",
    "softmax_guard",
    "split_attention",
    "causal_mask",
    "rotary",
    "step_attention",
    "grouped_query",
    "flash_attention",
    "whole_attention",
    "attention",
    "early_slice",
    "skip_padding",
    "lean_gelu",
    "pack_qkv",
    "merge_gathers",
    "pad_pairs",
    "recurrent_inputs",
    "subpixel_conv",
    "late_resize",
    "token_conv",
    "token_layout",
    "late_norm",
    "image_norm",
    "patch_matmul",
    "space_to_depth",
    "long_kernel",
    "pad_hidden",
    "tap_products",
    "pointwise_matmul",
    "pointwise_conv",
    "split_depthwise",
    "group_depthwise",
    "pooled_mean",
    "channels_last_mean",
    "pad_channels",
    "flatten_matmul",
    "static_cache",
    "rescore_top",
    "matvec",
    "unfused_norms",
    "split_batch",
    "barrier_norms",
    "barrier_depthwise",
)
# They have won on no model, so a sweep tries them only when they are written out.
ON_REQUEST = ("group_depthwise", "flatten_matmul", "barrier_norms", "barrier_depthwise")
# They are made for a GPU's kernels, so a sweep on a CPU tries them only when they are written out.
FOR_GPU = (
    *("split_attention", "step_attention", "lean_gelu", "merge_gathers", "recurrent_inputs"),
    *("token_conv", "token_layout", "long_kernel", "pad_hidden", "tap_products"),
    *("pointwise_matmul", "pointwise_conv", "pooled_mean", "pad_pairs", "matvec", "split_batch"),
    *("late_resize", "late_norm", "image_norm", "split_depthwise"),
)
# They are made for ONNX Runtime's kernels on a CPU, and are offered nowhere else.
FOR_CPU = (
    "rotary",
    "flash_attention",
    "whole_attention",
    "skip_padding",
    "unfused_norms",
    "rescore_top",
)
# On a GPU they lose about as often as they gain, so its search starts without them.
SELDOM_ON_GPU = (
    *("fold_constants", "gelu", "attention", "pack_qkv", "patch_matmul", "channels_last_mean"),
    *("grouped_query", "split_batch"),
)
# Each has got a model past a kernel that TensorRT compiled wrongly, or could not compile. They are
# tried before any repair.
WORKAROUNDS = ("token_layout", "long_kernel", "pointwise_matmul", "pointwise_conv")


def named(name: str, version: int = VERSION) -> "Rewrite":
    """The rewrite that a name in `NAMES` stands for, in a recipe of this version.

    A stored trial's model may have to be written again, so a module keeps its released forms.
    """
    module = import_module(f"{__name__}.{name}")
    rewrite: Rewrite = getattr(module, f"IN_VERSION_{version}", module.REWRITE)
    return rewrite


def matching(model: "ir.Model", profile: Profile, *, steps: bool = False) -> list["Rewrite"]:
    """The rewrites whose pattern is in the model. This uses the model up.

    `steps` says that it is tuned as a decoder, for one sequence at a time.
    """
    from routetune.evaluators.passes import driver

    return driver.matching(model, profile, [named(name) for name in NAMES], steps=steps)


def offered(model: "ir.Model", info: ModelInfo) -> ModelInfo:
    """The description, with the rewrites that suit the model. This uses the model up."""
    steps = info.decoder is not None and all(p.max[IDS][0] == 1 for p in info.profiles)
    found = matching(model, info.profile, steps=steps)
    if not (info.decoder and info.decoder.takes_gaps):
        found = [rewrite for rewrite in found if rewrite.name != "static_cache"]
    return replace(
        info,
        rewrites={rewrite.name: rewrite.help for rewrite in found},
        approximate=tuple(rewrite.name for rewrite in found if not rewrite.exact),
    )


def changing_inputs(names: Collection[str]) -> list[str]:
    """Those of these knobs that give an engine other inputs than the model's."""
    return [name for name in names if name == "static_cache"]


def apply(
    model: "ir.Model", names: Collection[str], profile: Profile, version: int = VERSION
) -> "ir.Model":
    """Return the rewritten model. This uses the given one up.

    A name may carry the sites to act at, as a route writes them: `long_kernel=at-3fa9c1`.
    """
    from routetune.evaluators.passes import sites

    written = {name: value for name, _, value in (each.partition("=") for each in names)}
    chosen = [(named(name, version), written[name]) for name in NAMES if name in written]
    return sites.apply(model, profile, chosen)
