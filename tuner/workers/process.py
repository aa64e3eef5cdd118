"""One worker process, as the coordinator sees it."""

import contextlib
import math
import os
import signal
import time
from collections.abc import Hashable
from multiprocessing import Pipe
from typing import Any

from routetune.storage.states import TrialState
from routetune.workers.executor import JobFailure, LockWait, Order
from routetune.workers.forker import Forker


class Worker:
    """A process that runs one order at a time."""

    def __init__(self, forker: Forker, *, reads_models: bool) -> None:
        self.connection, theirs = Pipe()
        self.order: Order[Any] | None = None
        self.deadline = 0.0
        self.affinities: set[Hashable] = set()
        self._forker = forker
        self._left_s = 0.0
        """Of its order's time limit, while that is paused."""
        self._exit_code: int | None = None
        with theirs:
            self._pid = forker.fork(theirs, reads_models=reads_models)

    def start(self, order: Order[Any]) -> None:
        self.order, self.deadline = order, time.monotonic() + order.timeout_s
        with contextlib.suppress(OSError):  # A dead worker shows when its reply is read.
            self.connection.send((order.job, order.log))

    def reply(self) -> Any:
        """The job's value, its exception or a LockWait. Call it when the connection is readable."""
        assert self.order is not None
        try:
            message = self.connection.recv()
        except (EOFError, OSError):
            self.kill()
            death = _describe_death(self.reap())
            return JobFailure(
                TrialState.CRASHED, f"its process {death} while {self.order.job.doing}"
            )
        # Another sweep's long build is no fault of this trial's.
        if isinstance(message, LockWait) and message.has_ended:
            self.deadline = time.monotonic() + self._left_s
        elif isinstance(message, LockWait):
            self._left_s, self.deadline = self.deadline - time.monotonic(), math.inf
        return message

    def kill(self) -> None:
        if self._exit_code is not None:  # Once it is reaped, its process id may be another's.
            return
        for send in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                send(self._pid, signal.SIGKILL)

    def reap(self) -> int:
        if self._exit_code is None:
            self._exit_code = self._forker.reap(self._pid)
            self.connection.close()
        return self._exit_code


def _describe_death(code: int) -> str:
    if code == -signal.SIGKILL:
        return "was killed (SIGKILL, most likely out of memory)"
    if code < 0:
        names = {member.value: member.name for member in signal.Signals}
        return f"died of {names.get(-code, f'signal {-code}')}"
    return f"exited with code {code}"
