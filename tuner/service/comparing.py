"""The operations on comparisons. Each waits in the queue, since it needs the device to itself."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Depends

from routetune.configs.disk import StorageError
from routetune.configs.settings import Settings
from routetune.configs.sources import is_function
from routetune.service.state import Own, Record, find_record
from routetune.storage.sweep_record import SweepRecord

router = APIRouter(prefix="/{id}/comparisons/{baseline}")


async def _baseline(baseline: str, service: Own) -> SweepRecord:
    return await find_record(baseline, service)


Baseline = Annotated[SweepRecord, Depends(_baseline)]


@router.get("")
async def show_comparison(record: Record, baseline: Baseline, service: Own) -> dict[str, Any]:
    """Its `queue`, and as `comparison` the JSON of `tune compare`. Either may be null."""
    return await service.status.comparison(record.id, baseline.id)


@router.post("", status_code=202)
async def compare(record: Record, baseline: Baseline, service: Own) -> dict[str, Any]:
    """Queue the timing and scoring of this sweep's winner beside the baseline sweep's."""
    for sweep in (record, baseline):
        _require_comparable(sweep)
    await service.require_room()
    await asyncio.to_thread(service.dispatcher.enqueue, record, baseline.id)
    return await service.status.comparison(record.id, baseline.id)


@router.post("/cancel")
async def cancel_comparison(record: Record, baseline: Baseline, service: Own) -> dict[str, Any]:
    """Stop it."""
    await asyncio.to_thread(service.dispatcher.cancel, record.id, baseline.id)
    return await service.status.comparison(record.id, baseline.id)


def _require_comparable(sweep: SweepRecord) -> None:
    if sweep.finals is None or sweep.finals.winner is None:
        raise StorageError(f"Sweep {sweep.id} has no winner. Compare two sweeps that have one.")
    if _reaches_outside(sweep.settings):
        raise StorageError(
            f"Sweep {sweep.id} uses a plugin, a Python function or Ray, and the service runs none "
            "of them. Compare it from the command line."
        )


def _reaches_outside(settings: Settings) -> bool:
    sources = (*settings.inputs, *settings.reference, *settings.calibration)
    judges = (*settings.metric.values(), (settings.score or "").rpartition("=")[2])
    has_function = any(source.function for source in sources) or any(map(is_function, judges))
    return bool(has_function or settings.plugins or settings.ray)
