"""The operations that look after a server: removing sweeps, cleaning up, and its metrics."""

import asyncio
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from routetune.api.clean import clean
from routetune.api.remove import remove
from routetune.service import metrics
from routetune.service.state import Own, Record

router = APIRouter()


@router.delete("/v1/sweeps/{id}")
async def remove_sweep(record: Record, service: Own) -> dict[str, Any]:
    """The JSON of `tune remove`. A sweep that waits or runs must be cancelled first."""

    def remove_it() -> dict[str, Any]:
        with service.dispatcher.holding_back(record.id):
            return remove(record.id, workdir=service.folder.root)

    document = await asyncio.to_thread(remove_it)
    document["freed_bytes"] += await service.drop_unused_uploads()
    return document


@router.post("/v1/clean")
async def clean_up(
    service: Own, older_than: str | None = None, dry_run: bool = False
) -> dict[str, Any]:
    """The JSON of `tune clean`."""
    document = await asyncio.to_thread(
        clean, older_than=older_than, dry_run=dry_run, workdir=service.folder.root
    )
    document["freed_bytes"] += await service.drop_unused_uploads(dry_run=dry_run)
    if not dry_run:
        service.staging.expire()
    return document


@router.get("/metrics", response_class=PlainTextResponse)
async def read_metrics(service: Own) -> Response:
    """The queue, trials by outcome and disk use, for Prometheus."""
    tickets, states = await service.status.counts()
    content = await asyncio.to_thread(
        metrics.exposition, service.folder, tickets, states, service.max_queue
    )
    return Response(content, media_type=metrics.MEDIA_TYPE)
