"""Joins a back end's knobs with those that the model brings."""

from dataclasses import replace

from routetune.configs.files import presets
from routetune.evaluators.backends import cpu_knobs
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.backends.trt.features import DEPLOYMENT_KNOBS
from routetune.evaluators.model.specs import ModelInfo, Profile
from routetune.evaluators.passes import (
    FOR_CPU,
    FOR_GPU,
    NAMES,
    ON_REQUEST,
    SELDOM_ON_GPU,
    WORKAROUNDS,
)
from routetune.routes.knobs import Catalog, Knob, Stage, switch
from routetune.routes.precisions import DYNAMIC, REPAIRED, WEIGHT_BITS

_PRECISIONS = ("bf16", *REPAIRED, *REPAIRED.values(), *WEIGHT_BITS)
_FLOAT_BASE = Knob(
    "float_base",
    Stage.REWRITE,
    "fp16",
    ("fp16", "fp32"),
    "The type of what a quantized route leaves unquantized",
    automatic=False,
)


def catalog(
    backend: Backend, machine: Machine, info: ModelInfo | None, *, keep_refused: bool = False
) -> Catalog:
    """The knobs on offer for this model, or for none, on this back end.

    A stored sweep may name rewrites that its runtime cannot parse. `keep_refused` lets it be read.
    """
    own = backend.knobs(machine)
    knobs = dict(own.knobs)
    others = (knob.name for knob in DEPLOYMENT_KNOBS if knob.name not in knobs)
    refusals = {**dict.fromkeys(others, "it belongs to TensorRT"), **own.refusals}
    why = f"{backend.name} cannot run it on this device"
    if info and info.is_mostly_products and backend.device == "cpu":
        knobs["precision"] = _always_trying(knobs["precision"], DYNAMIC, *WEIGHT_BITS)
    elif info and info.decoder:  # Its time goes on reading weights.
        knobs["precision"] = _always_trying(knobs["precision"], *WEIGHT_BITS)
    if info and info.fixed_precision:
        knobs["precision"] = replace(knobs["precision"], values=("fp32",), on_request=())
        why = info.fixed_precision
    refusals |= {f"precision={v}": why for v in _PRECISIONS if not knobs["precision"].accept(v)}
    if backend.device != "cpu" and knobs["precision"].accept("int8"):
        knobs["float_base"] = _FLOAT_BASE
    if backend.device != "cpu":
        refusals |= dict.fromkeys(FOR_CPU, "it is for ONNX Runtime on a CPU")
    matched = info.rewrites if info else {}
    rewrites = {name: help for name, help in matched.items() if name not in refusals}
    for name in matched:
        if keep_refused and name not in rewrites:
            knobs[name] = switch(name, Stage.REWRITE, "off", matched[name], automatic=False)
    approximate = info.approximate if info else ()
    for name, help in rewrites.items():
        label = f"{help} (approximate)" if name in approximate else help
        knobs[name] = _rewrite_knob(name, label, backend.device)
    refusals |= {name: "its pattern is not in this model" for name in NAMES if name not in matched}
    if info and info.decoder and "matvec" in refusals:
        refusals["matvec"] = "it needs a batch of 1, and a cache that grows by Concat"
    if info and info.decoder and "static_cache" in refusals:
        refusals["static_cache"] = "it needs a cache that grows by Concat, and may be padded"
    if info and info.decoder and info.decoder.max_context:
        del knobs["streams"]
        refusals["streams"] = "a decoder's prompts share one batch; give its sizes with --dim"
    if info and len({_batches(profile) for profile in info.profiles}) == 1 and info.profile.batches:
        knobs["batch"] = _batch(info.profile)
    else:
        refusals["batch"] = (
            "the batch size has no range; give one with --dim, the same in each profile"
        )
    if backend.device == "cpu":
        knobs = cpu_knobs.added_to(knobs, info)
    refusals |= {name: "it is for int8 on a CPU" for name in cpu_knobs.NAMES if name not in knobs}
    automatic = [name for name in rewrites if knobs[name].automatic]
    groups = {
        **own.groups,
        **{name: table["routes"] for name, table in presets().items() if "routes" in table},
        "rewrites": " ".join(automatic),
        "exact": " ".join(name for name in automatic if name not in approximate),
    }
    return Catalog(knobs, groups, refusals, own.notes)


def default_routes(offered: Catalog, objective: str) -> str:
    """The expression for all that suits the model and the machine."""
    also = ("streams", "batch") if objective == "throughput" else ()
    knobs = [knob for knob in offered.knobs.values() if knob.automatic or knob.name in also]
    return " × ".join(knob.name for knob in sorted(knobs, key=lambda knob: not knob.leading))


def _always_trying(knob: Knob, *values: str) -> Knob:
    """The knob, with values that no longer have to be written out."""
    rest = tuple(value for value in knob.on_request if value not in values)
    return replace(knob, values=(*knob.values, *values), on_request=rest)


def _rewrite_knob(name: str, help: str, device: str) -> Knob:
    on_cpu = device == "cpu"
    automatic = name not in ON_REQUEST and not (on_cpu and name in FOR_GPU)
    knob = switch(name, Stage.REWRITE, "off", help, automatic=automatic)
    return replace(
        knob,
        workaround=name in WORKAROUNDS and not on_cpu,
        usually_helps=name not in SELDOM_ON_GPU and not on_cpu,
        takes_sites=True,
    )


def _batches(profile: Profile) -> tuple[range, int]:
    """The sizes allowed, and the one that is timed."""
    return profile.batches, next((profile.opt[name][0] for name in profile.batched), 0)


def _batch(profile: Profile) -> Knob:
    sizes, timed = _batches(profile)
    powers = (1 << power for power in range(sizes[-1].bit_length()))
    offered = sorted({sizes[0], timed, sizes[-1], *(size for size in powers if size in sizes)})
    return Knob(
        "batch",
        Stage.RUN,
        str(timed),
        tuple(map(str, offered)),
        "Samples in one call, with --objective throughput",
        integers=sizes,
        automatic=False,
    )
