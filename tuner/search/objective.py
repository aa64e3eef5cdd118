"""What "fastest" means, and how long a timing must be to tell."""

from dataclasses import dataclass, replace

from routetune.evaluators.backends.results import Timing, parts_of
from routetune.evaluators.backends.timing import Window
from routetune.routes.route import Route
from routetune.storage.trial_record import Speed, Trial

# Fewer calls than this have no 99th percentile apart from their maximum.
_CALLS_FOR_P99 = 100


@dataclass(frozen=True)
class Objective:
    """What a sweep minimises, and the bound on latency that it keeps to."""

    name: str = "latency"
    max_latency_ms: float | None = None
    exempt: tuple[int, ...] = ()
    """The profiles that the bound does not apply to."""
    default_batch: int = 1
    """The samples in one call of the default route."""
    least_round: Window = Window(0, 0, 0)  # noqa: RUF009  It is frozen.
    """What the user asks of each round of the finals."""

    def batch_ratio(self, route: Route) -> float:
        """How many times as many samples as the default route a call of this route takes."""
        return int(route.get("batch", self.default_batch)) / self.default_batch

    def cost(self, timing: Timing | Speed, batch_ratio: float = 1.0) -> float:
        """In ms. For throughput, the time for as many samples as the default route's call takes."""
        if self.name == "throughput":
            return 1000 / timing.throughput_qps / batch_ratio
        return timing.p99_ms if self.name == "p99" else timing.median_ms

    def screening_lead(self, trial: Trial, over: Trial) -> float:
        """How many times as fast it screened: as measured or corrected for drift, at best."""
        assert trial.speed and trial.cost and over.speed and over.cost
        own = self.cost(trial.speed, self.batch_ratio(trial.route))
        other = self.cost(over.speed, self.batch_ratio(over.route))
        return max(other / own, over.cost / trial.cost)

    def violation(self, timing: Timing) -> str | None:
        if self.max_latency_ms is None:
            return None
        bounded = (part for n, part in enumerate(parts_of(timing)) if n not in self.exempt)
        p99_ms = max(part.p99_ms for part in bounded)
        if p99_ms <= self.max_latency_ms:
            return None
        return f"its p99 of {p99_ms:.3g} ms is over --max-latency {self.max_latency_ms:g} ms"

    @property
    def first_window(self) -> Window:
        """Enough to tell a clear loser."""
        return Window(warm_up_ms=5, timed_ms=40 if self.name == "throughput" else 10)

    @property
    def race_window(self) -> Window:
        return self._lengthened(Window(warm_up_ms=5, timed_ms=20))

    @property
    def final_window(self) -> Window:
        window, least = self._lengthened(Window(warm_up_ms=20, timed_ms=60)), self.least_round
        return Window(
            max(window.warm_up_ms, least.warm_up_ms),
            max(window.timed_ms, least.timed_ms),
            max(window.least_calls, least.least_calls),
            least.warm_up_ms,
            least.timed_ms,
        )

    def _lengthened(self, window: Window) -> Window:
        if self.name == "throughput":  # Sustained: long enough for clocks and queues to settle.
            return replace(window, warm_up_ms=4 * window.warm_up_ms, timed_ms=5 * window.timed_ms)
        return replace(window, least_calls=_CALLS_FOR_P99) if self.name == "p99" else window
