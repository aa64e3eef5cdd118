"""Times the call that users make, from raw input to answer, and finds the best size of a batch."""

import random
import statistics
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import dropwhile
from time import perf_counter
from typing import Any

from routetune.evaluators.data.raw.requests import read, spread
from routetune.evaluators.tasks.base import Task
from routetune.evaluators.tasks.itemwise.base import Itemwise

_MOST_BUDGETS = 5
_PASSES = 3
_BULK_PASSES = 12
"""The rate in bulk is taken over as long as this many passes."""
_USUAL_ITEMS = 15
_LONE_REPEATS = 10
_CLEAR_GAIN = 1.05
"""A smaller batch must be this much faster in every pass, to be more than noise."""


class RequestTimer:
    """Asks a task for the user's own items. A pass lasts about `pass_s`, or one full batch."""

    def __init__(self, task: Task, pass_s: float) -> None:
        """Only a task that answers item by item stores its raw samples."""
        assert isinstance(task, Itemwise)
        self._task, self._batcher, self._pass_s = task, task.batcher, pass_s
        self._items = read(task.folder)
        self._engine_ms = 0.0
        self._turns = threading.Semaphore(task.turns)
        task.turn = self._timing_the_engine
        some = [*spread(self._items, _USUAL_ITEMS), self._items[-1]]
        rows = task.feed.rows(some, 0, pairs=True, truncate=task.feed.pads)
        self._some = dict(zip(rows, some, strict=True))
        self._usual = rows[(len(rows) - 1) // 2]
        self._rows = self._batcher.most_rows(self._usual)
        task.warm_shapes()
        task.ask(some[:1])  # The first call is slower than any other.
        self._usual_rate = self._rate(self._rows)
        # Where one batch outlasts a pass, the size of a batch makes little difference.
        self._is_slow = self._rows > self._usual_rate * _PASSES * pass_s

    def best_budget(self, max_latency_ms: float | None) -> int | None:
        """The fastest of those that keep a batch to the bound. None is no limit."""
        *larger, least = self._budgets()
        budgets: list[int | None]
        if max_latency_ms is None:
            budgets = [None, *larger[1:], least] if larger else [None]
        else:  # A later text may be longer than any of these, so there is always a limit.
            budgets = [*dropwhile(lambda n: self._full_batch_ms(n) > max_latency_ms, larger), least]
        tried = [budgets[0], *spread(budgets[1:], _MOST_BUDGETS - 1)]
        best = self._fastest(tried) if tried[1:] and not self._is_slow else tried[0]
        self._batcher.budget = best
        return best

    @property
    def items_in_a_pass(self) -> int:
        """Enough to fill a few batches, unless one is slow."""
        return max(self._count(self._pass_s), self._rows * (1 if self._is_slow else 2))

    def one_pass(self, count: int) -> dict[str, float]:
        """The `figures` of one round, in which every engine is asked for the same items."""
        return self._figures([self._rate(count)], self._lone_ms(_PASSES))

    def figures(self) -> dict[str, float]:
        """Items a second in bulk, and of a usual one: its time alone, its tokens, its form."""
        # Few texts sort into small, padded batches, so one long pass is truer than three short.
        count = max(self._count(_BULK_PASSES * self._pass_s), _PASSES * self._rows)
        rates = [self._rate(count)]
        if count < rates[0] * _PASSES * self._pass_s:
            rates += [self._rate(count) for _ in range(_PASSES - 1)]
        lone_ms = self._lone_ms(_PASSES if self._is_slow else _USUAL_ITEMS)
        if sum(lone_ms) * _LONE_REPEATS < 1000 * self._pass_s:  # The first after a pass are slow.
            lone_ms += self._lone_ms(_USUAL_ITEMS * _LONE_REPEATS)
        return self._figures(rates, lone_ms)

    def _figures(self, rates: list[float], lone_ms: list[float]) -> dict[str, float]:
        return {
            "items_per_s": statistics.median(rates),
            "lone_ms": statistics.median(lone_ms),
            "tokens": self._usual.tokens,
            "pairs": int(isinstance(self._some[self._usual], tuple)),
        }

    def _lone_ms(self, count: int) -> list[float]:
        return [self._ask_ms([item]) for item in spread(self._items, count)]

    def _budgets(self) -> list[int]:
        """The largest batch of these items, and its halves down to one usual item."""
        full = max(self._batcher.most_rows(row) * max(1, row.tokens) for row in self._some)
        return [full >> n for n in range(full.bit_length()) if full >> n >= self._usual.tokens]

    def _full_batch_ms(self, budget: int) -> float:
        """The engine's time for the fullest batch that the budget allows of several items."""
        self._batcher.budget = budget
        sizes = {row: self._batcher.most_rows(row) for row in self._some}
        row = max(sizes, key=lambda row: (sizes[row] > 1, sizes[row] * row.tokens, row.tokens))
        times = []
        for _ in range(2):
            self._task.ask([self._some[row]] * sizes[row])
            times.append(self._engine_ms)
        return min(times)

    def _fastest(self, budgets: list[int | None]) -> int | None:
        """A budget displaces a larger one only by a clear gain."""
        rates: dict[int | None, list[float]] = {budget: [] for budget in budgets}
        for budget in (*budgets, *reversed(budgets)):
            self._batcher.budget = budget
            rates[budget].append(self._rate(self._count(self._pass_s)))
        best = budgets[0]
        for budget in budgets[1:]:
            if min(rates[budget]) > _CLEAR_GAIN * max(rates[best]):
                best = budget
        return best

    def _count(self, seconds: float) -> int:
        most = max(len(self._items), 4 * self._rows)
        return max(self._rows, min(int(self._usual_rate * seconds), most))

    def _rate(self, count: int) -> float:
        items = spread(self._items, count) * -(-count // len(self._items))
        random.Random(0).shuffle(items)
        return 1000 * len(items) / self._ask_ms(items)

    def _ask_ms(self, items: list[Any]) -> float:
        start = perf_counter()
        self._task.ask(items)
        return 1000 * (perf_counter() - start)

    @contextmanager
    def _timing_the_engine(self) -> Iterator[None]:
        with self._turns:
            start = perf_counter()
            yield
            self._engine_ms = 1000 * (perf_counter() - start)
