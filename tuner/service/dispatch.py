"""Accepts sweeps into the queue, and runs them: one at a time on each device."""

import os
import subprocess
import sys
import threading
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from routetune.configs.errors import InputError, MachineError
from routetune.configs.settings import Settings
from routetune.evaluators.backends.base import Backend, Machine
from routetune.session.executors import SURVEY_WORKERS
from routetune.session.plan import make_plan
from routetune.session.records import new_record
from routetune.storage.errors import StorageError
from routetune.storage.folder import WorkFolder
from routetune.storage.queue import ACTIVE, Phase, Ticket
from routetune.storage.sweep_record import SweepRecord
from routetune.workers.pool import LocalPool

_PATIENCE_S = 20
_RETRY_S = 5


class Dispatcher:
    """The queue's runner. Each sweep is a `tune resume` in a process that dies with this one."""

    def __init__(self, folder: WorkFolder) -> None:
        self._folder = folder
        self._changed = threading.Condition()
        self._threads: dict[str, threading.Thread] = {}
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._is_closing = False
        self._intake, self._pool = ThreadPoolExecutor(1), LocalPool(SURVEY_WORKERS)
        self._machines: dict[Backend, Machine] = {}
        for ticket in self._tickets():  # Those that were running carry on from their ledger.
            self._wake(ticket.device)

    def accept(self, settings: Settings) -> Future[str]:
        """Check the request in full. Once its id is known, the sweep is safely in the ledger."""
        return self._intake.submit(self._accept, settings)

    def enqueue(self, record: SweepRecord) -> None:
        with self._changed, self._folder.ledger() as ledger:
            if not any(each.sweep == record.id for each in self._tickets()):
                ledger.enqueue(record, record.machine.device)
                self._wake(record.machine.device)

    def cancel(self, sweep: str) -> None:
        with self._changed:
            for ticket in (each for each in self._tickets() if each.sweep == sweep):
                self._save(replace(ticket, phase=Phase.CANCELLED))
            process = self._running.get(sweep)
        if process:
            _stop(process)

    def close(self) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
            processes = list(self._running.values())
        for process in processes:
            _stop(process)
        self._intake.submit(self._pool.__exit__)
        self._intake.shutdown()

    def _accept(self, settings: Settings) -> str:
        try:
            plan = make_plan(settings, self._pool, known=self._machines)
        finally:
            self._pool.reset()  # A worker that probed the GPU would go on holding it.
        record = new_record(plan, [])
        self.enqueue(record)
        return record.id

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
            arguments = [str(os.getpid()), str(self._folder.root), ticket.sweep]
            process = self._running[ticket.sweep] = subprocess.Popen(
                [sys.executable, "-P", "-m", "routetune.service.runner", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,
            )
        said = process.communicate()[0].decode(errors="replace").strip()
        with self._changed:
            del self._running[ticket.sweep]
            if ticket in self._tickets() and not self._is_closing:  # Else it was cancelled.
                error = said or f"Its process ended with code {process.returncode}. Resume it."
                failed = replace(ticket, phase=Phase.FAILED, error=error)
                self._save(failed if process.returncode else replace(ticket, phase=Phase.DONE))

    def _tickets(self) -> list[Ticket]:
        with self._folder.ledger() as ledger:
            return [ticket for ticket in ledger.tickets() if ticket.phase in ACTIVE]

    def _save(self, ticket: Ticket) -> None:
        with self._folder.ledger() as ledger:
            ledger.save_ticket(ticket)


def require_own(folder: WorkFolder, record: SweepRecord) -> None:
    """Refuse a sweep from the command line: it may name plugins or functions."""
    if not str(record.settings.model).startswith(f"{folder.uploads}{os.sep}"):
        raise StorageError(f"Sweep {record.id} was not uploaded. Resume it with `tune resume`.")


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    try:
        process.wait(_PATIENCE_S)
    except subprocess.TimeoutExpired:
        process.kill()
