"""The operations that bring a model in: the form, a look at its inputs, and the sweep itself."""

import asyncio
import secrets
import shutil
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from starlette.requests import ClientDisconnect

from routetune.configs.errors import about
from routetune.service import again, fields
from routetune.service.request_files import Files
from routetune.service.state import Own, Service, find_record
from routetune.service.uploads import Upload, UploadError

_TEXT = {"type": "string"}
_FILE = {"type": "string", "format": "binary"}
_MODEL_FIELDS = {"model": _FILE, "weights": {"type": "array", "items": _FILE}}
_SWEEP_FIELDS = {
    **{name: {"type": "array", "items": _FILE} for name in fields.FILES},
    **dict.fromkeys((*fields.TEXT, fields.STAGED, fields.EARLIER), _TEXT),
    **{name: {"type": "array", "items": _TEXT} for name in (*fields.REPEATED, fields.REUSED)},
    **_MODEL_FIELDS,
}

router = APIRouter(prefix="/v1")


def _form(properties: dict[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties}
    return {"requestBody": {"content": {"multipart/form-data": {"schema": schema}}}}


@router.get("/options")
async def options() -> dict[str, Any]:
    """The fields that a sweep can be given, with their labels and help."""
    return fields.form_document()


@router.post("/models", status_code=201, openapi_extra=_form(_MODEL_FIELDS))
async def read_model(request: Request, service: Own) -> dict[str, Any]:
    """Upload a model ahead of its sweep, and learn its inputs. The sweep names it by `upload`."""
    async with _received(request, service, tuple(_MODEL_FIELDS)) as upload:
        model = upload.model()
        signature = await asyncio.wrap_future(service.intake.read_signature(model))
        name = service.staging.keep(model, upload.folder.name)
        upload.folder.rmdir()
    return {fields.STAGED: name, **signature}


@router.post("/sweeps", status_code=202, openapi_extra=_form(_SWEEP_FIELDS))
async def submit(request: Request, response: Response, service: Own) -> dict[str, Any]:
    """Upload a model, and queue its sweep. The text fields are the flags of `tune sweep`."""
    async with _received(request, service, tuple(_SWEEP_FIELDS)) as upload:
        with ExitStack() as stack:
            kept = await _reused(upload, service)
            if name := upload.staged_name():
                kept |= stack.enter_context(service.staging.lent(name))
            place = partial(again.place, folder=service.folder)
            for field, files in kept.items():
                await asyncio.to_thread(upload.take, field, files, place)
            settings = await asyncio.to_thread(upload.settings)
            sweep = await asyncio.wrap_future(service.intake.accept(settings))
    response.headers["Location"] = f"/v1/sweeps/{sweep}"
    return await service.status.sweep(sweep)


async def _reused(upload: Upload, service: Service) -> dict[str, Files]:
    """The files of an earlier sweep that the request asks to use again, by field."""
    wanted, earlier = upload.texts(fields.REUSED), upload.texts(fields.EARLIER)
    if not (wanted or earlier):
        return {}
    if len(earlier) != 1 or not wanted:
        raise UploadError(f"Send one sweep as `{fields.EARLIER}`, and fields as `{fields.REUSED}`.")
    record = await find_record(earlier[0], service)
    found = await asyncio.to_thread(again.files_of, record)
    for field in set(wanted) - found.keys():
        with about(field if field in fields.FILES else fields.REUSED):
            raise UploadError(f"The server has no `{field[:100]}` of sweep {record.id}. Send them.")
    return {field: found[field] for field in wanted}


@asynccontextmanager
async def _received(
    request: Request, service: Service, allowed: tuple[str, ...]
) -> AsyncIterator[Upload]:
    """The request's files, on disk. They are deleted if it is refused."""
    too_large = HTTPException(413, f"An upload is at most {service.max_upload_bytes:,} bytes.")
    if int(request.headers.get("content-length", 0)) > service.max_upload_bytes:
        raise too_large
    await service.require_room()
    folder = service.folder.uploads / secrets.token_hex(8)
    upload = Upload(folder, request.headers.get("content-type", ""), allowed)
    size = 0
    service.arriving.add(folder)
    try:
        async for piece in request.stream():
            size += len(piece)
            if size > service.max_upload_bytes:
                raise too_large
            await asyncio.to_thread(upload.feed, piece)
        yield upload
    except Exception as error:
        try:
            upload.close()
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, ClientDisconnect):
            raise HTTPException(400, "The upload was cut off.") from None
        raise
    finally:
        service.arriving.remove(folder)
