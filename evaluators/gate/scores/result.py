"""An engine's score beside the reference's. This loads no runtime."""

from collections.abc import Mapping
from dataclasses import dataclass, field


def relative_drop(value: float, reference: float, lower_is_better: bool) -> float:
    """How much worse a score is, as a share of the reference's. Against 0 it is the difference."""
    worsening = value - reference if lower_is_better else reference - value
    return worsening / (abs(reference) or 1.0)


@dataclass(frozen=True)
class ScoreResult:
    """An engine's score and the reference's on the same rows. It holds no bound, so any applies."""

    value: float
    reference: float
    lower_is_better: bool
    rows: int
    interval: tuple[float, float] | None = None
    """The drop's 95% interval, paired over the rows. None where they are too few for one."""
    stopped_above: float | None = None
    """Set if scoring stopped before the last sample: the drop was by then shown to exceed this."""
    unseen: "ScoreResult | None" = None
    """For an engine that was calibrated on some of the samples, its result on the others."""
    sample_losses: Mapping[str, float] = field(default_factory=dict)
    """How far each output is from the reference on the timed sample, which a bundle holds."""

    @property
    def drop(self) -> float:
        """The relative drop. It is negative where the engine scores better."""
        return relative_drop(self.value, self.reference, self.lower_is_better)

    def to_json(self) -> dict[str, object]:
        """The figures that a trial's document shows."""
        return {
            "value": self.value,
            "reference": self.reference,
            "drop": self.drop,
            "interval": list(self.interval) if self.interval else None,
            "rows": self.rows,
            "stopped_early": self.stopped_above is not None,
            "unseen": self.unseen.to_json() if self.unseen else None,
        }
