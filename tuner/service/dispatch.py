"""Runs the sweeps and comparisons in the queue: one at a time on each device."""

import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from routetune.configs.disk import StorageError
from routetune.configs.errors import InputError, MachineError
from routetune.service import messages
from routetune.service.leftovers import upload_of
from routetune.service.messages import Limits, RunProgress
from routetune.storage.folder import WorkFolder
from routetune.storage.queue import ACTIVE, Phase, Ticket
from routetune.storage.sweep_record import SweepRecord

_PATIENCE_S = 20
_RETRY_S = 5

Key = tuple[str, str]


class Dispatcher:
    """The queue's runner. Each ticket is run by a process that dies with this one."""

    def __init__(self, folder: WorkFolder) -> None:
        self._folder = folder
        self._changed = threading.Condition()
        self._threads: dict[str, threading.Thread] = {}
        self._running: dict[Key, subprocess.Popen[bytes]] = {}
        self._is_closing = False
        self._progress: dict[Key, RunProgress] = {}
        for ticket in self._tickets():  # Those that were running carry on from their ledger.
            self._wake(ticket.device)

    def progress(self, ticket: Ticket) -> RunProgress | None:
        """What its process last said."""
        return self._progress.get(ticket.key)

    def enqueue(self, record: SweepRecord, baseline: str = "") -> None:
        """Queue a sweep, or its comparison with a baseline, unless that waits or runs already."""
        with self._changed, self._folder.ledger() as ledger:
            for sweep in (record.id, baseline) if baseline else ():
                ledger.sweep(sweep)  # This refuses one that has just been removed.
            if not self._is_active((record.id, baseline)):
                ledger.enqueue(record, record.machine.device, baseline)
                self._wake(record.machine.device)

    def resume(self, record: SweepRecord, limits: Limits) -> None:
        """Queue it again. One from the command line is refused: it may name plugins or code."""
        upload = upload_of(record, self._folder)
        if upload is None:
            raise StorageError(f"Sweep {record.id} was not uploaded. Resume it with `tune resume`.")
        with self._changed, self._folder.ledger() as ledger:
            if not self._is_active((record.id, "")):
                ledger.sweep(record.id)  # This refuses one that has just been removed.
                messages.write_limits(upload, limits)
                self.enqueue(record)
            elif limits != Limits():
                raise StorageError(
                    f"Sweep {record.id} is under way. Cancel it to change its limits."
                )

    @contextmanager
    def holding_back(self, sweep: str) -> Iterator[None]:
        """Keep a sweep out of the queue meanwhile. Refuse if it is in it."""
        with self._changed:
            for ticket in (each for each in self._tickets() if sweep in each.key):
                what = "A comparison of sweep" if ticket.baseline else "Sweep"
                raise StorageError(f"{what} {sweep} is queued or running. Cancel it first.")
            yield

    def cancel(self, sweep: str, baseline: str = "") -> None:
        with self._changed:
            for ticket in (each for each in self._tickets() if each.key == (sweep, baseline)):
                self._save(replace(ticket, phase=Phase.CANCELLED))
            process = self._running.get((sweep, baseline))
        if process:
            _stop(process)

    def close(self) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
            processes = list(self._running.values())
        for process in processes:
            _stop(process)

    def _wake(self, device: str) -> None:
        with self._changed:
            if device not in self._threads:
                self._threads[device] = threading.Thread(
                    target=self._serve, args=[device], daemon=True
                )
                self._threads[device].start()
            self._changed.notify_all()

    def _serve(self, device: str) -> None:
        while not self._is_closing:
            try:
                self._run_next(device)
            except (MachineError, InputError, OSError):  # A full disk, say. The ticket stays.
                traceback.print_exc()
                with self._changed:
                    self._changed.wait(_RETRY_S)

    def _run_next(self, device: str) -> None:
        with self._changed:
            ticket = next((each for each in self._tickets() if each.device == device), None)
            if ticket is None or self._is_closing:
                self._changed.wait()
                return
            ticket = replace(ticket, phase=Phase.RUNNING)
            self._save(ticket)
            arguments = [str(os.getpid()), str(self._folder.root), *ticket.key]
            process = self._running[ticket.key] = subprocess.Popen(
                [sys.executable, "-P", "-m", "routetune.service.runner", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,
            )
        said, outcome = self._listen(ticket.key, process)
        with self._changed:
            del self._running[ticket.key]
            if ticket in self._tickets() and not self._is_closing:  # Else it was cancelled.
                error = said or f"Its process ended with code {process.returncode}. Try again."
                failed = replace(ticket, phase=Phase.FAILED, error=error)
                done = replace(ticket, phase=Phase.DONE, outcome=outcome)
                self._save(failed if process.returncode else done)

    def _listen(self, key: Key, process: "subprocess.Popen[bytes]") -> tuple[str, str | None]:
        """Follow its progress until it ends. Return whatever else it said, and any outcome."""
        assert process.stdout is not None
        said, outcome = [], None
        with process:
            for line in process.stdout:
                if line.startswith(messages.OUTCOME):
                    outcome = line.removeprefix(messages.OUTCOME).decode()
                elif progress := messages.parse_progress(line):
                    self._progress[key] = progress
                else:
                    said.append(line)
        self._progress.pop(key, None)
        return b"".join(said).decode(errors="replace").strip(), outcome

    def _is_active(self, key: Key) -> bool:
        return any(ticket.key == key for ticket in self._tickets())

    def _tickets(self) -> list[Ticket]:
        with self._folder.ledger() as ledger:
            return [ticket for ticket in ledger.tickets() if ticket.phase in ACTIVE]

    def _save(self, ticket: Ticket) -> None:
        with self._folder.ledger() as ledger:
            ledger.save_ticket(ticket)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    try:
        process.wait(_PATIENCE_S)
    except subprocess.TimeoutExpired:
        process.kill()
