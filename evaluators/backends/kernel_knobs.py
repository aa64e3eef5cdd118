"""The knobs of the kernels, and what `--fixed kernels=…` makes of a catalog."""

from collections.abc import Mapping
from dataclasses import replace

from routetune.evaluators import passes
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.backends.trt.editions import NO_8_BIT
from routetune.evaluators.kernels.libraries import INSTALL
from routetune.evaluators.passes.traits import KernelTraits
from routetune.routes.knobs import KERNELS, Catalog, Knob, Stage

TRIED_UNASKED = False
"""Whether a default sweep tries kernels. Set it once they have been measured on a GPU."""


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


def with_kernels(offered: Catalog, in_model: list[str]) -> Catalog:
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
    variants = {
        f"{KERNELS}=on": _searching(offered, on_offer, notes),
        f"{KERNELS}=off": _forbidding(offered, on_offer),
    }
    chosen = variants[f"{KERNELS}=on"] if TRIED_UNASKED and in_model else offered
    return replace(chosen, variants=variants)


def _searching(offered: Catalog, on_offer: list[str], notes: list[str]) -> Catalog:
    """The default search tries them, and the 8-bit types that TensorRT cannot run without them."""
    knobs = dict(offered.knobs)
    knobs |= {name: replace(knobs[name], automatic=True) for name in on_offer}
    if NO_8_BIT in offered.notes and any(passes.kernels()[name].has_8_bits for name in on_offer):
        precision = knobs["precision"]
        added = [name for name in precision.on_request if name in ("int8", "fp8")]
        rest = tuple(name for name in precision.on_request if name not in added)
        knobs["precision"] = replace(precision, values=(*precision.values, *added), on_request=rest)
        offered = replace(offered, notes=tuple(note for note in offered.notes if note != NO_8_BIT))
    return replace(offered, knobs=knobs, notes=(*offered.notes, *notes))


def _forbidding(offered: Catalog, on_offer: list[str]) -> Catalog:
    knobs = {name: knob for name, knob in offered.knobs.items() if name not in on_offer}
    knobs[KERNELS] = replace(knobs[KERNELS], values=("off",))
    refusals = dict.fromkeys((*on_offer, f"{KERNELS}=on"), f"every route has {KERNELS}=off")
    return replace(offered, knobs=knobs, refusals={**offered.refusals, **refusals})
