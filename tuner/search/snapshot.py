"""A trial as callers of the Python API see it. Unlike the stored record, this form is released."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from routetune.routes.route import Route
from routetune.storage.trial_record import Speed, TrialRecord


class Status(StrEnum):
    """How a trial ended. One that has not, for whatever reason, is pending."""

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
    detail: Mapping[str, Any] = field(default_factory=dict)
    """The keys of its JSON that only some trials have."""
    score: float | None = None
    """Its `--score`, over all the samples."""

    @property
    def kept_nodes(self) -> list[str]:
        """Those that a repair left in the wider type."""
        return list(self.detail.get("repair", {}).get("nodes", ()))

    def afresh(self) -> "Trial":
        """Pending again. Only what its repair found is remembered."""
        repair = {key: value for key, value in self.detail.items() if key == "repair"}
        return Trial(self.id, self.route, detail=repair)


def snapshot(trial: TrialRecord, speed: Speed | None = None) -> Trial:
    """The trial for callers. `speed` takes the place of its screening figures."""
    speed = speed or trial.speed
    return Trial(
        trial.id,
        trial.route,
        status_of(trial),
        trial.reason,
        trial.attempts,
        trial.loss,
        trial.accuracy.losses if trial.accuracy else {},
        speed.median_ms if speed else None,
        speed.p99_ms if speed else None,
        speed.throughput_qps if speed else None,
        trial.cost,
        trial.engine_sha256,
        trial.duplicate_of,
        optional_keys(trial),
        trial.score.value if trial.score else None,
    )


def status_of(trial: TrialRecord) -> Status:
    """The trial's state, in the released words."""
    return Status(trial.state) if trial.state.is_finished else Status.PENDING


def optional_keys(trial: TrialRecord) -> dict[str, Any]:
    """Those keys of a trial's JSON that are left out where they do not apply."""
    keys: dict[str, Any] = {}
    if trial.model_sha256:
        keys["model_sha256"] = trial.model_sha256
    if trial.recipe and trial.recipe.refused:
        keys["refused_operators"] = list(trial.recipe.refused)
    if trial.repair:
        keys["repair"] = {
            "nodes": list(trial.repair.keep),
            "barriers": list(trial.repair.barriers),
            "work_share": trial.repair.work_share,
            "builds": trial.repair.builds,
        }
    if trial.held_out:
        score = trial.held_out.score
        keys["held_out"] = {"loss": trial.held_out.loss, "score": score.value if score else None}
    if trial.calibrated_on_generated:
        keys["calibrated_on_generated"] = {"may_win": not trial.is_unproven}
    if trial.notes:
        keys["notes"] = list(trial.notes)
    if trial.speed and trial.speed.profiles:
        keys["profiles"] = [figures(each) for each in trial.speed.profiles]
    if trial.memory_bytes is not None:
        keys["memory_bytes"] = trial.memory_bytes
    if trial.violation:
        keys["violation"] = trial.violation
    if trial.imported_row is not None:
        keys["imported"] = trial.imported_row
    return keys


def figures(speed: Speed) -> dict[str, float]:
    """One profile's figures, as JSON."""
    return {
        "median_ms": speed.median_ms,
        "p99_ms": speed.p99_ms,
        "throughput_qps": speed.throughput_qps,
    }
