"""The operations that bring a model in: the form, a look at its inputs, and the sweep itself."""

import asyncio
import secrets
import shutil
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from starlette.requests import ClientDisconnect

from routetune.service import fields
from routetune.service.state import Own, Service
from routetune.service.uploads import Upload

_TEXT = {"type": "string"}
_FILE = {"type": "string", "format": "binary"}
_MODEL_FIELDS = {"model": _FILE, "weights": {"type": "array", "items": _FILE}}
_SWEEP_FIELDS = {
    **{name: {"type": "array", "items": _FILE} for name in fields.FILES},
    **dict.fromkeys((*fields.TEXT, fields.STAGED), _TEXT),
    **{name: {"type": "array", "items": _TEXT} for name in fields.REPEATED},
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
            if name := upload.staged_name():
                model = stack.enter_context(service.staging.lent(name, upload.folder / "model"))
            else:
                model = upload.model()
            sweep = await asyncio.wrap_future(service.intake.accept(upload.settings(model)))
    response.headers["Location"] = f"/v1/sweeps/{sweep}"
    return await service.status.sweep(sweep)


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
