"""A sweep as users see it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from routetune.evaluators.model.specs import BOUNDS
from routetune.search.interval import Speedup
from routetune.search.retention import frontier
from routetune.storage.errors import StorageError
from routetune.storage.records import Sweep, Trial, by_route
from routetune.verbs.errors import NoWinnerError

SCHEMA = 1
_FIGURES = ("median_ms", "p99_ms", "throughput_qps")


@dataclass(frozen=True)
class Contribution:
    """What one of the winner's knobs is worth, from the screening times of two trials."""

    knob: str
    value: str
    speedup: float | None
    """None if no two trials differ in this knob alone."""
    trials: tuple[int, int] | None
    """Without it, and with it."""


@dataclass(frozen=True)
class SweepResult:
    _sweep: Sweep
    _screened: Sequence[Trial]
    _logs: Path

    def __repr__(self) -> str:
        winner = self.winner.route if self.winner else None
        return f"<SweepResult {self.id}: {self.state}, {self.verdict}, winner {winner}>"

    @property
    def id(self) -> str:
        return self._sweep.id

    @property
    def state(self) -> str:
        return "incomplete" if self._sweep.finals is None else "complete"

    @property
    def verdict(self) -> str | None:
        return self._finals.get("verdict")

    @property
    def notes(self) -> Sequence[str]:
        return self._sweep.notes

    @cached_property
    def trials(self) -> Sequence[Trial]:
        """A finalist has its times from the finals."""
        return [
            replace(trial, **{name: self._finalists[trial.id][name] for name in _FIGURES})
            if trial.id in self._finalists
            else trial
            for trial in self._screened
        ]

    @property
    def baseline(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.id == 0), None)

    @property
    def winner(self) -> Trial | None:
        return next((t for t in self.trials if t.id == self._finals.get("winner")), None)

    @property
    def speedup(self) -> Speedup | None:
        """Of the winner over the default route, with its 95% interval."""
        found = self._finalists.get(self._finals.get("winner", -1), {}).get("speedup")
        return found and Speedup(**found)

    def require_winner(self) -> Trial:
        if self._sweep.finals is None:
            raise StorageError(
                f"Sweep {self.id} has not finished, so it has no winner. "
                f"Run `tune resume {self.id}`."
            )
        if self.winner is None:
            raise NoWinnerError(
                f"Sweep {self.id} has no eligible engine. `tune show {self.id}` says why each lost."
            )
        return self.winner

    def to_json(self) -> dict[str, Any]:
        settings, setup, profiles = self._sweep.settings, self._sweep.setup, self._profiles
        return {
            "schema": SCHEMA,
            "sweep": self.id,
            "state": self.state,
            "backend": setup["machine"]["backend"],
            "verdict": self.verdict,
            "baseline": 0,
            "winner": self._finals.get("winner"),
            "speedup": self.speedup and asdict(self.speedup),
            "model": settings["model"],
            "machine": {
                key: setup["machine"][key] for key in ("device", "hardware", "driver", "version")
            },
            "routes": setup["routes"],
            "search": setup["search"],
            "objective": settings["objective"],
            "gate": setup["gate"],
            "inputs": "given" if settings["inputs"] else "generated",
            "shapes": {bound: profiles[0][bound] for bound in BOUNDS} if profiles else None,
            "profiles": profiles,
            "stopped_by": self._finals.get("stopped_by"),
            "rounds": self._finals.get("rounds", 0),
            "earned": [asdict(contribution) for contribution in self._contributions()],
            "frontier": [trial.id for trial in frontier(self._screened)],
            "notes": list(self.notes),
            "trials": [self._trial_json(trial) for trial in self.trials],
        }

    @property
    def _finals(self) -> Mapping[str, Any]:
        return self._sweep.finals or {}

    @property
    def _profiles(self) -> list[dict[str, Any]]:
        return list(self._sweep.setup["info"]["profiles"])

    def _by_profile(self, trial: Trial) -> dict[str, Any]:
        """Each shape's figures, and a decoder's in its own terms."""
        figures = self._finalists.get(trial.id, trial.detail).get("profiles")
        if not figures:
            return {}
        named = [
            {"name": p["name"], **each} for p, each in zip(self._profiles, figures, strict=True)
        ]
        if not self._sweep.setup["info"]["decoder"]:
            return {"profiles": named}
        batch = int(trial.route.get("batch", self._profiles[1]["opt"]["input_ids"][0]))
        return {
            "profiles": named,
            "first_token_ms": figures[0]["median_ms"],
            "tokens_per_s": batch * figures[1]["throughput_qps"],
        }

    @cached_property
    def _finalists(self) -> dict[int, Mapping[str, Any]]:
        return {finalist["id"]: finalist for finalist in self._finals.get("finalists", ())}

    def _trial_json(self, trial: Trial) -> dict[str, Any]:
        finalist = self._finalists.get(trial.id)
        return {
            "id": trial.id,
            "route": dict(trial.route),
            "status": str(trial.status),
            "reason": trial.reason,
            "loss": trial.loss,
            "losses": trial.losses,
            "latency_ms": trial.median_ms and {"median": trial.median_ms, "p99": trial.p99_ms},
            "throughput_qps": trial.throughput_qps,
            "cost": trial.cost,
            "engine_sha256": trial.engine_sha256,
            "duplicate_of": trial.duplicate_of,
            "finals": finalist and {key: finalist[key] for key in ("speedup", "end_to_end_ms")},
            "log": f"{self._logs}/{trial.id}.log",
            **trial.detail,
            **self._by_profile(trial),
        }

    def _contributions(self) -> list[Contribution]:
        """For each knob, the pair of trials nearest to the winner that differ in it alone."""
        if (winner := self.winner) is None:
            return []
        timed = {route: trial for route, trial in by_route(self._screened).items() if trial.cost}
        found = []
        for knob, value in winner.route.items():
            paired = [r for r in timed if r.get(knob) == value and r.without(knob) in timed]
            if not paired:
                found.append(Contribution(knob, value, None, None))
                continue
            route = min(paired, key=lambda route: len(route.items() ^ winner.route.items()))
            before, after = timed[route.without(knob)], timed[route]
            ratio = (before.cost or 0) / (after.cost or 1)
            found.append(Contribution(knob, value, ratio, (before.id, after.id)))
        return sorted(found, key=lambda contribution: -(contribution.speedup or 0))
