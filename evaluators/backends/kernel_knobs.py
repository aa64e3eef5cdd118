"""The knobs of the kernels, and what `--fixed kernels=…` makes of a catalog."""

from collections.abc import Mapping
from dataclasses import replace

from routetune.evaluators import passes
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.backends.trt.editions import NO_8_BIT
from routetune.evaluators.kernels.libraries import INSTALL
from routetune.evaluators.passes.traits import KernelTraits, Prior
from routetune.routes.knobs import KERNELS, Catalog, Knob, Stage


def lacked(backend: Backend, machine: Machine) -> dict[str, str]:
    """Why each kernel that cannot run on this machine is not on offer."""
    if not backend.takes_kernels:
        return dict.fromkeys(passes.kernels(), "kernels run between TensorRT's plans")
    for_all = backend.knobs(machine).refusals.get(KERNELS)
    causes = {name: for_all or _cause(each, machine) for name, each in passes.kernels().items()}
    return {name: cause for name, cause in causes.items() if cause}


def _cause(kernel: KernelTraits, machine: Machine) -> str | None:
    capability = machine.compute_capability
    if capability is not None and capability < kernel.least_capability:
        return f"the GPU's compute capability is under {kernel.least_capability / 10}"
    if kernel.library not in machine.features:
        return f"{kernel.library} is not installed. {INSTALL}"
    return None


def notes_on(causes: Mapping[str, str]) -> list[str]:
    """A line for each cause, with the kernels that it keeps out."""
    names = {cause: [n for n in causes if causes[n] == cause] for cause in causes.values()}
    return [f"Sweeps go without {', '.join(own)}: {cause}" for cause, own in names.items()]


def with_kernels(
    offered: Catalog, in_model: list[str], *, takes_kernels: bool, is_scored: bool
) -> Catalog:
    """The catalog with the `kernels` knob. Those kernels whose pattern is `in_model` are in it."""
    on_offer = [name for name in in_model if name not in offered.refusals]
    why = {name: offered.refusals[name] for name in in_model if name not in on_offer}
    notes = [f"{note}." for note in notes_on(why)]
    help = "Run all the regions that usually gain by it in kernels, outside the back end"
    knob = Knob(KERNELS, Stage.REWRITE, "off", ("off", "on"), help, automatic=False)
    refusals = {name: cause for name, cause in offered.refusals.items() if name != KERNELS}
    if not on_offer:
        knob = replace(knob, values=("off",))
        cause = next(iter(why.values()), "this model has no region for one, or more than one shape")
        refusals[f"{KERNELS}=on"] = cause
        notes = [f"No kernel is tried: {cause}."]
    offered = replace(offered, knobs={**offered.knobs, KERNELS: knob}, refusals=refusals)
    searched = _searching(offered, on_offer)
    searched = _with_8_bits(searched, on_offer) if is_scored else searched
    asked = replace(searched, notes=(*searched.notes, *notes))
    variants = {f"{KERNELS}=on": asked, f"{KERNELS}=off": _forbidding(offered, on_offer)}
    return replace(asked if in_model and takes_kernels else searched, variants=variants)


def _searching(offered: Catalog, on_offer: list[str]) -> Catalog:
    tried = (name for name in on_offer if passes.kernels()[name].gpu >= Prior.POSSIBLE)
    knobs = {name: replace(offered.knobs[name], automatic=True) for name in tried}
    return replace(offered, knobs={**offered.knobs, **knobs})


def _with_8_bits(offered: Catalog, on_offer: list[str]) -> Catalog:
    """Add fp8 where only kernels run it. It needs a score to pass, and int8 is no gain there."""
    if NO_8_BIT not in offered.notes or not any(passes.kernels()[n].has_8_bits for n in on_offer):
        return offered
    knob = offered.knobs["precision"]
    added = tuple(name for name in knob.on_request if name == "fp8")
    rest = tuple(name for name in knob.on_request if name not in added)
    knob = replace(knob, values=(*knob.values, *added), on_request=rest, only_in_kernels=added)
    notes = tuple(note for note in offered.notes if note != NO_8_BIT)
    return replace(offered, knobs={**offered.knobs, "precision": knob}, notes=notes)


def _forbidding(offered: Catalog, on_offer: list[str]) -> Catalog:
    knobs = {name: knob for name, knob in offered.knobs.items() if name not in on_offer}
    knobs[KERNELS] = replace(knobs[KERNELS], values=("off",))
    refusals = dict.fromkeys((*on_offer, f"{KERNELS}=on"), f"every route has {KERNELS}=off")
    return replace(offered, knobs=knobs, refusals={**offered.refusals, **refusals})
