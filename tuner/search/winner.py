"""Holds a sweep's finals on the device, and writes down their result."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from routetune.search import finals, threads
from routetune.search.rounds import DroppedOut, Rounds
from routetune.search.trials import Trials
from routetune.storage.engines import EngineStore
from routetune.storage.sweep_record import Finals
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

    def hold(self, try_again: Callable[[Trial], None]) -> Finals:
        """Choose the winner. A finalist that fails here cannot win, and the finals start over."""
        self.trials.prefer_shortest_routes()
        left_out: set[int] = set()
        while True:
            finalists = self._finalists(try_again, left_out)
            twins = [twin for twin in threads.twins(finalists) if twin.id not in left_out]
            rounds = self.new_rounds([*finalists, *twins])
            try:
                decision = self._play(finalists, rounds)
            except DroppedOut as dropped:
                if threads.is_twin(dropped.trial):
                    left_out.add(dropped.trial.id)
                else:
                    self.trials.record([replace(dropped.trial, failure=dropped.failure)])
                continue
            if decision.winner is not None and (violation := rounds.violation(decision.winner)):
                self.trials.record([replace(self.trials[decision.winner], violation=violation)])
                continue
            self.note(rounds.notes)
            favoured = threads.only_adding_threads(list(self.trials))
            if rounds.was_busy and decision.winner in favoured:
                self.note([threads.NOT_CHOSEN])
                left_out |= favoured
                continue
            timed = finalists if rounds.played else []
            results = [rounds.result(trial, decision.speedups.get(trial.id)) for trial in timed]
            return Finals(
                decision.verdict,
                decision.winner,
                rounds.played,
                tuple(results),
                displaced=decision.displaced,
                thread_gains=threads.gains(decision.winner, rounds.costs),
                was_busy=rounds.was_busy,
            )

    def _play(self, finalists: Sequence[Trial], rounds: Rounds) -> finals.Decision:
        started = time.monotonic()

        def has_time_for(count: int) -> bool:
            round_s = (time.monotonic() - started) / rounds.played
            return self.has_time(round_s * (count - rounds.played))

        return finals.hold(finalists, rounds.play_until, has_time_for)

    def _finalists(self, try_again: Callable[[Trial], None], left_out: set[int]) -> list[Trial]:
        """The default route and the best challenger are built again if their engines are gone."""
        while True:
            default = self.trials[DEFAULT_TRIAL]
            challengers = finals.challengers(t for t in self.trials if t.id not in left_out)
            needed = challengers[:1]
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
