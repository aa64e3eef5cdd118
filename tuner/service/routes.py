"""The service's operations on sweeps."""

import asyncio
import itertools
import json
import secrets
import shutil
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import FileResponse, StreamingResponse
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect

from routetune.api.export import export
from routetune.evaluators import backends
from routetune.report import forms
from routetune.service import fields
from routetune.service.dispatch import Dispatcher, require_own
from routetune.service.status import Status
from routetune.service.uploads import Upload
from routetune.storage.errors import StorageError, writing
from routetune.storage.folder import WorkFolder
from routetune.storage.queue import ACTIVE
from routetune.storage.sweep_record import SweepRecord

_POLL_S = 0.3
_QUIET_POLLS = 30
_MEDIA = {"html": "text/html", "md": "text/markdown", "csv": "text/csv"}
_FILE = {"type": "string", "format": "binary"}
_FORM = {
    "type": "object",
    "required": ["model"],
    "properties": {
        **{name: {"type": "array", "items": _FILE} for name in fields.FILES},
        **{name: {"type": "string"} for name in fields.TEXT},
        **{name: {"type": "array", "items": {"type": "string"}} for name in fields.REPEATED},
        "model": _FILE,
    },
}

router = APIRouter(prefix="/v1/sweeps")


@dataclass
class Service:
    """What the operations of one server share."""

    folder: WorkFolder
    status: Status
    dispatcher: Dispatcher
    max_upload_bytes: int
    max_queue: int
    arriving: int = 0

    async def require_room(self) -> None:
        if await self.status.waiting() + self.arriving >= self.max_queue:
            message = f"The queue is full, at {self.max_queue} sweeps. Try again later."
            raise HTTPException(429, message, {"Retry-After": "30"})


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Own = Annotated[Service, Depends(_service)]


async def _record(id: str, service: Own) -> SweepRecord:
    try:
        return await service.status.record(id)
    except StorageError as error:
        raise HTTPException(404, str(error)) from None


Record = Annotated[SweepRecord, Depends(_record)]


@router.post(
    "",
    status_code=202,
    openapi_extra={"requestBody": {"content": {"multipart/form-data": {"schema": _FORM}}}},
)
async def submit(request: Request, response: Response, service: Own) -> dict[str, Any]:
    """Upload a model, and queue its sweep. The text fields are the flags of `tune sweep`."""
    too_large = HTTPException(413, f"An upload is at most {service.max_upload_bytes:,} bytes.")
    if int(request.headers.get("content-length", 0)) > service.max_upload_bytes:
        raise too_large
    await service.require_room()
    folder = service.folder.uploads / secrets.token_hex(8)
    upload, size = Upload(folder, request.headers.get("content-type", "")), 0
    service.arriving += 1
    try:
        async for piece in request.stream():
            size += len(piece)
            if size > service.max_upload_bytes:
                raise too_large
            await asyncio.to_thread(upload.feed, piece)
        sweep = await asyncio.wrap_future(service.dispatcher.accept(upload.settings()))
    except Exception as error:
        try:
            upload.close()
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, ClientDisconnect):
            raise HTTPException(400, "The upload was cut off.") from None
        raise
    finally:
        service.arriving -= 1
    response.headers["Location"] = f"{router.prefix}/{sweep}"
    return await service.status.sweep(sweep)


@router.get("")
async def list_sweeps(service: Own) -> dict[str, Any]:
    """The JSON of `tune list`."""
    return await service.status.sweeps()


@router.get("/{id}")
async def show(record: Record, service: Own) -> dict[str, Any]:
    """The JSON of `tune show`, and `queue`."""
    return await service.status.sweep(record.id)


@router.get("/{id}/events")
async def events(record: Record, service: Own) -> StreamingResponse:
    """Server-sent events: the sweep's JSON whenever it changes, until it leaves the queue."""

    async def changes() -> AsyncIterator[str]:
        last = None
        for polls in itertools.count():
            document = await service.status.sweep(record.id)
            if document != last:
                yield f"event: sweep\ndata: {json.dumps(document)}\n\n"
            elif polls % _QUIET_POLLS == 0:
                yield ": waiting\n\n"
            if (document["queue"] or {}).get("phase") not in ACTIVE:
                return
            last = document
            await asyncio.sleep(_POLL_S)

    return StreamingResponse(changes(), media_type="text/event-stream")


@router.post("/{id}/cancel")
async def cancel(record: Record, service: Own) -> dict[str, Any]:
    """Stop it. Its finished trials are kept."""
    await asyncio.to_thread(service.dispatcher.cancel, record.id)
    return await service.status.sweep(record.id)


@router.post("/{id}/resume", status_code=202)
async def resume(record: Record, service: Own) -> dict[str, Any]:
    """Queue it again."""
    require_own(service.folder, record)
    await service.require_room()
    await asyncio.to_thread(service.dispatcher.enqueue, record)
    return await service.status.sweep(record.id)


@router.get("/{id}/engine")
def engine(record: Record, service: Own) -> FileResponse:
    """The winner's measured bytes."""
    suffix = backends.named(record.machine.backend).engine_suffix if record.plan else ""
    return _download(record, service.folder, "engine", suffix)


@router.get("/{id}/bundle")
def bundle(record: Record, service: Own) -> FileResponse:
    """The winner, with all that `tune verify` needs."""
    return _download(record, service.folder, "bundle", "bundle")


@router.get("/{id}/report")
def report(record: Record, service: Own, format: Literal["html", "md", "csv"] = "html") -> Response:
    """The report of `tune report`."""
    return Response(forms.render(record.id, format, service.folder.root), media_type=_MEDIA[format])


def _download(record: SweepRecord, folder: WorkFolder, format: str, suffix: str) -> FileResponse:
    with writing(folder.downloads):
        folder.downloads.mkdir(exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=folder.downloads))
    try:
        path = export(record.id, output=scratch / "file", format=format, workdir=folder.root)
        if len(list(scratch.iterdir())) > 1:
            raise StorageError("This engine has a weights file beside it. Download the bundle.")
    except BaseException:
        shutil.rmtree(scratch)
        raise
    tidy = BackgroundTask(shutil.rmtree, scratch)
    return FileResponse(
        path,
        filename=f"{record.id}.{suffix}",
        media_type="application/octet-stream",
        background=tidy,
    )
