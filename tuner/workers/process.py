"""One worker process, as the coordinator sees it."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Hashable
from multiprocessing import Pipe
from typing import Any

from routetune.storage.records import Status
from routetune.workers.tasks import Task, TaskFailure


class Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        self.task: Task[Any] | None = None
        self.deadline = 0.0
        self.seats: set[Hashable] = set()
        module = ["-P", "-u", "-m", "routetune.workers.child"]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            # NumPy's threads would spin on after the gate, during the next timing.
            "OPENBLAS_NUM_THREADS": "1",
        }
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, *module, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment,
                start_new_session=True,  # Ctrl-C is for the coordinator, which then ends us.
            )

    def start(self, task: Task[Any]) -> None:
        self.task, self.deadline = task, time.monotonic() + task.timeout_s
        with contextlib.suppress(OSError):  # A dead worker shows when its reply is read.
            self.connection.send((task.job, task.log))

    def reply(self) -> Any:
        """The job's value or exception. Call this when the connection is readable."""
        assert self.task is not None
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            death = _describe_death(self._process.returncode or 0)
            return TaskFailure(Status.CRASHED, f"its process {death} while {self.task.job.doing}")

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def reap(self) -> None:
        self._process.wait()
        self.connection.close()


def _describe_death(code: int) -> str:
    if code == -signal.SIGKILL:
        return "was killed (SIGKILL, most likely out of memory)"
    if code < 0:
        names = {member.value: member.name for member in signal.Signals}
        return f"died of {names.get(-code, f'signal {-code}')}"
    return f"exited with code {code}"
