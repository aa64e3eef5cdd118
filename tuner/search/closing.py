"""Holds a sweep's finals on the device, and writes down their result."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from routetune.evaluators.results import Timing
from routetune.search import finals
from routetune.search.clock import Clock
from routetune.search.history import History
from routetune.search.rig import Rig
from routetune.search.rounds import DroppedOut, Rounds
from routetune.search.twins import handed_to_simplest
from routetune.search.wave import bounded, failed
from routetune.storage.records import Status, Trial


def close(
    rig: Rig,
    history: History,
    clock: Clock,
    retry: Callable[[Trial], None],
    say: Callable[[str], None],
) -> tuple[dict[str, Any], list[str]]:
    """Return the finals as stored, and notes. A finalist that fails here cannot win."""
    if handed := handed_to_simplest(history):
        history.save(handed)
    while True:
        finalists = _finalists(rig, history, retry)
        rounds, started = Rounds(rig, finalists, say), time.monotonic()

        def has_time_for(count: int, rounds: Rounds = rounds, started: float = started) -> bool:
            return clock.allows((time.monotonic() - started) * (count / rounds.played - 1))

        try:
            decision = finals.hold(finalists, rounds.play_until, has_time_for)
        except DroppedOut as dropped:
            history.save([failed(dropped.trial, dropped.failure)])
            continue
        if decision.winner is not None:
            timing = Timing.joined(rounds.timings[decision.winner])
            if violation := rig.setup.objective.violation(timing):
                history.save([bounded(history[decision.winner], violation)])
                continue
        return _stored(decision, finalists if rounds.played else [], rounds), rounds.notes


def _finalists(rig: Rig, history: History, retry: Callable[[Trial], None]) -> list[Trial]:
    """The default route and the best challenger are built again if their engines are gone."""
    store = rig.folder.engines
    while True:
        default = [trial for trial in history if trial.id == 0 and trial.cost is not None]
        challengers = finals.challengers(list(history))
        needed = [
            *default,
            *challengers[:1],
            *(t for t in history if t.id == 0 and t.status == Status.PENDING),
        ]
        lost = next((trial for trial in needed if not store.is_intact(trial.engine_sha256)), None)
        if lost is None:
            return needed + [t for t in challengers[1:] if store.is_intact(t.engine_sha256)]
        if lost.engine_sha256:
            store.drop(lost.engine_sha256)
        retry(lost)


def _stored(decision: finals.Decision, finalists: list[Trial], rounds: Rounds) -> dict[str, Any]:
    speedups = {id: asdict(speedup) for id, speedup in decision.speedups.items()}
    return {
        "verdict": decision.verdict,
        "winner": decision.winner,
        "rounds": rounds.played,
        "finalists": [
            {"id": trial.id, "speedup": speedups.get(trial.id), **rounds.to_json(trial)}
            for trial in finalists
        ],
        "engines": [trial.engine_sha256 for trial in finalists],
    }
