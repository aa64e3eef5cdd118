"""Lets threads and event loops share one scheduler."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.scheduler import Scheduler

Condition = Callable[[], bool]


class SharedScheduler:
    """Whichever caller lacks a token advances the scheduler for all, while the others wait.

    An event loop cannot do that, so one thread does it for all the requests of event loops.
    """

    def __init__(
        self, scheduler: Scheduler, turn: Callable[[], AbstractContextManager[object]]
    ) -> None:
        """`turn` is entered around each step."""
        self.scheduler = scheduler
        self._turn = turn
        self._changed = threading.Condition()
        self._is_advancing = False
        self._awaited: dict[asyncio.Future[None], Condition] = {}
        self._carried: list[Request] = []
        """The requests of event loops. The thread runs while there are any."""

    @contextmanager
    def running(self, requests: Sequence[Request]) -> Iterator[None]:
        """Submit the requests, and withdraw those that are not finished at the end."""
        try:
            for request in requests:
                self.scheduler.submit(request)
            yield
        finally:
            self.withdraw(requests)

    def withdraw(self, requests: Sequence[Request]) -> None:
        """End these requests, from any thread."""
        with self._changed:
            for request in requests:
                request.is_finished = True
            self._wake()

    def advance_until(self, is_ready: Condition) -> None:
        """Return once the condition holds, whoever's step brought that about."""
        while True:
            with self._changed:
                while not (is_done := is_ready()) and self._is_advancing:
                    self._changed.wait()
                if is_done:
                    return
                self._is_advancing = True
            try:
                self._advance()
            finally:
                with self._changed:
                    self._is_advancing = False
                    self._wake()

    def carry(self, requests: Sequence[Request]) -> None:
        """Have submitted requests run to their end, whether or not anyone waits for them."""
        with self._changed:
            if requests and not self._carried:
                threading.Thread(target=self._drive, name="routetune-generate", daemon=True).start()
            self._carried += requests

    async def until(self, is_ready: Condition) -> None:
        """Return once a condition on carried requests holds."""
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        with self._changed:
            if is_ready():
                return
            self._awaited[future] = is_ready
        try:
            await future
        finally:
            with self._changed:
                self._awaited.pop(future, None)

    def _advance(self) -> None:
        with ExitStack() as stack:
            try:
                stack.enter_context(self._turn())
            except Exception as refusal:  # As when the engine is closed.
                self.scheduler.refuse_all(refusal)
                raise
            self.scheduler.advance()

    def _drive(self) -> None:
        while True:
            with suppress(Exception):  # A failed step's requests hold the failure.
                self.advance_until(lambda: self._carried[0].is_finished)
            with self._changed:
                self._carried = [each for each in self._carried if not each.is_finished]
                if not self._carried:
                    return

    def _wake(self) -> None:
        self._changed.notify_all()
        by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
        for future in [future for future, is_ready in self._awaited.items() if is_ready()]:
            del self._awaited[future]
            by_loop.setdefault(future.get_loop(), []).append(future)
        for loop, futures in by_loop.items():
            with suppress(RuntimeError):  # The loop was closed while it waited.
                loop.call_soon_threadsafe(_resolve, futures)


def _resolve(futures: Sequence[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
