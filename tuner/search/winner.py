"""Holds a sweep's finals on the device, and writes down their result."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from routetune.search import finals, threads
from routetune.search.interval import speedup_among
from routetune.search.requests import RequestsStage
from routetune.search.rounds import DroppedOut, Rounds
from routetune.search.trials import Trials
from routetune.storage.engines import EngineStore
from routetune.storage.sweep_record import Finalist, Finals
from routetune.storage.trial_record import DEFAULT_TRIAL, Trial


@dataclass(frozen=True)
class FinalsStage:
    """The fresh, interleaved timing of the best trials against the default route."""

    trials: Trials
    engines: EngineStore
    new_rounds: Callable[[Sequence[Trial]], Rounds]
    has_time: Callable[[float], bool]
    """Whether the budget allows so many more seconds."""
    note: Callable[[Sequence[str]], None]
    requests: RequestsStage

    def hold(self, try_again: Callable[[Trial], None]) -> Finals:
        """Choose the winner.

        The finals start over without a finalist that fails in them, and with any route that
        screened faster than their winner.
        """
        self.trials.prefer_shortest_routes()
        left_out: set[int] = set()
        called_up: set[int] = set()
        while True:
            finalists = self._finalists(try_again, left_out, called_up)
            twins = threads.twins(finalists, self.trials)
            contenders = {t.id: t for t in (*finalists, *twins.values()) if t.id not in left_out}
            finalists = [t for t in contenders.values() if not threads.is_stand_in(t)]
            rounds, started = self.new_rounds(list(contenders.values())), time.monotonic()
            rounds.requests = self.requests.new_rounds()
            try:
                decision = self._play(finalists, rounds)
            except DroppedOut as dropped:
                if threads.is_stand_in(dropped.trial):
                    left_out.add(dropped.trial.id)
                else:
                    self.trials.record([replace(dropped.trial, failure=dropped.failure)])
                continue
            if decision.winner is None:
                return _result(decision, finalists, twins, rounds)
            winner = self.trials[decision.winner]
            if violation := rounds.violation(winner.id):
                self.trials.record([replace(winner, violation=f"in the finals, {violation}")])
                continue
            self.note(rounds.notes)
            favoured = threads.only_adding_threads(list(self.trials))
            if rounds.was_busy and winner.id in favoured:
                self.note([threads.NOT_CHOSEN])
                left_out |= favoured
                continue
            barred = left_out | called_up | (favoured if rounds.was_busy else set())
            # Where a faster engine lost at the user's call, only one faster still is called up.
            mark = min([winner, *(self.trials[id] for id in decision.outrun)], key=_screened)
            if not (more := self._overlooked(mark, rounds, barred, time.monotonic() - started)):
                return _result(decision, finalists, twins, rounds)
            called_up |= more

    def _overlooked(
        self, winner: Trial, rounds: Rounds, barred: set[int], played_s: float
    ) -> set[int]:
        """Those that screened faster than the winner, as far as memory and the budget allow."""
        seen = barred | {trial.id for trial in rounds.contenders}
        others = (trial for trial in self.trials if trial.id not in seen)
        room = min(finals.MOST_CONTENDERS, rounds.capacity.contenders) - len(rounds.contenders)
        faster = finals.screened_faster(others, winner, rounds.objective)[: max(0, room)]
        share = (1 + len(faster) / len(rounds.contenders)) * min(finals.LOOKS) / rounds.played
        return {trial.id for trial in faster} if self.has_time(share * played_s) else set()

    def _play(self, finalists: Sequence[Trial], rounds: Rounds) -> finals.Decision:
        started = time.monotonic()

        def has_time_for(count: int) -> bool:
            round_s = (time.monotonic() - started) / rounds.played
            return self.has_time(round_s * (count - rounds.played))

        return finals.hold(finalists, rounds.play_until, has_time_for, lambda: rounds.request_costs)

    def _finalists(
        self, try_again: Callable[[Trial], None], left_out: set[int], called_up: set[int]
    ) -> list[Trial]:
        """Those that must take part are built again if their engines are gone."""
        while True:
            default = self.trials[DEFAULT_TRIAL]
            allowed = [trial for trial in self.trials if trial.id not in left_out]
            challengers = finals.challengers(allowed, on_requests=self.requests.has_samples)
            needed = challengers[:1] + [t for t in allowed if t.id in called_up and t.is_eligible]
            if default.cost is not None or not default.state.is_finished:
                needed.insert(0, default)
            lost = next((trial for trial in needed if not self._is_intact(trial)), None)
            if lost is None:
                return needed + [trial for trial in challengers[1:] if self._is_intact(trial)]
            if lost.engine_sha256:
                self.engines.drop(lost.engine_sha256)
            try_again(lost)

    def _is_intact(self, trial: Trial) -> bool:
        return self.engines.are_intact(trial.stored_engines)


def _screened(trial: Trial) -> float:
    return trial.cost or math.inf


def _result(
    decision: finals.Decision,
    finalists: Sequence[Trial],
    twins: Mapping[int, Trial],
    rounds: Rounds,
) -> Finals:
    def finalist(trial: Trial) -> Finalist:
        assert decision.winner is not None
        lag = speedup_among(rounds.costs, trial.id, decision.winner)
        result = rounds.result(trial, decision.speedups.get(trial.id))
        return replace(result, lag=lag, request_speedup=decision.request_speedups.get(trial.id))

    return Finals(
        decision.verdict,
        decision.winner,
        rounds.played,
        tuple(map(finalist, finalists if rounds.played else ())),
        displaced=decision.displaced,
        thread_gains=threads.gains(decision.winner, twins, rounds.costs),
        was_busy=rounds.was_busy,
        outrun=decision.outrun,
    )
