"""Joins a back end's knobs with those that the model brings."""

from dataclasses import replace

from routetune.configs.files import presets
from routetune.evaluators import passes
from routetune.evaluators.backends import kernel_knobs
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.backends.pass_knobs import CALIBRATION_SETTINGS, PassKnobs
from routetune.evaluators.backends.trt.features import DEPLOYMENT_KNOBS
from routetune.evaluators.model.specs import ModelInfo, Profile
from routetune.evaluators.passes.traits import Prior, Traits
from routetune.routes.knobs import Catalog, Knob, Stage


def catalog(
    backend: Backend,
    machine: Machine,
    info: ModelInfo | None,
    *,
    keep_refused: bool = False,
    is_scored: bool = False,
) -> Catalog:
    """The knobs on offer for this model, or for none, on this back end.

    A stored sweep may name rewrites that are refused here, or gone. `keep_refused` lets it be read.
    """
    own = backend.knobs(machine)
    others = (knob.name for knob in DEPLOYMENT_KNOBS if knob.name not in own.knobs)
    offer = _Offer(own, {**dict.fromkeys(others, "it belongs to TensorRT"), **own.refusals})
    offer.refusals |= kernel_knobs.lacked(backend, machine)
    made = PassKnobs(info, on_cpu=backend.device == "cpu")
    offer.add_precisions(made, info, backend.name)
    offer.add_rewrites(made, info, keep_refused)
    offer.add_batching(info)
    offer.add_settings(made)
    knobs = offer.knobs
    if made.guesses:
        # Below `extended`, no 8-bit kernel is fused, and `all` adds only a layout for convolutions.
        knobs["fusion"] = replace(knobs["fusion"], automatic=False)
    automatic = [name for name in passes.rewrites() if name in knobs and knobs[name].automatic]
    groups = {
        **own.groups,
        **{name: table["routes"] for name, table in presets().items() if "routes" in table},
        "rewrites": " ".join(automatic),
        "exact": " ".join(name for name in automatic if knobs[name].exact),
    }
    in_model = [name for name in passes.kernels() if info and name in info.rewrites]
    return kernel_knobs.with_kernels(
        Catalog(knobs, groups, offer.refusals, own.notes),
        in_model,
        takes_kernels=backend.takes_kernels,
        is_scored=is_scored,
    )


def default_routes(offered: Catalog, objective: str) -> str:
    """The expression for all that suits the model and the machine."""
    also = ("streams", "batch") if objective == "throughput" else ()
    knobs = [knob for knob in offered.knobs.values() if knob.automatic or knob.name in also]
    return " × ".join(knob.name for knob in sorted(knobs, key=lambda knob: not knob.leading))


class _Offer:
    """A back end's knobs and refusals, to which the model's are added."""

    def __init__(self, own: Catalog, refusals: dict[str, str]) -> None:
        self.knobs = dict(own.knobs)
        self.refusals = refusals

    def add_precisions(self, made: PassKnobs, info: ModelInfo | None, backend: str) -> None:
        knob, why = (
            made.precision(self.knobs["precision"]),
            f"{backend} cannot run it on this device",
        )
        if info and info.fixed_precision:
            knob, why = replace(knob, values=(knob.default,), on_request=()), info.fixed_precision
        self.knobs["precision"] = knob
        every = (*passes.precisions(), *passes.repaired_forms().values())
        self.refusals |= {f"precision={value}": why for value in every if not knob.accept(value)}

    def add_settings(self, made: PassKnobs) -> None:
        self.knobs |= {each.name: each for each in made.settings(self.knobs["precision"])}
        absent = (each.name for each in CALIBRATION_SETTINGS if each.name not in self.knobs)
        self.refusals |= dict.fromkeys(absent, "it is for int8 on a CPU")

    def add_rewrites(self, made: PassKnobs, info: ModelInfo | None, keep_refused: bool) -> None:
        for name, traits in passes.rewrites().items():
            if info is None or name not in info.rewrites:
                self.refusals[name] = traits.refusal
                continue
            if made.prior(traits) is Prior.NEVER:
                other = "a GPU" if traits.cpu is Prior.NEVER else "ONNX Runtime on a CPU"
                self.refusals[name] = f"it is for {other}"
            if name not in self.refusals:
                self.knobs[name] = made.rewrite(traits)
            elif keep_refused:
                self.knobs[name] = replace(made.rewrite(traits), automatic=False)
        for name in sorted(info.rewrites.keys() - passes.rewrites().keys()) if info else ():
            self.refusals[name] = "this version no longer has it"
            if keep_refused:
                self.knobs[name] = made.rewrite(Traits(name=name, gpu=Prior.NEVER, cpu=Prior.NEVER))

    def add_batching(self, info: ModelInfo | None) -> None:
        if info and info.batches_itself:
            del self.knobs["streams"]
            self.refusals["streams"] = (
                "a decoder's prompts share one batch; give its sizes with --dim"
            )
        if info and len({_batches(each) for each in info.profiles}) == 1 and info.profile.batches:
            self.knobs["batch"] = _batch(info.profile)
        else:
            self.refusals["batch"] = (
                "the batch size has no range; give one with --dim, the same in each profile"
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
