"""A sweep's records, with the few questions that every part of its summary asks of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from routetune.api import wording
from routetune.api.summary.model import Advice
from routetune.evaluators.backends.results import LEAST_GAIN
from routetune.search.objective import Objective
from routetune.storage.sweep_record import Finalist, Finals, SweepRecord
from routetune.storage.trial_record import Speed, Trial


@dataclass(frozen=True)
class Measured:
    """Its trials have their times from screening. Those from the finals are the finalists'."""

    sweep: SweepRecord
    trials: Sequence[Trial]
    is_running: bool = False
    without_paths: Callable[[str], str] = str

    @property
    def finals(self) -> Finals | None:
        return self.sweep.finals

    @cached_property
    def by_id(self) -> dict[int, Trial]:
        return {trial.id: trial for trial in self.trials}

    @cached_property
    def winner(self) -> Trial | None:
        winner = self.finals.winner if self.finals else None
        return None if winner is None else self.by_id[winner]

    @cached_property
    def objective(self) -> Objective:
        profile = self.sweep.plan.model.profile if self.sweep.plan else None
        batch = profile.opt[profile.batched[0]][0] if profile and profile.batches else 1
        return Objective(self.sweep.settings.objective, default_batch=batch)

    @cached_property
    def unit(self) -> str:
        if self.objective.name != "throughput":
            return "p99 ms" if self.objective.name == "p99" else "ms"
        has_batch = self.sweep.plan and self.sweep.plan.model.profile.batches
        return "samples/s" if has_batch else "calls/s"

    def finalist(self, trial: Trial) -> Finalist | None:
        return self.finals.finalist(trial.id) if self.finals else None

    def batch(self, trial: Trial) -> int:
        """The samples in one of its calls."""
        return int(trial.route.get("batch", self.objective.default_batch))

    def cost(self, trial: Trial, speed: Speed) -> float:
        """The objective in ms. Lower is better."""
        return self.objective.cost(speed, self.objective.batch_ratio(trial.route))

    def figure(self, trial: Trial, speed: Speed) -> float:
        """The objective in `unit`."""
        is_rate = self.objective.name == "throughput"
        return speed.throughput_qps * self.batch(trial) if is_rate else self.cost(trial, speed)

    def lag(self, trial: Trial) -> float:
        """The winner's speed-up over this finalist. Over the default route, it is the headline."""
        assert self.winner is not None
        own, best = self.finalist(trial), self.finalist(self.winner)
        assert own and best
        if own.speedup and best.speedup:
            return best.speedup.estimate / own.speedup.estimate
        return self.cost(trial, own.speed) / self.cost(self.winner, best.speed)

    def screening_lead(self, trial: Trial) -> float | None:
        """How many times as fast as the winner it screened, at best. Never shown as a figure."""
        both = (trial, self.winner)
        if self.winner is None or not all(each and each.speed and each.cost for each in both):
            return None
        return self.objective.screening_lead(trial, self.winner)

    def screened_faster(self, trial: Trial) -> bool:
        return (self.screening_lead(trial) or 0) >= LEAST_GAIN

    def advice(self, verb: str, *options: tuple[str, str]) -> Advice:
        return Advice(verb, self.sweep.id, dict(options))


def named(trial: Trial) -> str:
    """A trial's number and route."""
    return f"#{trial.id} {wording.brief_route(trial.route)}"
