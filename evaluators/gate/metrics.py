"""The metrics that a gate can name. Reading a ledger needs these, so this loads no NumPy."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from routetune.evaluators.model.tensors import Array

AUTO, MISMATCH = "auto", "mismatch"
RANKINGS = ("top1", "topk", "kl", "greedy")


@dataclass(frozen=True)
class Metric:
    """A way to turn an output and its reference into one loss, with its parameters."""

    name: str = "rel"
    """A built-in metric, or `module:function`."""
    atol: float = 1e-5
    rtol: float = 1e-5
    top_k: int = 5
    class_axis: int | None = None

    @property
    def label(self) -> str:
        """Its name as users see it."""
        return "top1" if self.name == "greedy" else self.name.rpartition(":")[2]

    @property
    def ignores_masks(self) -> bool:
        """Whether it is all the same to it by which constant a class is ruled out."""
        return self.name == AUTO or self.name in RANKINGS

    def loss(self, actual: "Array", reference: "Array") -> float:
        """The loss between arrays of one shape. It may be infinite, but is never NaN."""
        from routetune.evaluators.gate import losses

        return losses.loss(self, actual, reference)
