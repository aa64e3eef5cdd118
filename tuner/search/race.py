"""The race: time a batch's engines in rounds, and stop timing each once its place is clear."""

import math
import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from routetune.evaluators.backends.interleaving import one_round
from routetune.evaluators.backends.results import Timing
from routetune.evaluators.backends.timing import Window
from routetune.search.objective import Objective

_MOST_ROUNDS = 20
# An engine whose calls outlast a window gets about as much time in all as a quick one, and so
# fewer rounds. The finals order the close ones.
_FEWEST_ROUNDS = 4
# After one short timing there is no measure of noise, so only this far behind is a clear loss.
_CLEAR_LOSS = math.log(1.3)
# Costs closer than this need no ordering here.
_RESOLUTION = 0.005


@dataclass(eq=False)
class Entrant:
    """An engine in the race, with its timings so far."""

    id: int
    can_win: bool = True
    batch_ratio: float = 1.0
    timings: list[Timing] = field(default_factory=list)
    log_costs: list[float] = field(default_factory=list)

    @property
    def level(self) -> float:
        """The logarithm of its median cost."""
        return statistics.median(self.log_costs)


Stopwatch = Callable[[int, Window], Timing | None]
"""Times one entrant. None means that it failed, and leaves the race."""


def race(
    entrants: Sequence[Entrant],
    anchor: tuple[Entrant, float] | None,
    stopwatch: Stopwatch,
    objective: Objective,
    shuffler: random.Random,
    is_late: Callable[[], bool] = lambda: False,
) -> Mapping[int, float]:
    """Return the cost of each entrant that finished.

    The anchor is an earlier leader, with its recorded cost. It runs in every round, and costs are
    scaled by how it does now, so that a drift in the machine's speed favours no wave.
    """
    everyone = [*entrants, anchor[0]] if anchor else list(entrants)
    running = list(everyone)
    for round_number in range(1, _MOST_ROUNDS + 1):
        window = objective.first_window if round_number == 1 else objective.race_window
        turns = {entrant: partial(stopwatch, entrant.id, window) for entrant in running}
        for entrant, timing in one_round(turns, shuffler).items():
            if timing is None:
                running.remove(entrant)
                everyone.remove(entrant)
                continue
            entrant.timings.append(timing)
            entrant.log_costs.append(math.log(objective.cost(timing, entrant.batch_ratio)))
        if round_number == 1:
            for entrant in _time_losers_again(running, stopwatch, objective):
                running.remove(entrant)
                everyone.remove(entrant)
        doubtful = _in_doubt(running, round_number, objective)
        if round_number >= _FEWEST_ROUNDS and _has_had_its_time(doubtful, objective):
            break
        if is_late() or not any(entrant in entrants for entrant in doubtful):
            break
        running = [e for e in running if e in doubtful or e not in entrants]
    shift = 0.0
    if anchor and anchor[0] in everyone:
        leader, recorded_cost = anchor
        shift = math.log(recorded_cost) - leader.level
    return {e.id: math.exp(e.level + shift) for e in entrants if e in everyone}


def _has_had_its_time(entrants: list[Entrant], objective: Objective) -> bool:
    allowed_ms = _MOST_ROUNDS * objective.race_window.timed_ms
    return all(sum(timing.elapsed_ms for timing in e.timings) > allowed_ms for e in entrants)


def _time_losers_again(
    running: list[Entrant], stopwatch: Stopwatch, objective: Objective
) -> list[Entrant]:
    """One disturbed timing must not put an engine out, so each clear loser gets a second.

    Return those that failed in it.
    """
    doubtful = _in_doubt(running, 1, objective)
    losers = [entrant for entrant in running if entrant not in doubtful]
    failed = []
    for entrant in losers:
        timing = stopwatch(entrant.id, objective.first_window)
        if timing is None:
            failed.append(entrant)
            continue
        log_cost = math.log(objective.cost(timing, entrant.batch_ratio))
        if log_cost < entrant.level:
            entrant.timings = [timing]
            entrant.log_costs = [log_cost]
    return failed


def _in_doubt(running: list[Entrant], rounds: int, objective: Objective) -> list[Entrant]:
    allowed = [
        e for e in running if e.can_win and not objective.violation(Timing.joined(e.timings))
    ]
    if not allowed:
        return []
    lead = min(entrant.level for entrant in allowed)
    if rounds == 1:
        return [entrant for entrant in allowed if entrant.level - lead < _CLEAR_LOSS]
    spread = math.sqrt(statistics.fmean(statistics.variance(e.log_costs) for e in allowed))
    error = spread * math.sqrt(2 / rounds)
    close = [entrant for entrant in allowed if entrant.level - lead < _RESOLUTION + 3 * error]
    return close if len(close) > 1 and (2 * error > _RESOLUTION or rounds < 3) else []
