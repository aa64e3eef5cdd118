"""Why an engine can leave the reference, and the rules that tell the causes apart."""

from dataclasses import dataclass
from enum import StrEnum

from routetune.evaluators.analysis.findings import Deviation, Deviations, Piece
from routetune.evaluators.passes.recipe import Recipe

# Sums in another order, and a runtime's own exp and erf, stay under this in fp32.
FP32_NOISE = 1e-4
# A piece counts only with this share of the whole model's error, taken as at most `_LARGE_ERROR`.
# Otherwise the search would follow any approximate kernel, however harmless.
_LEAST_SHARE = 1 / 20
_LARGE_ERROR = 0.1


class Cause(StrEnum):
    """Why an engine's outputs are not the reference's."""

    NONE = "none"
    """They differ by no more than fp32 itself does."""
    ROUNDING = "rounding"
    """The model, computed just as it is written in the route's types, is about as far off."""
    KERNEL = "kernel"
    """The runtime does not compute what is written."""
    REWRITE = "rewrite"
    """The route's graph rewrites change the outputs, even in fp32."""
    REFERENCE = "reference"
    """The user's own model does not give the outputs that came with --reference."""


@dataclass(frozen=True)
class Margins:
    """How many times the error of rounding an engine's error must be."""

    suspect: float
    """To look for a wrong kernel."""
    certain: float
    """To call it one."""

    @classmethod
    def of(cls, recipe: Recipe) -> "Margins":
        """Right fp16 engines of TensorRT were measured at 2 to 5 times PyTorch's error.

        The rounding of a quantizer is written into the model, and leaves a kernel less freedom.
        """
        return cls(2, 3) if recipe.quantizes else cls(3, 8)

    def is_suspect(self, found: Deviation, rounding: Deviation) -> bool:
        """Whether rounding may not account for it."""
        return found.error > self.suspect * rounding.error + FP32_NOISE

    def is_wrong(self, found: Deviation, rounding: Deviation) -> bool:
        """Whether rounding cannot account for it."""
        return found.error > self.certain * rounding.error + found.chance + FP32_NOISE


def wrong_kernel(
    margins: Margins, whole_error: float, piece: Piece, found: Deviations
) -> str | None:
    """The first output of a piece whose error matters, and is more than rounding accounts for."""
    least = _LEAST_SHARE * min(whole_error, _LARGE_ERROR)
    for name, rounding in piece.rounding.items():
        if found[name].error >= least and margins.is_wrong(found[name], rounding):
            return name
    return None


def drifting(tensor: str, drift: float, piece: Piece, found: Deviations) -> str | None:
    """The tensor, if a piece gives it at least half of the error that it has in the whole model."""
    return tensor if tensor in found and found[tensor].error >= min(drift, 1.0) / 2 else None
