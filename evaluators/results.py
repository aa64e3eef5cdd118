"""What evaluating an engine gives back. These load no runtime."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Accuracy:
    losses: Mapping[str, float]
    """Each output's worst loss over the samples."""
    fault: str | None = None
    """Why no threshold could pass it."""

    @property
    def loss(self) -> float | None:
        return None if self.fault or not self.losses else max(self.losses.values())

    def passes(self, threshold: float) -> bool:
        return self.loss is not None and self.loss < threshold

    def reason(self, metric: str, threshold: float) -> str | None:
        """Why it does not pass, or None if it does."""
        if self.passes(threshold):
            return None
        if self.loss is None:
            return self.fault or "no output was compared"
        worst = max(self.losses, key=self.losses.__getitem__)
        return f"{metric} {self.loss:.3g} on '{worst}' is not under {threshold:g}"


@dataclass(frozen=True)
class Timing:
    """Calls made back to back."""

    latencies_ms: Sequence[float]
    """Each call's time on the device, without copies."""
    elapsed_ms: float
    """From the first call's start to the last one's end, over all streams."""

    @property
    def median_ms(self) -> float:
        return statistics.median(self.latencies_ms)

    @property
    def p99_ms(self) -> float:
        return sorted(self.latencies_ms)[math.ceil(0.99 * len(self.latencies_ms)) - 1]

    @property
    def throughput_qps(self) -> float:
        return 1000 * len(self.latencies_ms) / self.elapsed_ms

    @classmethod
    def joined(cls, timings: Sequence["Timing"]) -> "Timing":
        latencies = [latency for timing in timings for latency in timing.latencies_ms]
        return cls(latencies, sum(timing.elapsed_ms for timing in timings))


@dataclass(frozen=True)
class Layer:
    name: str
    time_ms: float
    nodes: tuple[str, ...]
    """The ONNX nodes that it computes."""
