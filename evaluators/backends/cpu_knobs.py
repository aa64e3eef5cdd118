"""The settings of int8 on a CPU, and which of a CPU's routes are likely to win."""

from dataclasses import replace

from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.passes.recipe import CALIBRATIONS
from routetune.routes.knobs import Knob, Stage, switch
from routetune.routes.precisions import DYNAMIC, REPAIRED

# A smaller model's trials are so quick, and its time so much overhead, that no guess is needed.
_LEAST_BYTES_TO_GUESS_FOR = 4 << 20
# Each gained on MiniLM, DistilBERT, Whisper or T5.
_LIKELY_REWRITES = (
    *("gelu", "flash_attention", "whole_attention"),
    *("early_slice", "skip_padding", "unfused_norms", "rescore_top"),
)
# Each gained on SmolLM2 or distilgpt2, or lets the others match.
_LIKELY_IN_DECODERS = ("one_branch", "rms_norm", "rotary", "grouped_query", "static_cache")
_INT8_SETTINGS = (
    Knob("calibration", Stage.REWRITE, "max", CALIBRATIONS, "How int8 sets an activation's range"),
    switch("smoothing", Stage.REWRITE, "off", "Move int8 activations' outliers into the weights"),
    Knob(
        "weight_scales",
        Stage.REWRITE,
        "channel",
        ("channel", "tensor"),
        "Whether int8 weights have a scale for each output channel, or one",
    ),
)
NAMES = tuple(knob.name for knob in _INT8_SETTINGS)


def added_to(knobs: dict[str, Knob], info: ModelInfo | None) -> dict[str, Knob]:
    """A CPU's knobs with int8's settings, and with their likely values marked."""
    knobs = dict(knobs)
    if knobs["precision"].accept("int8"):
        for knob in _INT8_SETTINGS:
            knobs[knob.name] = replace(knob, automatic=False, only_with=("int8", REPAIRED["int8"]))
    if info is None or info.size_bytes < _LEAST_BYTES_TO_GUESS_FOR:
        return knobs
    likely = {
        "precision": (DYNAMIC, "int8") if info.is_mostly_products else ("int8",),
        "smoothing": ("on",),
        "calibration": (),
        **dict.fromkeys(_LIKELY_REWRITES, ("on",)),
    }
    if info.decoder:
        likely = {"precision": ("int8-weights",), **dict.fromkeys(_LIKELY_IN_DECODERS, ("on",))}
    for name in likely.keys() & knobs.keys():
        is_exact = name not in info.approximate
        knobs[name] = replace(knobs[name], likely=likely[name], exact=is_exact, automatic=True)
    # Below `extended`, no 8-bit kernel is fused, and `all` adds only a layout for convolutions.
    knobs["fusion"] = replace(knobs["fusion"], automatic=False)
    return knobs
