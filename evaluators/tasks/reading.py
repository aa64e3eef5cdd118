"""An answer that the scheduler works on, as a thread or an event loop reads it."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.sharing import SharedScheduler


class Reading:
    """It starts when it is first read: piece by piece with `for` or `async for`, or with `await`.

    A reader that is slow holds up no other answer. One that is interrupted ends this one.
    """

    def __init__(self, requests: Sequence[Request], shared: SharedScheduler | None) -> None:
        """With no requests, there is no need of a scheduler."""
        self.finish_reason: str | None = None
        """Once it is over: "stop", "length" or "cancelled"."""
        self._requests = requests
        self._shared = shared
        self._unread: deque[Any] = deque()
        self._is_started = False
        self._is_carried = False

    def start(self) -> None:
        """Queue it now, so that it runs beside whichever answer is being read."""
        if self._shared and not self._is_started:
            self._is_started = True
            for request in self._requests:
                self._shared.scheduler.submit(request)

    def close(self) -> None:
        """End it, and free its place. Any thread may call this, at any time."""
        self.finish_reason = self.finish_reason or "cancelled"
        if self._shared:
            self._shared.withdraw(self._requests)

    def finish(self) -> Self:
        """Wait for the rest of it."""
        while not self.finish_reason:
            self._read(streams=False)
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        for request in self._requests:  # Without a lock, which this thread may hold.
            request.is_finished = True

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while not self._unread and not self.finish_reason:
            self._read(streams=True)
        if not self._unread:
            raise StopIteration
        return self._unread.popleft()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        while not self._unread and not self.finish_reason:
            await self._read_later(streams=True)
        if not self._unread:
            raise StopAsyncIteration
        return self._unread.popleft()

    async def news(self) -> list[Any]:
        """Wait for a piece, and return all that have come. At the end there are none."""
        while not self._unread and not self.finish_reason:
            await self._read_later(streams=True)
        pieces = list(self._unread)
        self._unread.clear()
        return pieces

    def __await__(self) -> Generator[Any, None, Self]:
        while not self.finish_reason:
            yield from self._read_later(streams=False).__await__()
        return self

    def has_news(self, streams: bool) -> bool:
        """Whether to `take` now. It holds once all the requests are finished."""
        raise NotImplementedError

    def take(self) -> list[Any]:
        """Return the pieces that have come since the last call, and set any `finish_reason`."""
        raise NotImplementedError

    def _read(self, *, streams: bool) -> None:
        with self._ending_on_failure():
            if self._shared:
                self.start()
                self._shared.advance_until(lambda: self.has_news(streams))
            self._unread += self.take()

    async def _read_later(self, *, streams: bool) -> None:
        with self._ending_on_failure():
            if self._shared:
                self.start()
                if not self._is_carried:
                    self._is_carried = True
                    self._shared.carry(self._requests)
                await self._shared.until(lambda: self.has_news(streams))
            self._unread += self.take()

    @contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise
