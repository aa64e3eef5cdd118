"""An engine's score beside the reference's, and what the gate asks of it. This loads no runtime."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from routetune.configs.settings import Settings
from routetune.configs.sources import is_function

DEFAULT_MAX_DROP = 0.01
# A drop of exactly the bound passes, however its last digits were rounded.
_ROUNDING = 1e-9
# Reordering fp32 sums moves outputs by less than this.
_SAME_OUTPUTS = 1e-5
# On another machine an engine rounds differently, so its bundle gets this much room.
_REPLAY_FACTOR, _REPLAY_FLOOR = 2, 0.01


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
    companions: Mapping[str, float] = field(default_factory=dict)
    """Other scores of the same answers, by name, which decide nothing."""

    @property
    def drop(self) -> float:
        """The relative drop. It is negative where the engine scores better."""
        return relative_drop(self.value, self.reference, self.lower_is_better)

    @property
    def is_unchanged(self) -> bool:
        """Whether the engine gives the reference's own outputs, so that no more rows could tell."""
        worst = max(self.sample_losses.values(), default=math.inf)
        return abs(self.drop) < _SAME_OUTPUTS and worst < _SAME_OUTPUTS

    def to_json(self) -> dict[str, object]:
        """The figures that a trial's document shows."""
        return {
            "value": self.value,
            "reference": self.reference,
            "drop": self.drop,
            "interval": list(self.interval) if self.interval else None,
            "rows": self.rows,
            "stopped_early": self.stopped_above is not None,
            "companions": dict(self.companions),
            "unseen": self.unseen.to_json() if self.unseen else None,
        }


@dataclass(frozen=True)
class ScoreCheck:
    """A score and its bound, of which exactly one is set."""

    name: str
    """A built-in score, or `module:function`."""
    max_drop: float | None = DEFAULT_MAX_DROP
    min_score: float | None = None
    """The worst score allowed: a ceiling, where lower is better."""
    sample_bounds: Mapping[str, float] | None = None
    """Set in a bundle, which has one sample and no labels: the most that each loss may be."""
    stands_alone: bool = True
    """As in bundles and old sweeps: it stands for every output, and is taken on trust."""
    is_default: bool = False
    """Whether it is the task's own. Generated samples must then be about as near as real ones."""

    def under(self, settings: Settings) -> Self:
        """With the bound that the settings give."""
        if settings.min_score is not None:
            return replace(self, max_drop=None, min_score=settings.min_score)
        drop = DEFAULT_MAX_DROP if settings.max_drop is None else settings.max_drop
        return replace(self, max_drop=drop, min_score=None)

    @property
    def label(self) -> str:
        """Its name, without a function's module."""
        return self.name.rpartition(":")[2]

    def allowed_drop(self, reference: float, lower_is_better: bool) -> float:
        """The bound as a relative drop from this score of the reference."""
        if self.min_score is not None:
            return relative_drop(self.min_score, reference, lower_is_better)
        return self.max_drop or 0.0

    def reason(self, result: ScoreResult | None) -> str | None:
        """Why the result does not pass, or None if it does."""
        if self.sample_bounds is not None:
            return None  # A replay that misses its bounds has a fault.
        if result is None:
            return f"its {self.label} was not computed"
        if self.stopped_too_soon(result):
            return (
                f"scoring stopped after {result.rows:,} rows, under a stricter bound. Sweep again "
                "with this one"
            )
        if result.stopped_above is not None:
            return f"{self._shortfall(result)}, so scoring stopped after {result.rows:,} rows"
        if result.drop > self._allowed(result) + _ROUNDING:
            return self._shortfall(result)
        if result.unseen and (reason := self.reason(result.unseen)):
            return f"on the samples that it was not calibrated on, {reason}"
        return None

    def stopped_too_soon(self, result: ScoreResult) -> bool:
        """Whether it was dropped early under a bound so much stricter that this one might pass."""
        return result.stopped_above is not None and result.stopped_above < self._allowed(result)

    def describe(self, result: ScoreResult) -> str:
        """The score beside the reference's, in one line."""
        score = f"{self.label} is {result.value:.4g} over {result.rows:,} rows"
        others = "".join(f"; {name} is {value:.3g}" for name, value in result.companions.items())
        reference = f"{result.reference:.4g}"
        if f"{result.value:.4g}" == reference:
            return f"{score}, the same as the reference's{others}"
        side = "worse" if result.drop > 0 else "better"
        score += f", {_percent(abs(result.drop))} {side} than the reference's {reference}"
        if result.drop > 0 and result.interval:
            score += f" (95% interval: up to {_percent(result.interval[1])} worse)"
        return score + others

    def doubt(self, result: ScoreResult) -> str | None:
        """A warning if the samples are too few to tell on which side of the bound the drop is."""
        if result.is_unchanged:
            return None
        allowed = self._allowed(result)
        low, high = result.interval or (-math.inf, math.inf)
        if result.stopped_above is not None or not low <= allowed < high - _ROUNDING:
            return None
        advice = "Give more samples."
        if result.interval and result.drop < allowed:
            # The interval narrows with the square root of the number of rows, or faster.
            needed = result.rows * ((high - result.drop) / (allowed - result.drop)) ** 2
            advice = f"Give more samples. It may take {float(f'{needed:.1g}'):,.0f} rows."
        return (
            f"There are too few samples to tell whether {self.label} stays within its bound "
            f"beyond these {result.rows:,} rows. {advice}"
        )

    def for_bundle(self, result: ScoreResult) -> Self:
        """What `tune verify` checks: that the engine is about as near the reference as it was."""
        losses = result.sample_losses.items()
        bounds = {output: max(_REPLAY_FACTOR * loss, _REPLAY_FLOOR) for output, loss in losses}
        return replace(self, name=self.label, sample_bounds=bounds, stands_alone=True)

    def to_json(self, result: ScoreResult | None) -> dict[str, object]:
        """Its name and its bound. A trial's loss is its drop, so `threshold` is always a drop."""
        drop = self._allowed(result) if result else self.max_drop
        first = {"metric": self.label, "threshold": drop}
        return first | {"score": self.label, "max_drop": self.max_drop, "min_score": self.min_score}

    def details(self, result: ScoreResult) -> dict[str, object]:
        """A result as a trial's JSON shows it."""
        return {**result.to_json(), "summary": self.describe(result), "doubt": self.doubt(result)}

    def _allowed(self, result: ScoreResult) -> float:
        return self.allowed_drop(result.reference, result.lower_is_better)

    def _shortfall(self, result: ScoreResult) -> str:
        if self.min_score is not None:
            side = "above" if result.lower_is_better else "below"
            return f"{self.label} {result.value:.6g} is {side} {self.min_score:g}"
        return (
            f"{self.label} {result.value:.4g} is {_percent(result.drop)} worse than the "
            f"reference's {result.reference:.4g}, more than {_percent(self._allowed(result))}"
        )


def split_output(score: str) -> tuple[str, str]:
    """Split `OUTPUT=NAME`. The output is empty where none is named."""
    output, _, name = ("", "", score) if is_function(score) else score.rpartition("=")
    return output, name


def _percent(share: float) -> str:
    return f"{100 * share + 0.0:.3g}%"
