"""Exactly what is done to the model and the builder for one route, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from routetune.routes.precisions import DYNAMIC, WEIGHT_BITS

CALIBRATIONS = ("max", "average", "percentile")
# Raise this when a field changes its meaning. Version 1 does not say whether it had `float_sums`.
VERSION = 2


@dataclass(frozen=True)
class Recipe:
    """It is stored with its trial, so that what a route means today cannot change an old one."""

    rewrites: tuple[str, ...] = ()
    precision: str = "fp32"
    """fp32, fp16, bf16, int8, fp8, `DYNAMIC`, or one of `WEIGHT_BITS`."""
    float_base: str = "fp32"
    """The type of what is left unquantized."""
    cpu: bool = False
    keep: tuple[str, ...] = ()
    """Nodes that `precision` must leave alone."""
    refused: tuple[str, ...] = ()
    """Operators that the back end has only in fp32."""
    opset: int = 0
    """The oldest that will do."""
    float_sums: bool = False
    """For 8 bits on a CPU: whether biases and residual sums stay floats."""
    barriers: tuple[str, ...] = ()
    """Nodes whose results are written out in full before anything reads them."""
    build_options: Mapping[str, str] = field(default_factory=dict, hash=False)
    run_options: Mapping[str, str] = field(default_factory=dict, hash=False)
    version: int = VERSION
    fine_weights: bool = False
    """For 8 bits on a CPU: whether weights have more than 7, and biases make up for rounding."""
    calibration: str = "max"
    """This and the next two are for int8 with `fine_weights`. It is one of `CALIBRATIONS`."""
    smoothing: bool = False
    per_channel: bool = True

    @property
    def quantizes(self) -> bool:
        return self.is_8_bit or self.precision in (DYNAMIC, *WEIGHT_BITS)

    @property
    def is_8_bit(self) -> bool:
        return self.precision in ("int8", "fp8")

    @property
    def changes_nothing(self) -> bool:
        """Whether it leaves the model as it is."""
        return not (self.rewrites or self.barriers or self.opset) and self.precision == "fp32"

    @property
    def for_the_graph(self) -> "Recipe":
        """The part that decides the rewritten model."""
        return replace(self, build_options={}, run_options={})

    def keeping(self, nodes: frozenset[str] | tuple[str, ...]) -> "Recipe":
        """The same, with these nodes left in the wider type."""
        return replace(self, keep=tuple(sorted(nodes)))
