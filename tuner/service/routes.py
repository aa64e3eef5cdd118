"""The service's operations on the sweeps that it has."""

import asyncio
import itertools
import json
import shutil
import tempfile
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, StreamingResponse
from starlette.background import BackgroundTask

from routetune.api.export import export
from routetune.configs.disk import StorageError, writing
from routetune.configs.settings import Settings
from routetune.evaluators import backends
from routetune.report import forms
from routetune.service import again, comparing
from routetune.service.leftovers import upload_of
from routetune.service.messages import Limits
from routetune.service.state import Own, Record
from routetune.service.view import view_document
from routetune.storage.folder import WorkFolder
from routetune.storage.queue import ACTIVE
from routetune.storage.sweep_record import SweepRecord

_POLL_S = 0.3
_QUIET_POLLS = 30
_MEDIA = {"html": "text/html", "md": "text/markdown", "csv": "text/csv"}

router = APIRouter(prefix="/v1/sweeps")
router.include_router(comparing.router)


@router.get("")
async def list_sweeps(service: Own) -> dict[str, Any]:
    """The JSON of `tune list`."""
    return await service.status.sweeps()


@router.get("/{id}")
async def show(record: Record, service: Own) -> dict[str, Any]:
    """The JSON of `tune show`, and `queue`."""
    return await service.status.sweep(record.id)


@router.get("/{id}/view")
async def view(record: Record, service: Own) -> dict[str, Any]:
    """What the page shows of it. This is for the page alone, and its keys may change."""
    evidence, queue = await service.status.evidence(record.id)
    is_own = upload_of(record, service.folder) is not None
    is_running = service.folder.is_running(record.id)
    return await asyncio.to_thread(
        view_document, evidence, queue, is_own=is_own, is_running=is_running
    )


@router.get("/{id}/form")
def form(
    record: Record, threshold: str | None = None, max_drop: str | None = None
) -> dict[str, Any]:
    """The page's form, filled in to start it again. Its keys too may change."""
    bounds = {"threshold": threshold, "max_drop": max_drop}
    return again.form_document(replace(record, settings=record.settings.updated(bounds)))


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
async def resume(
    record: Record, service: Own, budget: str | None = None, max_trials: str | None = None
) -> dict[str, Any]:
    """Queue it again, under a new budget or number of trials if one is given."""
    given = Settings().updated({"budget": budget, "max_trials": max_trials})
    await service.require_room()
    limits = Limits(given.budget_s, given.max_trials)
    await asyncio.to_thread(service.dispatcher.resume, record, limits)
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
def report(
    record: Record, service: Own, request: Request, format: Literal["html", "md", "csv"] = "html"
) -> Response:
    """The report of `tune report`, whose commands name this server."""
    where = "--server", str(request.base_url).rstrip("/")
    text = forms.render(record.id, format, service.folder.root, where)
    return Response(text, media_type=_MEDIA[format])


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
