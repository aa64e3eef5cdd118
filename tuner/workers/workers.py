"""Runs one sweep's jobs on an executor."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from routetune.workers import flows
from routetune.workers.executor import Executor, Job, JobFailure, Order
from routetune.workers.flows import Flow

T = TypeVar("T")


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
        return flows.step(Order(job, self._log_of(trial), self._timeout_s, **placement))

    def complete(self, flow: Flow[T], deadline: float | None = None) -> T:
        """Return one flow's result, or raise its failure."""
        return flows.complete(self._executor, flow, deadline)

    def gather(
        self, work: Sequence[Flow[T]], deadline: float | None = None
    ) -> list[T | JobFailure]:
        """Return each flow's result or failure, in order."""
        return flows.gather(self._executor, work, deadline)

    def as_completed(self, work: Iterable[Flow[T]], deadline: float | None = None) -> Iterator[T]:
        """Yield each flow's result as it ends."""
        return flows.run_flows(self._executor, work, deadline)

    def is_bound(self, affinity: Hashable) -> bool:
        """Whether a worker still takes the orders of this affinity."""
        return self._executor.is_bound(affinity)

    def release(self, affinity: Hashable) -> None:
        self._executor.release(affinity)

    def reset(self) -> None:
        """End all workers, so that the next jobs get fresh processes."""
        self._executor.reset()
