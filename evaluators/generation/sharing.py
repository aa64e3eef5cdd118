"""Lets threads share one scheduler, with no thread of its own."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.scheduler import Scheduler


class SharedScheduler:
    """Whichever caller lacks a token advances the scheduler for all, while the others wait."""

    def __init__(
        self, scheduler: Scheduler, turn: Callable[[], AbstractContextManager[object]]
    ) -> None:
        """`turn` is entered around each step."""
        self.scheduler = scheduler
        self._turn = turn
        self._changed = threading.Condition()
        self._is_advancing = False

    @contextmanager
    def running(self, requests: Sequence[Request]) -> Iterator[None]:
        """Submit the requests, and withdraw those that are not finished at the end."""
        try:
            for request in requests:
                self.scheduler.submit(request)
            yield
        finally:
            for request in requests:
                request.is_finished = True

    def advance_until(self, is_ready: Callable[[], bool]) -> None:
        """Return once the condition holds, whoever's step brought that about."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: is_ready() or not self._is_advancing)
                if is_ready():
                    return
                self._is_advancing = True
            try:
                with self._turn():
                    self.scheduler.advance()
            finally:
                with self._changed:
                    self._is_advancing = False
                    self._changed.notify_all()
