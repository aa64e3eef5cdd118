"""The interleaved timer: rounds in which every contender is measured once, in shuffled order.

A machine's speed drifts. Timing all of A and then all of B would credit that drift to one of them,
where a round's results share it and can be compared in pairs. This loads no runtime.
"""

import random
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

Name = TypeVar("Name")
Result = TypeVar("Result")


def interleaved(
    contenders: Mapping[Name, Callable[[], Result]], rounds: int, seed: int = 0
) -> dict[Name, list[Result]]:
    """What each contender returned in every round. Results at one index are of the same round."""
    shuffler = random.Random(seed)
    played = [one_round(contenders, shuffler) for _ in range(rounds)]
    return {name: [results[name] for results in played] for name in contenders}


def one_round(
    contenders: Mapping[Name, Callable[[], Result]], shuffler: random.Random
) -> dict[Name, Result]:
    """Call each contender once. This is for a caller that decides between rounds how to go on."""
    order = shuffler.sample(list(contenders), len(contenders))
    results = {name: contenders[name]() for name in order}
    return {name: results[name] for name in contenders}


def wall_ms(call: Callable[[], object]) -> float:
    """The time that one call takes. `partial(wall_ms, call)` makes any callable a contender."""
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)
