"""The program of the forker and its workers: `python -m routetune.workers.child SOCKET PARENT`."""

import ctypes
import faulthandler
import importlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing import reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from routetune.configs.disk import machine_fault
from routetune.configs.errors import InputError, MachineError
from routetune.evaluators.backends import watch
from routetune.evaluators.errors import RouteFailure
from routetune.storage.states import TrialState
from routetune.workers.executor import Job, JobFailure, LockWait, WorkerBugError

_PR_SET_PDEATHSIG = 1
_WORTH_LOGGING_S = 0.2
# None of these opens a session or starts CUDA, either of which a fork would spoil.
_FOR_ALL = ("routetune.workers.device_jobs", "routetune.workers.jobs")
_FOR_MODELS = ("routetune.evaluators.passes.driver", "routetune.evaluators.tasks.inspection")


def serve(connection: Connection) -> None:
    """Run each job that arrives, until the coordinator hangs up."""
    watch.while_waiting = partial(_telling_of_the_wait, connection)
    while True:
        try:
            job, log = connection.recv()
        except EOFError:
            return
        connection.send(_attempt(job, log))


@contextmanager
def _telling_of_the_wait(connection: Connection) -> Iterator[None]:
    connection.send(LockWait(has_ended=False))
    yield
    connection.send(LockWait(has_ended=True))


def _attempt(job: Job[Any], log: Path) -> Any:
    """Return the job's value or its exception."""
    try:
        _log_to(log)
        started = time.monotonic()
        result = job.run()
        if (seconds := time.monotonic() - started) >= _WORTH_LOGGING_S:
            print(f"{seconds:.1f} s {job.doing}", file=sys.stderr)  # noqa: T201
        return result
    except RouteFailure as failure:
        print(failure.__cause__ or failure, file=sys.stderr)  # noqa: T201
        return JobFailure(TrialState.FAILED, failure.reason, failure.refused_operators)
    except MemoryError:
        return JobFailure(TrialState.CRASHED, f"it ran out of memory while {job.doing}")
    except (InputError, MachineError) as error:
        return error
    except Exception as error:
        if isinstance(error, OSError):
            fault = machine_fault(error, error.filename or "the work folder")
            if fault:
                return fault
        return WorkerBugError(f"A worker failed while {job.doing}:\n{traceback.format_exc()}")


def _log_to(log: Path) -> None:
    """Runtimes write to the descriptors themselves, past Python's streams."""
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)


def die_with(parent: int) -> None:
    """Have this process killed when its parent ends."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.killpg(0, signal.SIGKILL)

    if sys.platform == "linux":  # The kernel's signal also ends a worker that hangs in native code.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
    else:
        threading.Thread(target=watch, daemon=True).start()


def _fork_on_request(control: Connection) -> None:
    """A request is as `Forker.fork` sends it, or is the id of a worker to wait for."""
    forker = os.getpid()
    while True:
        try:
            request = control.recv()
        except EOFError:
            return
        if isinstance(request, int):
            control.send(os.waitstatus_to_exitcode(os.waitpid(request, 0)[1]))
            continue
        folder, reads_models = request
        needed = (*_FOR_ALL, *_FOR_MODELS) if reads_models else _FOR_ALL
        for module in needed:
            importlib.import_module(module)
        with Connection(reduction.recv_handle(control)) as connection:
            if pid := os.fork():
                control.send(pid)
                continue
            control.close()
            os.setsid()
            os.chdir(folder)
            die_with(forker)
            serve(connection)
            return


if __name__ == "__main__":
    die_with(int(sys.argv[2]))
    faulthandler.enable()
    _fork_on_request(Connection(int(sys.argv[1])))
    os._exit(0)
