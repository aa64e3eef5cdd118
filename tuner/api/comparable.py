"""Puts the times of all a sweep's trials on one scale, so that any two can be divided.

Screening and the finals run at different moments, and the machine's speed drifts in between. A
finalist keeps its figures from the finals. Any other trial's are scaled to those.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import DEFAULT_TRIAL, Speed, Trial


@dataclass(frozen=True, slots=True)
class Comparable:
    """One trial's figures, on its sweep's scale."""

    speed: Speed
    batch: int
    """The samples in one call."""
    cost: float
    """The objective, from `speed`. Lower is better."""
    is_from_finals: bool

    def to_json(self) -> dict[str, Any]:
        return {
            **self.speed.to_json(),
            "batch": self.batch,
            "cost": self.cost,
            "timed_in": "finals" if self.is_from_finals else "screening",
        }


def comparable_figures(sweep: SweepRecord, trials: Sequence[Trial]) -> dict[int, Comparable]:
    """The figures of each timed trial, by its id."""
    objective, default_batch = sweep.settings.objective, _default_batch(sweep)
    finalists = {each.id: each.speed for each in sweep.finals.finalists} if sweep.finals else {}

    def batch_of(trial: Trial) -> int:
        return int(trial.route["batch"]) if "batch" in trial.route else default_batch

    def cost_of(trial: Trial, speed: Speed) -> float:
        if objective == "throughput":
            return 1000 / speed.throughput_qps * default_batch / batch_of(trial)
        return speed.p99_ms if objective == "p99" else speed.median_ms

    def figures(trial: Trial, speed: Speed) -> Comparable:
        return Comparable(speed, batch_of(trial), cost_of(trial, speed), trial.id in finalists)

    found = {t.id: figures(t, finalists[t.id]) for t in trials if t.id in finalists}
    screened = {trial.id: trial.cost for trial in trials if trial.cost}
    leader = sweep.finals.winner if sweep.finals else None
    if leader == DEFAULT_TRIAL:  # Those that screened like its best challenger are shown like that.
        leader = min(found.keys() & screened.keys(), key=screened.__getitem__, default=None)
    ends = [id for id in (leader, DEFAULT_TRIAL) if id is not None]
    anchors = [(screened[id], found[id].cost) for id in ends if id in found and id in screened]
    for trial in trials:
        if trial.id not in found and trial.speed and trial.cost:
            factor = _in_the_finals(trial.cost, anchors) / cost_of(trial, trial.speed)
            found[trial.id] = figures(trial, _scaled(trial.speed, factor, objective))
    return found


def _default_batch(sweep: SweepRecord) -> int:
    if sweep.plan is None:
        return 1
    profile = sweep.plan.model.profile
    return profile.opt[profile.batched[0]][0] if profile.batches else 1


def _in_the_finals(cost: float, anchors: Sequence[tuple[float, float]]) -> float:
    """What a screening cost comes to, given the winner's and the default route's in both stages.

    A route that screened like either of them is shown like it, and one in between stays between.
    """
    if not anchors:
        return cost
    winner_screened, winner_final = anchors[0]
    default_screened, default_final = anchors[-1]
    share = 0.0
    if default_screened > winner_screened:
        share = math.log(cost / winner_screened) / math.log(default_screened / winner_screened)
        share = min(1.0, max(0.0, share))
    winner_drift = math.log(winner_final / winner_screened)
    default_drift = math.log(default_final / default_screened)
    return cost * math.exp((1 - share) * winner_drift + share * default_drift)


def _scaled(speed: Speed, factor: float, objective: str) -> Speed:
    if objective == "p99":  # A tail moves far more than the rest, and says nothing of it.
        p99_ms = factor * speed.p99_ms
        return Speed(min(speed.median_ms, p99_ms), p99_ms, speed.throughput_qps)
    return Speed(factor * speed.median_ms, factor * speed.p99_ms, speed.throughput_qps / factor)
