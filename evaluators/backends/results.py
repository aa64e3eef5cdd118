"""What evaluating an engine gives back. These load no runtime."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

LEAST_GAIN = 1.01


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
        if isinstance(first := timings[0], Mix):
            columns = zip(*map(parts_of, timings), strict=True)
            return Mix.of([Timing.joined(column) for column in columns], first.weights)
        latencies = [latency for timing in timings for latency in timing.latencies_ms]
        return cls(latencies, sum(timing.elapsed_ms for timing in timings))


@dataclass(frozen=True)
class Mix(Timing):
    """A timing at each of several shapes. Its figures are their weighted means."""

    parts: Sequence[Timing] = ()
    weights: Sequence[float] = ()

    @classmethod
    def of(cls, parts: Sequence[Timing], weights: Sequence[float]) -> Timing:
        if len(parts) == 1:
            return parts[0]
        whole = Timing.joined(parts)
        return cls(whole.latencies_ms, whole.elapsed_ms, parts, weights)

    @property
    def median_ms(self) -> float:
        return statistics.fmean([part.median_ms for part in self.parts], self.weights)

    @property
    def p99_ms(self) -> float:
        return statistics.fmean([part.p99_ms for part in self.parts], self.weights)

    @property
    def throughput_qps(self) -> float:
        return 1 / statistics.fmean([1 / part.throughput_qps for part in self.parts], self.weights)


def parts_of(timing: Timing) -> Sequence[Timing]:
    """The timing of each shape."""
    return timing.parts if isinstance(timing, Mix) else [timing]


@dataclass(frozen=True)
class Speedup:
    """How many times as fast one engine is as another, with an interval."""

    estimate: float
    low: float
    high: float

    @property
    def is_real(self) -> bool:
        """Whether it is beyond noise, and large enough to matter."""
        return self.low > 1 and self.estimate >= LEAST_GAIN

    @property
    def is_in_doubt(self) -> bool:
        """Whether more rounds could well make it real: it is within a quarter margin of that."""
        return not self.is_real and self.estimate * (self.high / self.estimate) ** 0.25 > LEAST_GAIN


@dataclass(frozen=True)
class Layer:
    """One layer of an engine, with its median time."""

    name: str
    time_ms: float
    nodes: tuple[str, ...]
    """The ONNX nodes that it computes."""
