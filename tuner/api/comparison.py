"""What `compare` gives back."""

from dataclasses import dataclass

from routetune.api.documents import SCHEMA, Document, speedup_document
from routetune.evaluators.backends.results import Speedup
from routetune.storage.trial_record import Trial


@dataclass(frozen=True)
class Comparison:
    """A winner and another engine, timed in the same rounds."""

    sweep: str
    winner: Trial
    against: Trial
    speedup: Speedup
    """Of the winner over the other engine, with its 95% interval."""
    end_to_end_ms: tuple[float, float]
    """Of the winner and of the other engine, with copies."""
    rounds: int
    notes: list[str]
    baseline: str | None = None
    """The sweep or bundle that the other engine came from, if it is no route of this sweep."""
    regressions: tuple[str, ...] = ()
    """How the winner is really worse than that baseline."""

    @property
    def slowdown(self) -> Speedup:
        """How many times as long as the other engine the winner takes."""
        return Speedup(1 / self.speedup.estimate, 1 / self.speedup.high, 1 / self.speedup.low)

    @property
    def verdict(self) -> str:
        """`faster`, `slower` or `no_difference`, said of the winner."""
        if self.speedup.is_real:
            return "faster"
        return "slower" if self.slowdown.is_real else "no_difference"

    def to_json(self) -> Document:
        return {
            "schema": SCHEMA,
            "sweep": self.sweep,
            "verdict": self.verdict,
            "speedup": speedup_document(self.speedup),
            "winner": _side(self.winner, self.end_to_end_ms[0]),
            "against": _side(self.against, self.end_to_end_ms[1]),
            "rounds": self.rounds,
            "notes": self.notes,
            "baseline": self.baseline,
            "regressions": list(self.regressions),
        }


def _side(trial: Trial, end_to_end_ms: float) -> Document:
    return {
        "route": dict(trial.route),
        "status": trial.status,
        "reason": trial.reason,
        "loss": trial.loss,
        "score": trial.score,
        "latency_ms": {"median": trial.median_ms, "p99": trial.p99_ms},
        "throughput_qps": trial.throughput_qps,
        "end_to_end_ms": end_to_end_ms,
        "engine_sha256": trial.engine_sha256,
    }
