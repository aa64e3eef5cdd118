"""The knobs that the passes bring, made from their traits."""

from dataclasses import replace

from routetune.evaluators import passes
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.passes.recipe import CALIBRATIONS
from routetune.evaluators.passes.traits import KernelTraits, Load, Prior, Traits
from routetune.routes.knobs import Knob, Stage, switch

# A smaller model's trials are so quick, and its time so much overhead, that no guess is needed.
_LEAST_BYTES_TO_GUESS_FOR = 4 << 20
_FLOAT_BASE = Knob(
    "float_base",
    Stage.REWRITE,
    "fp16",
    ("fp16", "fp32"),
    "The type of what a quantized route leaves unquantized",
    automatic=False,
)
CALIBRATION_SETTINGS = (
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
_LIKELY_SETTINGS = {"smoothing": ("on",), "calibration": ()}


class PassKnobs:
    """Makes them for one model, or for none, on one kind of device."""

    def __init__(self, info: ModelInfo | None, *, on_cpu: bool) -> None:
        self._on_cpu = on_cpu
        applies = {
            Load.WEIGHTS: info and info.is_weight_bound,
            Load.PRODUCTS: info and info.is_mostly_products and on_cpu,
            Load.OTHER: True,
        }
        self._loads = [load for load in Load if applies[load]]
        self.guesses = on_cpu and info is not None and info.size_bytes >= _LEAST_BYTES_TO_GUESS_FOR
        """Whether a CPU's search is to start from the likely values."""
        # A decoder's trial takes a minute. And only one prompt is timed, which does not show what
        # its likely route gains for many.
        self._settles = self.guesses and self._loads[0] is Load.WEIGHTS

    def prior(self, traits: Traits) -> Prior:
        return traits.prior(self._on_cpu, self._loads)

    def rewrite(self, traits: Traits) -> Knob:
        """Its switch."""
        prior = self.prior(traits)
        help = traits.help if traits.exact else f"{traits.help} (approximate)"
        knob = replace(
            switch(traits.name, Stage.REWRITE, "off", help, automatic=prior >= Prior.POSSIBLE),
            takes_sites=True,
            exact=traits.exact,
            workaround=traits.workaround and not self._on_cpu,
            usually_helps=prior is Prior.LIKELY and not self._on_cpu,
            likely=("on",) if prior is Prior.LIKELY and self.guesses else (),
            superseded=("off",) if prior is Prior.LIKELY and self._settles else (),
        )
        if not isinstance(traits, KernelTraits):
            return knob
        goes_with = dict(each.split("=") for each in traits.goes_with)
        knob = replace(knob, takes_all=traits.takes_all, only_with=traits.only_with)
        return replace(knob, automatic=False, is_kernel=True, goes_with=goes_with)

    def precision(self, native: Knob) -> Knob:
        """A back end's knob of its own types, with the other precisions and the repaired forms."""
        priors = {name: self.prior(each) for name, each in passes.precisions().items()}
        added = [name for name, each in passes.precisions().items() if not each.native]
        values = (*native.values, *(name for name in added if priors[name] >= Prior.POSSIBLE))
        rest = (*native.on_request, *(name for name in added if priors[name] is Prior.ON_REQUEST))
        repairs = {n: form for n, form in passes.repaired_forms().items() if n in (*values, *rest)}
        return replace(
            native,
            values=values,
            on_request=(*rest, *repairs.values()),
            repairs=repairs,
            likely=tuple(n for n in priors if priors[n] is Prior.LIKELY and self.guesses),
            superseded=tuple(n for n in values if self._settles and not n.startswith("int4")),
        )

    def settings(self, precision: Knob) -> list[Knob]:
        """The knobs that act only in some of these precisions."""
        taken = [each for each in passes.precisions().values() if precision.accept(each.name)]
        names = tuple(n for each in taken if each.calibrated for n in (each.name, each.repaired))
        if not names:
            return []
        if not self._on_cpu:
            return [_FLOAT_BASE]
        likely = _LIKELY_SETTINGS if set(names) & set(precision.likely) else {}
        return [
            replace(k, only_with=names, automatic=k.name in likely, likely=likely.get(k.name, ()))
            for k in CALIBRATION_SETTINGS
        ]
