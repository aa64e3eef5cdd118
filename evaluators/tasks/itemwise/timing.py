"""Times the call that users make, from raw input to answer, and finds the best size of a batch."""

import random
import statistics
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from routetune.evaluators.data.raw.requests import read, spread
from routetune.evaluators.tasks.base import Task
from routetune.evaluators.tasks.itemwise.base import Itemwise

_MOST_BUDGETS = 5
_PASSES = 3
_LONE_ITEMS = 15
_CLEAR_GAIN = 1.05
"""A smaller batch must be this much faster in every pass, to be more than noise."""


@dataclass(frozen=True)
class _Pass:
    items_per_s: float
    slowest_batch_ms: float


class RequestTimer:
    """Asks a task for the user's own items. A pass in bulk lasts about `pass_s`, at most."""

    def __init__(self, task: Task, pass_s: float) -> None:
        """Only a task that answers item by item stores its raw samples."""
        assert isinstance(task, Itemwise)
        items = read(task.folder)
        self._task, self._items, self._pass_s = task, items, pass_s
        self._calls_ms: list[float] = []
        self._turns = threading.Semaphore(task.streams)
        task.turn = self._timing_the_engine
        feed, most = task.feed, task.batcher.most_rows
        self._usual, self._longest = (
            feed.rows([item], 0, pairs=True, truncate=feed.pads)[0]
            for item in (*spread(items, 1), items[-1])
        )
        self._rows = most(self._usual)
        self._pass(self._rows)  # The first call is slower than any other.
        self._rate = self._pass(self._rows).items_per_s

    def best_budget(self, max_latency_ms: float | None) -> int | None:
        """The fastest of those that keep a batch to the bound. None is no limit."""
        budgets = self._budgets()
        if max_latency_ms is not None:  # A later text may be longer than any of these.
            budgets[0] = self._task.batcher.most_rows(self._longest) * max(1, self._longest.tokens)
        passes: dict[int | None, list[_Pass]] = {budget: [] for budget in budgets}
        for budget in (*budgets, *reversed(budgets)) if budgets[1:] else ():
            self._task.batcher.budget = budget
            passes[budget].append(self._pass(self._count(self._pass_s)))
        best = budgets[-1]
        if budgets[1:]:
            bound = max_latency_ms or float("inf")
            kept = [b for b in budgets if min(p.slowest_batch_ms for p in passes[b]) <= bound]
            best = _fastest({budget: passes[budget] for budget in kept or budgets[-1:]})
        self._task.batcher.budget = best
        return best

    def figures(self) -> dict[str, float]:
        """Items a second in bulk, and the time and the tokens of a usual one alone."""
        count = self._count(3 * self._pass_s)
        rates = [self._pass(count).items_per_s for _ in range(_PASSES)]
        lone = spread(self._items, min(_LONE_ITEMS, count))
        lone_ms = [self._ask_ms([item]) for item in lone]
        return {
            "items_per_s": statistics.median(rates),
            "lone_ms": statistics.median(lone_ms),
            "tokens": self._usual.tokens,
        }

    def _budgets(self) -> list[int | None]:
        """No limit, and then halves of the largest batch, down to one usual item."""
        least = max(1, self._usual.tokens)
        full = self._rows * max(1, self._longest.tokens)
        halves = [full >> n for n in range(1, full.bit_length()) if full >> n >= least]
        return [None, *spread(halves[:-1], _MOST_BUDGETS - 2), *halves[-1:]]

    def _count(self, seconds: float) -> int:
        return max(
            self._rows, min(int(self._rate * seconds), max(len(self._items), 4 * self._rows))
        )

    def _pass(self, count: int) -> _Pass:
        items = spread(self._items, count) * max(1, count // len(self._items))
        random.Random(0).shuffle(items)
        self._calls_ms.clear()
        elapsed_ms = self._ask_ms(items)
        return _Pass(1000 * len(items) / elapsed_ms, max(self._calls_ms))

    def _ask_ms(self, items: list[Any]) -> float:
        start = perf_counter()
        self._task.ask(items)
        return 1000 * (perf_counter() - start)

    @contextmanager
    def _timing_the_engine(self) -> Iterator[None]:
        with self._turns:
            start = perf_counter()
            yield
            self._calls_ms.append(1000 * (perf_counter() - start))


def _fastest(passes: dict[int | None, list[_Pass]]) -> int | None:
    """A budget displaces a larger one only by a clear gain."""
    rates = {budget: [each.items_per_s for each in own] for budget, own in passes.items()}
    best, *smaller = rates
    for budget in smaller:
        if min(rates[budget]) > _CLEAR_GAIN * max(rates[best]):
            best = budget
    return best
