"""What the gate found of one engine. This loads no runtime."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from routetune.evaluators.gate.scores.bound import ScoreResult


class Fault(Exception):
    """Outputs that no bound could pass."""


@dataclass(frozen=True)
class Accuracy:
    """An engine's losses against the reference. They hold under any threshold."""

    losses: Mapping[str, float]
    """Each check's worst loss over the samples."""
    fault: str | None = None
    """Why no threshold could pass it."""
    places: Mapping[str, str] = field(default_factory=dict)
    """For each check whose metric tells: where its worst loss is, and the two values there."""
    score: ScoreResult | None = None
    scored: tuple[str, ...] = ()
    """The outputs that the score read."""
    decisions: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """For each output of class scores: how many decisions changed, and out of how many."""
    neighbours: "Accuracy | None" = None
    """How far the answers of some rows moved when the other rows of their batch were changed."""

    @property
    def loss(self) -> float | None:
        """The worst of the losses, or None if the engine could not be compared."""
        if self.fault or not self.losses:
            return None
        return max(self.losses.values())
