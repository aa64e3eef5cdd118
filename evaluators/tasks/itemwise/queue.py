"""Joins the requests of all threads into batches.

Nothing waits for company: a batch is made of whatever came while the engine was busy. A caller who
finds the engine free runs its own rows, so a lone request never changes threads.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

from routetune.evaluators.errors import ModelError
from routetune.evaluators.tasks.itemwise import together
from routetune.evaluators.tasks.itemwise.request import Request, Row, Submitted

T = TypeVar("T")
CLOSED = "This engine is closed. Load its bundle again."
_BATCHES_IN_VIEW = 8
"""A batch is chosen from the rows of about this many, so choosing stays cheap in a long queue."""
_BYTES_AHEAD = 64_000_000
"""A request prepares no more rows while it has this much waiting."""


class Queue:
    """Runs `streams` batches at once, while it prepares `ahead` more and answers from the last."""

    def __init__(self, streams: int = 1, ahead: int = 1) -> None:
        self._streams = streams
        self._most_running = streams + ahead
        self._lock = threading.Lock()
        self._room = threading.Condition(self._lock)
        self._held_back = 0
        """How many requests wait for `_room` to prepare more rows."""
        self._open: set[Request[Any]] = set()
        self._waiting: dict[Request[Any], deque[Row]] = {}
        """The requests take turns, in this order, so that a large one holds up no other."""
        self._bytes: dict[Request[Any], int] = {}
        self._texts: list[Request[Any]] = []
        """Lone texts that found every stream busy. One call tokenizes all when one is returned."""
        self._running = 0
        self._is_closed = False
        self._runners = ThreadPoolExecutor(streams + ahead + 1, "routetune-run")
        self._preparers = ThreadPoolExecutor(thread_name_prefix="routetune-prepare")

    @property
    def depth(self) -> int:
        """How many requests have no answer yet."""
        return len(self._open)

    def answer(self, request: Request[T]) -> T:
        """Prepare a request in this thread, and wait for its result."""
        try:
            if self._accept(request):
                self._prepare(request)
            return request.result()
        except BaseException:
            request.fail(CancelledError())  # After Ctrl-C, nobody waits for it.
            raise

    def submit(self, request: Request[T]) -> Submitted[T]:
        """Return at once. Other threads run the request, and prepare it unless that is quick."""
        future = Submitted(request)
        if not self._accept(request):
            return future
        if request.is_quick:
            self._prepare(request, may_run=False)
        else:
            _start(self._preparers, self._prepare, request)
        return future

    def take_idle_stream(self) -> bool:
        """For a caller who needs no batch made: a stream, if one is free and nobody waits."""
        with self._lock:
            is_idle = self._is_idle()
            self._running += is_idle
        return is_idle

    def return_stream(self) -> None:
        """Give a caller's stream to whatever has come meanwhile."""
        with self._lock:
            has_texts = bool(self._texts)
            self._running -= not has_texts
        if has_texts:
            _start(self._runners, self._run_texts)
        else:
            self._start_runners()

    def close(self) -> None:
        """Fail every request that has no answer yet."""
        with self._lock:
            self._is_closed = True
            unanswered = list(self._open)
        for request in unanswered:
            request.fail(ModelError(CLOSED))
        self._runners.shutdown(wait=False)
        self._preparers.shutdown(wait=False)

    def require_open(self) -> None:
        """Raise ModelError once it is closed."""
        if self._is_closed:
            raise ModelError(CLOSED)

    def _accept(self, request: Request[Any]) -> bool:
        """Return whether it is left to the caller to have it prepared."""
        request.on_end.append(self._forget)
        with self._lock:
            self.require_open()
            self._open.add(request)
            if joins := request.text is not None and self._running >= self._streams:
                self._texts.append(request)
        return not joins

    def _forget(self, request: Request[Any]) -> None:
        with self._lock:
            self._open.discard(request)
            self._waiting.pop(request, None)
            self._bytes.pop(request, None)
            if self._held_back:
                self._room.notify_all()
        request.chunks = ()

    def _prepare(self, request: Request[Any], *, may_run: bool = True) -> None:
        """Queue a request's rows a chunk at a time, while the earlier ones run."""
        place = 0
        try:
            if not request.count:
                request.settle()
            for rows in request.chunks:
                for row in rows:
                    row.request, row.place = request, place
                    request.tokens += row.tokens
                    place += 1
                self._put(request, rows, may_run=may_run and place == request.count)
                if request.has_ended:
                    return
        except Exception as error:
            request.fail(error)

    def _run_texts(self) -> None:
        """On a stream that was returned while lone texts waited."""
        self._prepare_texts()
        with self._lock:
            self._running -= 1
            batch = self._take()
            self._running += not batch
        if batch:
            self._run(batch)
        else:
            self.return_stream()

    def _prepare_texts(self) -> None:
        """Those of a call that fails are left to another thread, which prepares each alone."""
        with self._lock:
            requests, self._texts = self._texts, []
        rows = dict(together.rows_of_texts(requests))
        with self._lock:
            for request in filter(self._open.__contains__, rows):
                row = rows[request]
                row.request, row.place, request.tokens = request, 0, row.tokens
                self._waiting[request] = deque([row])
        for request in (each for each in requests if each not in rows):
            _start(self._preparers, self._prepare, request)

    def _put(self, request: Request[Any], rows: list[Row], *, may_run: bool) -> None:
        rows = _in_order(rows) if rows[1:] else rows
        with self._lock:
            while self._bytes.get(request, 0) >= _BYTES_AHEAD:
                self._held_back += 1
                self._room.wait()
                self._held_back -= 1
            if request not in self._open:
                return
            runs_here = may_run and self._is_idle()
            self._waiting.setdefault(request, deque()).extend(rows)
            self._bytes[request] = self._bytes.get(request, 0) + sum(r.size_bytes for r in rows)
            own = self._take() if runs_here else None
        if own:
            self._run(own)
        else:
            self._start_runners()

    def _is_idle(self) -> bool:
        return not self._waiting and self._running < self._streams

    def _start_runners(self) -> None:
        while self._waiting:
            with self._lock:
                batch = self._take()
            if not batch:
                return
            _start(self._runners, self._run, batch)

    def _run(self, batch: list[Row]) -> None:
        """The stream is returned before the answers are made, so that the next batch can run."""
        try:
            self._start_runners()
            outcomes = together.outcomes(batch)
        finally:
            self.return_stream()
        for row, outcome in outcomes:
            if isinstance(outcome, Exception):
                row.request.fail(outcome)
            else:
                row.request.add(row, outcome)

    def _take(self) -> list[Row] | None:
        """The batch of the request whose turn it is, if there is a stream for it."""
        if not self._waiting or self._running >= self._most_running:
            return None
        first = next(iter(self._waiting.values()))[0]
        batcher = first.request.batcher
        room = batcher.room(first)
        in_view = self._in_view(first, room)
        if self._running >= self._streams and sum(map(batcher.weigh, in_view)) < room:
            return None  # More may join it before a stream is free.
        batch = next(each for each in batcher.cut(in_view) if first in each)
        for row in batch:
            self._waiting[row.request].remove(row)
            if row.size_bytes:
                self._bytes[row.request] -= row.size_bytes
        for request in dict.fromkeys(row.request for row in batch):
            if rest := self._waiting.pop(request):
                self._waiting[request] = rest
        self._running += 1
        if self._held_back:
            self._room.notify_all()
        return batch

    def _in_view(self, first: Row, room: int) -> list[Row]:
        """The rows that could share a batch with this one, from the front of each request."""
        batcher, rows, left = first.request.batcher, [], _BATCHES_IN_VIEW * room
        for request in self._waiting if batcher.joins_requests else [first.request]:
            weight = 0
            for row in self._waiting[request] if request.batcher is batcher else ():
                rows.append(row)
                if (weight := weight + batcher.weigh(row)) >= room:
                    break
            if (left := left - weight) <= 0:
                break
        return [row for row in rows if row.kind == first.kind]


def _start(pool: ThreadPoolExecutor, work: Callable[..., None], *arguments: object) -> None:
    try:
        pool.submit(work, *arguments)
    except RuntimeError:  # A pool takes no work once the main thread has ended.
        threading.Thread(target=work, args=arguments).start()


def _in_order(rows: Sequence[Row]) -> list[Row]:
    """The longest first, and otherwise those of a kind together."""
    kinds = {kind: n for n, kind in enumerate(dict.fromkeys(row.kind for row in rows))}
    return sorted(rows, key=lambda row: (-row.tokens, kinds[row.kind]))
