"""What the gate found of one engine. This loads no runtime."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from routetune.evaluators.gate.scores.result import ScoreResult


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
    """Set where a score decides."""

    @property
    def loss(self) -> float | None:
        """The worst of the losses, or None if the engine could not be compared."""
        if self.fault or not self.losses:
            return None
        return max(self.losses.values())
