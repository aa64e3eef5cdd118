"""The executor for this machine: a pool of workers that stay warm until one fails."""

import time
from collections.abc import Hashable
from multiprocessing.connection import wait
from typing import Any, Self

from routetune.evaluators.backends.probing import has_driver
from routetune.storage.states import TrialState
from routetune.workers.executor import JobFailure, LockWait, Order
from routetune.workers.forker import Forker
from routetune.workers.process import Worker

_LONGEST_WAIT_S = 3600.0


class LocalPool:
    """Worker processes on this machine.

    Use it from one thread: on Linux, a worker dies with the thread that started it.
    """

    devices = 1

    def __init__(self, size: int) -> None:
        self.has_gpu = has_driver()
        self.size = size
        self._workers: list[Worker] = []
        self._queue: list[Order[Any]] = []
        self._forker: Forker | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.reset()
        finally:
            if self._forker:
                self._forker.close()

    @property
    def live_workers(self) -> int:
        return len(self._workers)

    def resize(self, size: int) -> None:
        """Set the number of workers. Call this between orders."""
        self.size = size
        self._retire(self._workers[size:])

    def submit(self, order: Order[Any]) -> None:
        self._queue.append(order)
        self._dispatch()

    def wait(self, deadline: float | None = None) -> list[tuple[Order[Any], Any]]:
        finished = self.collect(deadline)
        for _, result in finished:
            if isinstance(result, Exception) and not isinstance(result, JobFailure):
                raise result
        return finished

    def collect(self, deadline: float | None) -> list[tuple[Order[Any], Any]]:
        """As `wait`, but every error is returned."""
        while True:
            self._dispatch()
            busy = [worker for worker in self._workers if worker.order]
            assert busy, "nothing was submitted"
            soonest = min(deadline or float("inf"), *(worker.deadline for worker in busy))
            pause_s = min(_LONGEST_WAIT_S, max(0.0, soonest - time.monotonic()))
            ready = wait([worker.connection for worker in busy], pause_s)
            now = time.monotonic()
            replies = [
                self._collect(worker, replied=worker.connection in ready)
                for worker in busy
                if worker.connection in ready or worker.deadline <= now
            ]
            finished = [each for each in replies if not isinstance(each[1], LockWait)]
            if finished or (deadline is not None and now >= deadline):
                return finished

    def release(self, affinity: Hashable) -> None:
        for worker in self._workers:
            worker.affinities.discard(affinity)

    def is_bound(self, affinity: Hashable) -> bool:
        return any(affinity in worker.affinities for worker in self._workers)

    def reset(self) -> None:
        self._queue.clear()
        self._retire(list(self._workers))

    def _collect(self, worker: Worker, *, replied: bool) -> tuple[Order[Any], Any]:
        order = worker.order
        assert order is not None
        late = f"it was still {order.job.doing} after {order.timeout_s:g} s (--trial-timeout)"
        result = worker.reply() if replied else JobFailure(TrialState.TIMED_OUT, late)
        if not isinstance(result, LockWait):
            worker.order = None
        # A fault on the device can spoil the process for whatever runs there next.
        if isinstance(result, JobFailure) and (
            result.failure.state != TrialState.FAILED or order.affinity is not None
        ):
            self._retire([worker])
        return order, result

    def _dispatch(self) -> None:
        for order in list(self._queue):
            running = [worker.order for worker in self._workers if worker.order]
            if any(each.alone for each in running) or (order.alone and running):
                return
            if worker := self._worker_for(order):
                self._queue.remove(order)
                if order.affinity is not None:
                    worker.affinities.add(order.affinity)
                worker.start(order)

    def _worker_for(self, order: Order[Any]) -> Worker | None:
        for worker in self._workers:
            if order.affinity in worker.affinities:
                return None if worker.order else worker
        idle = sorted((w for w in self._workers if not w.order), key=lambda w: len(w.affinities))
        wants_room = not idle or (order.affinity is not None and idle[0].affinities)
        if wants_room and len(self._workers) < self.size:
            if not (self._forker and self._forker.is_alive):
                self._forker = Forker()
            self._workers.append(Worker(self._forker, reads_models=order.job.reads_models))
            return self._workers[-1]
        return idle[0] if idle else None

    def _retire(self, workers: list[Worker]) -> None:
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.reap()
            self._workers.remove(worker)
