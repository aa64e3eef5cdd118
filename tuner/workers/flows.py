"""Runs many chains of orders side by side, each written as a plain generator."""

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

from routetune.workers.executor import Executor, Job, JobFailure, Order

T = TypeVar("T")
Flow: TypeAlias = Generator[Order[Any], Any, T]
"""Yields orders. Each yield gives the order's value, or raises its JobFailure."""


class OutOfTime(Exception):
    """The deadline passed. All workers have been ended."""


class Workers:
    """An executor, with the timeout and the log that each trial's jobs get.

    A deadline is a time of `time.monotonic()`. Passing it raises OutOfTime.
    """

    def __init__(self, executor: Executor, log_of: Callable[[int], Path], timeout_s: float) -> None:
        self._executor = executor
        self._log_of = log_of
        self._timeout_s = timeout_s

    @property
    def live(self) -> int:
        """How many worker processes this machine has now."""
        return self._executor.live_workers

    def step(self, job: Job[T], trial: int, **placement: Any) -> Flow[T]:
        """A flow of one job. `placement` holds the optional fields of `Order`."""
        return cast(T, (yield Order(job, self._log_of(trial), self._timeout_s, **placement)))

    def complete(self, flow: Flow[T], deadline: float | None = None) -> T:
        """Return one flow's result, or raise its failure."""
        (result,) = self.as_completed([flow], deadline)
        return result

    def gather(
        self, flows: Sequence[Flow[T]], deadline: float | None = None
    ) -> list[T | JobFailure]:
        """Return each flow's result or failure, in order."""

        def numbered(index: int, flow: Flow[T]) -> Flow[tuple[int, T | JobFailure]]:
            try:
                return index, (yield from flow)
            except JobFailure as failure:
                return index, failure

        results = dict(self.as_completed((numbered(*pair) for pair in enumerate(flows)), deadline))
        return [results[index] for index in range(len(flows))]

    def as_completed(self, flows: Iterable[Flow[T]], deadline: float | None = None) -> Iterator[T]:
        """Yield each flow's result as it ends."""
        waiting: dict[Hashable, list[Flow[T]]] = {}
        ready: list[tuple[Flow[T], Any]] = [(flow, None) for flow in flows]
        while True:
            for flow, result in ready:
                advance = flow.throw if isinstance(result, JobFailure) else flow.send
                try:
                    order = advance(result)
                except StopIteration as end:
                    yield end.value
                    continue
                if (key := order.shared_as or order) not in waiting:
                    self._executor.submit(order)
                waiting.setdefault(key, []).append(flow)
            if not waiting:
                return
            finished = self._executor.wait(deadline)
            if not finished:
                self.reset()
                raise OutOfTime
            ready = []
            for order, result in finished:
                ready += [(flow, result) for flow in waiting.pop(order.shared_as or order)]

    def is_bound(self, affinity: Hashable) -> bool:
        """Whether a worker still takes the orders of this affinity."""
        return self._executor.is_bound(affinity)

    def release(self, affinity: Hashable) -> None:
        self._executor.release(affinity)

    def reset(self) -> None:
        """End all workers, so that the next jobs get fresh processes."""
        self._executor.reset()
