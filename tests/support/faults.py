"""Fails or kills one write, rename or commit of a command, and checks what that leaves.

Each command runs in a forked process, with its jobs in that same process, so that every point has
a number that is the same on each run.
"""

import errno
import os
import signal
import sqlite3
import sys
from pathlib import Path

from sqlalchemy.engine.default import DefaultDialect

from routetune.storage.ledger import Ledger
from routetune.workers import child, device_jobs, pool

MODES = ("full", "io", "kill", "torn")
_WRITES = os.O_WRONLY | os.O_RDWR
_CHANGES = ("os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.utime")


class Injector:
    """Numbers the points that a command passes, and strikes at one of them.

    `full` and `io` fail the step. `kill` ends the process before it. `torn` lets a file be written,
    cuts it to half, and ends the process.
    """

    def __init__(self, journal, strike_at=None, mode=None):
        self.journal = journal
        self.strike_at = strike_at
        self.mode = mode
        self.passed = 0
        self.to_tear = None

    def install(self):
        real_fsync, real_commit = os.fsync, DefaultDialect.do_commit
        real_save = Ledger.save_trials
        changes = {}

        def fsync(handle):
            self.reach("fsync", "")
            real_fsync(handle)

        def commit(dialect, connection):
            if connection.total_changes != changes.get(connection.dbapi_connection, 0):
                changes[connection.dbapi_connection] = connection.total_changes
                self.reach("commit", "")
            real_commit(dialect, connection)

        def save_trials(ledger, sweep, trials):
            trials = list(trials)
            real_save(ledger, sweep, trials)
            for trial in trials:
                if trial.state.is_finished:
                    self.record("finished", trial.route)

        os.fsync, DefaultDialect.do_commit, Ledger.save_trials = fsync, commit, save_trials
        sys.addaudithook(self.audit)

    def audit(self, event, arguments):
        is_write = event == "open" and arguments[2] & _WRITES and not isinstance(arguments[0], int)
        if is_write or event in _CHANGES:
            path = Path(os.fsdecode(arguments[0])).absolute()
            if path.is_relative_to(Path.cwd()) and path.name != "builds.txt":
                self.reach(event.removeprefix("os."), path)

    def reach(self, kind, path):
        if self.to_tear:
            self.tear()
        self.record("point", kind)
        self.passed += 1
        if self.passed - 1 != self.strike_at:
            return
        self.record("struck", f"{kind} {os.path.relpath(path) if path else ''}")
        if self.mode == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.mode == "torn":
            self.to_tear = path
        elif kind == "commit":
            error = sqlite3.OperationalError("disk I/O error")
            error.sqlite_errorname = "SQLITE_FULL" if self.mode == "full" else "SQLITE_IOERR_FSYNC"
            raise error
        else:
            code = errno.ENOSPC if self.mode == "full" else errno.EIO
            raise OSError(code, os.strerror(code), str(path) or None)

    def tear(self):
        if self.to_tear.is_file():
            os.truncate(self.to_tear, self.to_tear.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)

    def record(self, kind, what):
        os.write(self.journal, f"{kind}\t{what}\n".encode())


def run_jobs_in_this_process():
    """Make `LocalPool` run each job when it is waited for."""

    def collect(self, deadline):
        order = self._queue.pop(0)
        return [(order, child._attempt(order.job, order.log))]

    def reset(self):
        self._queue.clear()
        device_jobs._tasks.clear()
        device_jobs._bound.clear()

    pool.LocalPool._dispatch = lambda self: None
    pool.LocalPool.collect = collect
    pool.LocalPool.reset = reset
    child._log_to = lambda log: log.open("ab").close()
