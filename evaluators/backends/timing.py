"""How long to warm an engine up, and how many calls to time."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from routetune.evaluators.backends.interleaving import wall_ms
from routetune.evaluators.backends.results import Timing

_MOST_CALLS = 5000
# Each turn that another process takes on an H200 adds about 0.2 ms to a call. Alone, calls differ
# by 1 or 2%.
_STEADY_MS = 0.1
_STEADY_SHARE = 0.03
_MOST_TRIES = 5
_PAUSE_S = 0.05


class Timed(Protocol):
    """A runner or a task that has been given a call to repeat."""

    def time(self, calls: int) -> Timing:
        """Make at least this many calls back to back."""


@dataclass(frozen=True)
class Window:
    """How long to warm an engine up, and then to time it."""

    warm_up_ms: float
    timed_ms: float
    least_calls: int = 3
    least_warm_up_ms: float = 0
    least_timed_ms: float = 0
    """What the user asked for. These two are met, where the first two are only aimed at."""


def measure(timed: Timed, window: Window) -> Timing:
    """Warm it up, and then time it."""
    warm_up = timed.time(1)
    if (calls := _calls(window.warm_up_ms - warm_up.elapsed_ms, warm_up)) > 0:
        warm_up = timed.time(calls)
    _extended(timed, warm_up, window.least_warm_up_ms)
    timing = timed.time(max(window.least_calls, _calls(window.timed_ms, warm_up)))
    return _extended(timed, timing, window.least_timed_ms)


def measure_between_others(timed: Timed, window: Window) -> Timing:
    """Time on a GPU that other processes use too, again while they break in.

    They only ever add time, so if no try is steady the quickest stands.
    """
    tries = [measure(timed, window)]
    while not _is_steady(tries[-1]) and len(tries) < _MOST_TRIES:
        time.sleep(_PAUSE_S)
        tries.append(measure(timed, window))
    return tries[-1] if _is_steady(tries[-1]) else min(tries, key=lambda each: each.median_ms)


def _is_steady(timing: Timing) -> bool:
    """The slowest tenth of the calls is left out, since a tail may be the engine's own."""
    calls = sorted(timing.latencies_ms)
    spread_ms = calls[int(0.9 * len(calls))] - calls[0]
    return spread_ms <= max(_STEADY_MS, _STEADY_SHARE * timing.median_ms)


def _extended(timed: Timed, timing: Timing, least_ms: float) -> Timing:
    """The timing, with as many more calls as make it last this long."""
    parts = [timing]
    elapsed_ms = timing.elapsed_ms
    while elapsed_ms < least_ms:
        parts.append(timed.time(1 + _calls(least_ms - elapsed_ms, parts[-1])))
        elapsed_ms += parts[-1].elapsed_ms
    return Timing.joined(parts) if len(parts) > 1 else timing


def by_the_clock(call: Callable[[], object], calls: int) -> Timing:
    """Time so many calls of any function by the wall clock."""
    latencies_ms = [wall_ms(call) for _ in range(calls)]
    return Timing(latencies_ms, sum(latencies_ms))


def _calls(duration_ms: float, seen: Timing) -> int:
    return min(_MOST_CALLS, int(duration_ms * seen.throughput_qps / 1000))
