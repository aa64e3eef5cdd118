"""Reads the ledger for the service, through one connection on a thread of its own."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any, TypeVar

from routetune.api import result
from routetune.api.list_sweeps import sweeps_in
from routetune.report.evidence import Evidence, gather
from routetune.service.messages import RunProgress
from routetune.service.refusals import as_sent
from routetune.session.relocation import relocated
from routetune.storage.folder import WorkFolder
from routetune.storage.queue import ACTIVE, Ticket
from routetune.storage.sweep_record import SweepRecord

T = TypeVar("T")


class Status:
    """The service's reads of the ledger."""

    def __init__(
        self, folder: WorkFolder, progress_of: Callable[[Ticket], RunProgress | None]
    ) -> None:
        self._folder = folder
        self._progress_of = progress_of
        self._thread = ThreadPoolExecutor(1)
        self._ledger = self._thread.submit(lambda: folder.ledger()).result()

    def close(self) -> None:
        self._thread.submit(self._ledger.__exit__)
        self._thread.shutdown()

    async def record(self, sweep: str) -> SweepRecord:
        return await self._read(lambda: relocated(self._ledger.sweep(sweep), self._folder.root))

    async def waiting(self) -> int:
        return sum(each.phase in ACTIVE for each in await self._read(self._ledger.tickets))

    async def sweep(self, sweep: str) -> dict[str, Any]:
        """The JSON of `tune show`, with its place in the queue."""

        def read() -> dict[str, Any]:
            tickets = self._ledger.tickets()  # First, so that a sweep said to be done is complete.
            document = result.read(self._folder, self._ledger, sweep).to_json()
            return document | {"queue": self._standing(document["sweep"], tickets)}

        return await self._read(read)

    async def evidence(self, sweep: str) -> tuple[Evidence, dict[str, Any] | None]:
        """What a report shows of it, and its place in the queue."""

        def read() -> tuple[Evidence, dict[str, Any] | None]:
            queue = self._standing(sweep, self._ledger.tickets())
            return gather(self._folder, self._ledger, sweep), queue

        return await self._read(read)

    async def sweeps(self) -> dict[str, Any]:
        """The JSON of `tune list`, with each sweep's place in the queue."""

        def read() -> dict[str, Any]:
            tickets = self._ledger.tickets()
            document = sweeps_in(self._ledger)
            for row in document["sweeps"]:
                row["queue"] = self._standing(row["sweep"], tickets)
            return document

        return await self._read(read)

    async def comparison(self, sweep: str, baseline: str) -> dict[str, Any]:
        """Its place in the queue, and its outcome for as long as both sweeps have those winners."""

        def read() -> dict[str, Any]:
            tickets = self._ledger.tickets()
            stored = next((t.outcome for t in tickets if t.key == (sweep, baseline)), None)
            outcome = json.loads(stored) if stored else None
            sides = {"winner": sweep, "against": baseline}
            if outcome and not all(self._has_won(id, outcome[side]) for side, id in sides.items()):
                return {"queue": None, "comparison": None}
            return {"queue": self._standing(sweep, tickets, baseline), "comparison": outcome}

        return await self._read(read)

    async def counts(self) -> tuple[list[Ticket], dict[str, int]]:
        """Every ticket, and how many trials are in each state."""
        return await self._read(lambda: (self._ledger.tickets(), self._ledger.state_counts()))

    async def _read(self, function: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(function))

    def _has_won(self, sweep: str, side: dict[str, Any]) -> bool:
        """A comparison may write the batch that it ran into a side's route."""
        winner = result.read(self._folder, self._ledger, sweep).winner
        if winner is None or winner.engine_sha256 != side["engine_sha256"]:
            return False
        return all(knob == "batch" for knob, _ in winner.route.items() ^ side["route"].items())

    def _standing(
        self, sweep: str, tickets: list[Ticket], baseline: str = ""
    ) -> dict[str, Any] | None:
        own = next((ticket for ticket in tickets if ticket.key == (sweep, baseline)), None)
        if own is None:
            return None
        rivals = (t for t in tickets if t.phase in ACTIVE and t.device == own.device)
        ahead = sum(ticket.place < own.place for ticket in rivals) if own.phase in ACTIVE else 0
        progress = self._progress_of(own) if own.phase in ACTIVE else None
        return {
            "phase": str(own.phase),
            "ahead": ahead,
            "error": own.error and as_sent(own.error, self._folder.uploads),
            "progress": asdict(progress) if progress else None,
        }
