"""Exactly what is done to the model and the builder for one route, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from routetune.evaluators import passes
from routetune.routes.knobs import KERNELS

CALIBRATIONS = ("max", "average", "percentile")


@dataclass(frozen=True)
class Recipe:
    """It is stored with its trial, so that what a route means today cannot change an old one."""

    rewrites: tuple[str, ...] = ()
    precision: str = "fp32"
    """One of `passes.precisions()`."""
    float_base: str = "fp32"
    """The type of what is left unquantized."""
    cpu: bool = False
    keep: tuple[str, ...] = ()
    """Nodes that `precision` must leave alone."""
    refused: tuple[str, ...] = ()
    """Operators that the back end has only in fp32."""
    opset: int = 0
    """The oldest that will do."""
    barriers: tuple[str, ...] = ()
    """Nodes whose results are written out in full before anything reads them."""
    build_options: Mapping[str, str] = field(default_factory=dict, hash=False)
    run_options: Mapping[str, str] = field(default_factory=dict, hash=False)
    calibration: str = "max"
    """This and the next two are for int8 on a CPU. It is one of `CALIBRATIONS`."""
    smoothing: bool = False
    per_channel: bool = True

    @property
    def quantizes(self) -> bool:
        return passes.precisions()[self.precision].quantizes

    @property
    def is_8_bit(self) -> bool:
        return passes.precisions()[self.precision].calibrated

    @property
    def has_kernels(self) -> bool:
        """Whether its engine is a list of steps, which only routetune can run."""
        return KERNELS in self.build_options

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
