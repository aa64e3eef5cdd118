"""A trial, as the ledger holds it and as callers of the Python API get it.

A field may be added if its default fits the trials that are stored. Any other change needs a
migration.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from routetune.evaluators.backends.results import Timing, parts_of
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.scores.bound import ScoreResult
from routetune.evaluators.passes.precision.repair import Repair
from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.route import Route
from routetune.storage.states import Failure, TrialState

DEFAULT_TRIAL = 0


@dataclass(frozen=True, slots=True)
class Speed:
    """The figures of one engine's timed calls."""

    median_ms: float
    p99_ms: float
    throughput_qps: float
    profiles: tuple["Speed", ...] = ()
    """Each profile's own figures, where there are several."""

    @classmethod
    def of(cls, timing: Timing) -> Self:
        parts = parts_of(timing)
        profiles = tuple(map(cls.of, parts)) if len(parts) > 1 else ()
        return cls(timing.median_ms, timing.p99_ms, timing.throughput_qps, profiles)

    def to_json(self) -> dict[str, float]:
        return {
            "median_ms": self.median_ms,
            "p99_ms": self.p99_ms,
            "throughput_qps": self.throughput_qps,
        }


@dataclass(frozen=True, slots=True)
class PartEngine:
    """The engine that a trial of a model in parts takes from one part's own sweep."""

    sha256: str
    run_options: Mapping[str, str]
    backend: str
    device: str


@dataclass(frozen=True, slots=True)
class Trial:
    """One route, and what has been learned of it. A finished one's state follows from the rest."""

    id: int
    route: Route
    state: TrialState = TrialState.WAITING
    reason: str | None = None
    """Why it cannot win."""
    attempts: int = 0
    """How often it was started. One that was put back to wait does not count."""

    repair: Repair | None = None
    held_out: Accuracy | None = None
    """The repaired engine's accuracy on the samples that its repair was not tuned on."""
    recipe: Recipe | None = None
    model_sha256: str | None = None
    """Of the rewritten model that the engine was built from."""
    engine_sha256: str | None = None
    plans: int = 0
    """Between its kernels. On TensorRT-RTX, each holds an execution context of about 70 MiB."""

    accuracy: Accuracy | None = None
    calibrated_on_generated: bool = False
    is_unproven: bool = False
    """Whether that keeps it from winning."""
    notes: tuple[str, ...] = ()
    """Settings that could not take effect."""
    speed: Speed | None = None
    cost: float | None = None
    """The objective in ms, corrected for drift since the first timing. Lower is better."""
    memory_bytes: int | None = None
    violation: str | None = None
    """The bound on latency or memory that it broke."""

    failure: Failure | None = None
    duplicate_of: int | None = None
    imported_row: Mapping[str, Any] | None = None
    """The row of trtexec's cache, as it was written."""
    parts: Mapping[str, PartEngine] | None = None
    """For a model in parts. Its `engine_sha256` is then a hash of these, and names no file."""

    @property
    def stored_engines(self) -> list[str]:
        """The hashes of the files that its program is made of."""
        if self.parts:
            return [part.sha256 for part in self.parts.values()]
        return [self.engine_sha256] if self.engine_sha256 else []

    @property
    def status(self) -> str:
        """How it ended, or `pending`."""
        return self.state.status

    @property
    def is_default(self) -> bool:
        return self.id == DEFAULT_TRIAL

    @property
    def is_eligible(self) -> bool:
        return self.state is TrialState.ELIGIBLE

    @property
    def loss(self) -> float | None:
        return self.accuracy.loss if self.accuracy else None

    @property
    def score_result(self) -> ScoreResult | None:
        return self.accuracy.score if self.accuracy else None

    @property
    def score(self) -> float | None:
        """Its `--score`, over all the samples."""
        return self.score_result.value if self.score_result else None

    @property
    def median_ms(self) -> float | None:
        return self.speed.median_ms if self.speed else None

    @property
    def p99_ms(self) -> float | None:
        return self.speed.p99_ms if self.speed else None

    @property
    def throughput_qps(self) -> float | None:
        return self.speed.throughput_qps if self.speed else None

    @property
    def run_options(self) -> Mapping[str, str]:
        return self.recipe.run_options if self.recipe else {}

    def unmeasured(self) -> "Trial":
        """The trial as it would wait to be built again, in just the same way."""
        return Trial(
            self.id,
            self.route,
            repair=self.repair,
            held_out=self.held_out,
            recipe=self.recipe,
            model_sha256=self.model_sha256,
        )


def by_route(trials: Iterable[Trial]) -> dict[Route, Trial]:
    """Each finished route, with the trial that measured its engine."""
    finished = {trial.id: trial for trial in trials if trial.state.is_finished}
    measured = {}
    for trial in finished.values():
        original = trial.id if trial.duplicate_of is None else trial.duplicate_of
        if original in finished:
            measured[trial.route] = finished[original]
    return measured
