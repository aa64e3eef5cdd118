"""Starts workers by forking a process that has imported the ONNX libraries, and done nothing else.

That saves each worker over a second. The forked process has never loaded a runtime, opened an
engine or started CUDA, so a worker is as fresh as one that was started from nothing.
"""

import contextlib
import os
import signal
import subprocess
import sys
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection
from pathlib import Path

from routetune.configs.errors import MachineError


class Forker:
    """The process that workers are forked from.

    Use it from one thread: on Linux, its processes die with the thread that started them.
    """

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        module = ["-P", "-u", "-m", "routetune.workers.child"]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            # NumPy's threads would spin on after the gate, during the next timing.
            "OPENBLAS_NUM_THREADS": "1",
            # Its uploader is another thread, and the user's models are their own affair.
            "ORT_DISABLE_TELEMETRY": "1",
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

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def fork(self, connection: Connection, *, reads_models: bool) -> int:
        """Start a worker that serves the connection, and return its process id.

        The ONNX libraries are imported when the first worker that `reads_models` is asked for.
        """
        try:
            self._connection.send((str(Path.cwd()), reads_models))
            reduction.send_handle(self._connection, connection.fileno(), self._process.pid)
            return int(self._connection.recv())
        except (EOFError, OSError):
            raise MachineError(
                "No worker process could be started. Free some memory, or install routetune again."
            ) from None

    def reap(self, pid: int) -> int:
        """Wait for a worker to end. Return its exit code, or minus its signal."""
        with contextlib.suppress(EOFError, OSError):
            self._connection.send(pid)
            return int(self._connection.recv())
        return -signal.SIGKILL  # It died with the forker.

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
