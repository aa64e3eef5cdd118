"""The rows of the ledger."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from routetune.routes.route import Route

Json = Mapping[str, Any]


class Status(StrEnum):
    PENDING = "pending"
    ELIGIBLE = "eligible"
    INACCURATE = "inaccurate"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    DUPLICATE = "duplicate"


@dataclass(frozen=True, slots=True)
class Trial:
    """One route built, gated and timed. Trial 0 is the default route."""

    id: int
    route: Route
    status: Status = Status.PENDING
    reason: str | None = None
    attempts: int = 0
    loss: float | None = None
    losses: Mapping[str, float] = field(default_factory=dict)
    median_ms: float | None = None
    p99_ms: float | None = None
    throughput_qps: float | None = None
    cost: float | None = None
    """The objective in ms, corrected for drift since the first timing. Lower is better."""
    engine_sha256: str | None = None
    duplicate_of: int | None = None
    detail: Json = field(default_factory=dict)

    @property
    def kept_nodes(self) -> list[str]:
        """Those that a repair left in the wider type."""
        return list(self.detail.get("repair", {}).get("nodes", ()))

    def afresh(self) -> "Trial":
        """Pending again. Only what its repair found is remembered."""
        return Trial(
            self.id, self.route, detail={k: v for k, v in self.detail.items() if k == "repair"}
        )


def by_route(trials: Iterable[Trial]) -> dict[Route, Trial]:
    """Each finished route, with the trial that measured its engine."""
    done = {trial.id: trial for trial in trials if trial.status != Status.PENDING}
    return {
        trial.route: done[original]
        for trial in done.values()
        if (original := trial.id if trial.duplicate_of is None else trial.duplicate_of) in done
    }


@dataclass(frozen=True)
class Build:
    engine_sha256: str
    model_sha256: str
    """Of the rewritten model that it was built from."""
    refused: Sequence[str] = ()
    """Operators that had to stay in fp32."""


@dataclass(frozen=True)
class Sweep:
    id: str
    created: float
    touched: float
    identity: Json
    """What the measurements hold for: the model, its workload and the machine."""
    request: str
    """A hash of the routes, gate and objective."""
    settings: Json
    setup: Json
    notes: Sequence[str] = ()
    finals: Json | None = None
    """None until the sweep is complete."""
