"""What all schedulers do: queue requests, advance them a step at a time, and survive a failure."""

from abc import ABC, abstractmethod
from collections import deque

from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.model.tensors import Tensors


class Scheduler(ABC):
    """Generates for any number of requests. Only `submit` may be called from another thread."""

    def __init__(self, model: Steps, max_rows: int) -> None:
        self.model = model
        self.max_rows = max_rows
        """How many requests run at once. The rest wait."""
        self._waiting: deque[Request] = deque()
        self._running: list[Request] = []

    def submit(self, request: Request) -> None:
        """Queue a request. Setting its `is_finished` withdraws it."""
        self._waiting.append(request)

    def advance(self) -> None:
        """Make one step."""
        try:
            self._advance()
        except BaseException as failure:  # Even Ctrl-C leaves the caches half updated.
            self._abandon(failure)
            raise

    def finish(self, requests: list[Request]) -> None:
        """Submit these requests, and advance until all are finished."""
        self._waiting += requests
        while not all(each.is_finished for each in requests):
            self.advance()

    def refuse_all(self, reason: BaseException) -> None:
        """End every request, those that wait too."""
        while self._waiting:
            self._running.append(self._waiting.popleft())
        self._abandon(reason)

    @abstractmethod
    def adopt(self, request: Request, cache: Tensors) -> None:
        """Run a request whose cache is at hand. No step may be under way."""

    @abstractmethod
    def close(self) -> None:
        """Free the caches."""

    @abstractmethod
    def _advance(self) -> None: ...

    def _abandon(self, failure: BaseException) -> None:
        for request in self._running:
            if not request.is_finished:
                request.failure = failure
                request.is_finished = True
        self._running = []
