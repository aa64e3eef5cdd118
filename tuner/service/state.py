"""What the operations of one server share, and how each gets hold of it."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from routetune.configs.disk import StorageError
from routetune.service.dispatch import Dispatcher
from routetune.service.intake import Intake
from routetune.service.leftovers import drop_unused
from routetune.service.refusals import as_sent
from routetune.service.staging import Staging
from routetune.service.status import Status
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import SweepRecord


@dataclass
class Service:
    """One server's work folder, queue and limits."""

    folder: WorkFolder
    status: Status
    dispatcher: Dispatcher
    intake: Intake
    staging: Staging
    max_upload_bytes: int
    max_queue: int
    arriving: set[Path] = field(default_factory=set)
    """The folders of uploads that are under way. Each holds a place in the queue."""

    async def require_room(self) -> None:
        if await self.status.waiting() + len(self.arriving) >= self.max_queue:
            message = f"The queue is full, at {self.max_queue} sweeps. Try again later."
            raise HTTPException(429, message, {"Retry-After": "30"})

    async def drop_unused_uploads(self, *, dry_run: bool = False) -> int:
        """Return their size. Only the server can tell them from those that are arriving."""
        settled = set(self.folder.uploads.glob("*")) - self.arriving
        return await asyncio.to_thread(drop_unused, settled, self.folder, dry_run=dry_run)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Own = Annotated[Service, Depends(_service)]


async def find_record(id: str, service: Own) -> SweepRecord:
    """The sweep that a request's path names."""
    try:
        return await service.status.record(id)
    except StorageError as error:
        raise HTTPException(404, as_sent(str(error), service.folder.uploads)) from None


Record = Annotated[SweepRecord, Depends(find_record)]
