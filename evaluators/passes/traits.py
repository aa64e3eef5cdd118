"""What a pass says of itself. A sweep's knobs are made from this alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum, auto


class Prior(IntEnum):
    """How likely a pass is to win on one kind of device."""

    NEVER = auto()
    """It is not offered there."""
    ON_REQUEST = auto()
    """A sweep tries it only where it is written out."""
    POSSIBLE = auto()
    """A sweep tries it unasked."""
    LIKELY = auto()
    """A search starts with it."""


class Load(Enum):
    """What a model's time goes on."""

    WEIGHTS = auto()
    """Reading its weights, as in a decoder's step."""
    PRODUCTS = auto()
    """Products with large weights, on a CPU."""
    OTHER = auto()


@dataclass(frozen=True, kw_only=True)
class Traits:
    """Each is written as a literal, since `declarations` reads it without running the module."""

    name: str
    help: str = ""
    exact: bool = True
    """Whether it computes the same function, apart from rounding."""
    order: int = 500
    """Lower ones are applied first. Those from 600 on leave forms that others cannot match."""
    opset: int = 13
    """The lowest that its result can be written in."""
    gpu: Prior = Prior.POSSIBLE
    cpu: Prior = Prior.POSSIBLE
    tried_for: tuple[Load, ...] = (Load.OTHER,)
    """A model with none of these loads gets it only on request. Every model has `OTHER`."""
    likely_for: tuple[Load, ...] = (Load.PRODUCTS, Load.OTHER)
    """On a CPU, it is likely only where a model's chief load is one of these."""
    workaround: bool = False
    """Whether it has got a model past a kernel that TensorRT compiled wrongly."""
    changes_inputs: bool = False
    """Whether its engine takes other inputs than the model does."""
    refusal: str = "its pattern is not in this model"
    """Why a model that it does not suit has no such knob."""

    def prior(self, on_cpu: bool, loads: Sequence[Load]) -> Prior:
        """How likely it is for a model with these loads, of which the chief comes first."""
        prior = self.cpu if on_cpu else self.gpu
        if not set(loads) & set(self.tried_for):
            return min(prior, Prior.ON_REQUEST)
        return min(prior, Prior.POSSIBLE) if on_cpu and loads[0] not in self.likely_for else prior


@dataclass(frozen=True, kw_only=True)
class PrecisionTraits(Traits):
    """Those of a value of the `precision` knob."""

    exact: bool = False
    native: bool = False
    """Whether it is a type that a back end must compute in, and so decides whether to offer."""
    quantizes: bool = False
    """Whether it stores weights as scaled numbers, and leaves the rest to `float_base`."""
    calibrated: bool = False
    """Whether its scales come from samples."""
    repaired: str = ""
    """The name of its form that leaves out the nodes which break the gate, if it has one."""


@dataclass(frozen=True, kw_only=True)
class KernelTraits(Traits):
    """Those of a pass that gives regions to a kernel. `kernels=on` takes all that are likely."""

    order: int = 900
    cpu: Prior = Prior.NEVER
    refusal: str = "its pattern is not in this model, or the inputs have more than one shape"
    library: str = "NVRTC"
    least_capability: int = 75
    has_8_bits: bool = False
    takes_all: bool = False
    """Whether it runs the whole model, so that other rewrites and the builder gain it nothing."""
    only_with: tuple[str, ...] = ()
    """The precisions that it runs, if it refuses the others."""
    goes_with: tuple[str, ...] = ()
    """Values of the rewrites that bring its pattern out, or hide it. A search sets them with it."""
