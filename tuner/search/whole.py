"""Chooses an engine for each part, by gating and timing the model as a whole.

A route of the whole has each part's knobs under that part's name, as in `decoder.precision=fp16`.
"""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from routetune.configs.encoding import digest
from routetune.evaluators.backends.results import Speedup, Timing
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.routes.route import DEFAULT_ROUTE, Route
from routetune.search import finals
from routetune.search.trials import Trials
from routetune.storage.states import Failure, TrialState
from routetune.storage.sweep_record import Finalist, Finals, Round, Verdict
from routetune.storage.trial_record import DEFAULT_TRIAL, Speed, Trial
from routetune.workers.executor import JobFailure

# A round answers several examples with each contender, and so takes seconds.
_MOST_ROUNDS = 24

Choice = Mapping[str, Trial]
"""A trial of each part's own sweep."""


def prefixed(part: str, route: Route) -> Route:
    """A part's route, as the whole writes it."""
    return Route({f"{part}.{knob}": value for knob, value in route.items()})


def own_route(part: str, route: Route) -> Route:
    """One part's share of a route of the whole."""
    named = ((knob.partition("."), value) for knob, value in route.items())
    return Route((knob, value) for (name, _, knob), value in named if name == part)


def engines_sha256(choice: Choice) -> str:
    """One hash of the parts' engines and their run settings."""
    return digest({n: (t.engine_sha256, sorted(t.run_options.items())) for n, t in choice.items()})


@dataclass(frozen=True)
class WholeSearch:
    """Finds the fastest engines that pass together, then holds the finals against the default."""

    defaults: Choice
    candidates: Mapping[str, Sequence[Trial]]
    """For each part, its winner and then ever more accurate ones. The slowest part comes first."""
    trials: Trials
    gate: Callable[[Choice, int], tuple[Accuracy, Timing]]
    """Also takes the number of the trial."""
    has_time: Callable[[], bool]
    announce: Callable[[Trial], None]

    def best(self) -> tuple[Trial, bool]:
        """The trial to meet the default route, and whether the search came to its end.

        If the parts' winners fail together, each part in turn takes the fastest engine that passes
        with those chosen so far.
        """
        leader = self._trial(self.defaults)
        if not all(self.candidates.values()):
            return leader, True
        winners = self._trial({name: own[0] for name, own in self.candidates.items()})
        if winners.is_eligible:
            return winners, True
        chosen = self.defaults
        for name, own in self.candidates.items():
            for candidate in own:
                choice = {**chosen, name: candidate}
                if self.trials.untried([_route(choice)]) and not self.has_time():
                    return leader, False
                if (trial := self._trial(choice)).is_eligible:
                    leader, chosen = trial, choice
                    break
        return leader, True

    def _trial(self, choice: Choice) -> Trial:
        route = _route(choice)
        if self.trials.untried([route]):
            with self.trials.running([route]) as (started,):
                self.announce(*self.trials.record([self._measured(started, choice)]))
        return self.trials.measuring(route)

    def _measured(self, trial: Trial, choice: Choice) -> Trial:
        trial = replace(trial, engine_sha256=engines_sha256(choice))
        if trial.failure:
            return trial
        for name, own in choice.items():
            if not own.is_eligible:
                reason = f"its {name} is {own.state}: {own.reason}"
                return replace(trial, failure=Failure(TrialState.FAILED, reason))
        try:
            accuracy, timing = self.gate(choice, trial.id)
        except JobFailure as failure:
            return replace(trial, failure=failure.failure)
        return replace(trial, accuracy=accuracy, speed=Speed.of(timing), cost=timing.median_ms)


def _route(choice: Choice) -> Route:
    routes = (prefixed(name, trial.route) for name, trial in sorted(choice.items()))
    return Route(change for route in routes for change in route.items()) or DEFAULT_ROUTE


def finalists(trials: Trials, leader: Trial, fastest: Trial | None) -> list[Trial]:
    """The default route, if it ran, the leader, and the fastest of this run or an earlier one."""
    contenders = {trial.id: trial for trial in (trials[DEFAULT_TRIAL], leader, fastest) if trial}
    return [trial for trial in contenders.values() if trial.cost is not None]


def hold_finals(
    contenders: Sequence[Trial],
    play_round: Callable[[int], Mapping[int, Timing]],
    has_time: Callable[[], bool],
) -> Finals:
    """Time the contenders afresh. A round's cost is the time of all its examples."""
    rounds: list[Mapping[int, Timing]] = []

    def play_until(count: int) -> finals.Costs:
        rounds.extend(map(play_round, range(len(rounds), count)))
        return {trial.id: [each[trial.id].elapsed_ms for each in rounds] for trial in contenders}

    decision = finals.hold(
        contenders, play_until, lambda count: count <= _MOST_ROUNDS and has_time()
    )
    if decision.verdict is Verdict.NONE_ELIGIBLE:
        return Finals(decision.verdict, None, 0, ())
    results = tuple(
        _result(trial, [each[trial.id] for each in rounds], decision.speedups.get(trial.id))
        for trial in contenders
    )
    return Finals(
        decision.verdict, decision.winner, len(rounds), results, displaced=decision.displaced
    )


def _result(trial: Trial, timings: Sequence[Timing], speedup: Speedup | None) -> Finalist:
    median_ms = statistics.median(timing.median_ms for timing in timings)
    speed = replace(Speed.of(Timing.joined(timings)), median_ms=median_ms)
    rounds = tuple(Round(tuple(t.latencies_ms), len(t.latencies_ms), t.median_ms) for t in timings)
    return Finalist(trial.id, str(trial.engine_sha256), speed, median_ms, rounds, speedup)
