"""The web application: who may call it, how it fails, and its page."""

import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from routetune import __version__
from routetune.configs.disk import DiskFullError, StorageError
from routetune.configs.errors import InputError, MachineError, NoWinnerError
from routetune.service import routes, submitting, upkeep
from routetune.service.dispatch import Dispatcher
from routetune.service.intake import Intake
from routetune.service.leftovers import drop_unused
from routetune.service.refusals import refusal_document
from routetune.service.staging import NotStagedError, Staging
from routetune.service.state import Service
from routetune.service.status import Status
from routetune.serving import listening
from routetune.storage.folder import WorkFolder

_CODES = {
    InputError: 400,
    NotStagedError: 410,
    StorageError: 409,
    NoWinnerError: 409,
    MachineError: 503,
    DiskFullError: 507,
}
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
    "X-Content-Type-Options": "nosniff",
}


def application(folder: WorkFolder, token: str, max_upload_bytes: int, max_queue: int) -> FastAPI:
    """The web application for a work folder."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with folder.ledger(create=True):
            dispatcher = Dispatcher(folder)
        status = Status(folder, dispatcher.progress)
        intake = Intake(folder, dispatcher.enqueue)
        staging = Staging(folder.staged)
        app.state.service = Service(
            folder, status, dispatcher, intake, staging, max_upload_bytes, max_queue
        )
        yield
        dispatcher.close()
        intake.close()
        status.close()

    async def authorise(
        given: Annotated[
            HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))
        ],
    ) -> None:
        if given is None or not listening.has_token(f"{given.scheme} {given.credentials}", token):
            raise HTTPException(401, listening.NO_TOKEN, listening.CHALLENGE)

    # FastAPI's own documentation pages would load scripts from elsewhere.
    app = FastAPI(
        title="routetune", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None
    )
    for module in (submitting, routes, upkeep):
        app.include_router(module.router, dependencies=[Depends(authorise)])
    app.add_api_route("/healthz", lambda: {"status": "ok"}, summary="Health check")
    static = resources.files("routetune.service").joinpath("static")
    for file in (*static.iterdir(), resources.files("routetune.report").joinpath("report.css")):
        if Path(file.name).suffix in _MEDIA_TYPES:
            path = "/" if file.name == "index.html" else f"/{file.name}"
            app.add_api_route(path, _page(file), include_in_schema=False)
    for kind, code in _CODES.items():
        app.add_exception_handler(kind, _failure(code, folder))
    return app


def serve(
    app: FastAPI, folder: WorkFolder, host: str, port: int, on_ready: Callable[[str], None]
) -> None:
    """Call `on_ready` with the address once connections are taken, and serve until interrupted."""
    with folder.server():
        # A server that was killed leaves the files of requests that were under way.
        drop_unused(folder.uploads.glob("*"), folder)
        shutil.rmtree(folder.downloads, ignore_errors=True)
        listener, url = listening.listen(host, port)
        on_ready(url)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)
        uvicorn.Server(config).run([listener])


def _page(file: Traversable) -> Callable[[], Response]:
    content = file.read_bytes()
    media_type = _MEDIA_TYPES[Path(file.name).suffix]
    return lambda: Response(content, media_type=media_type, headers=_PAGE_HEADERS)


def _failure(code: int, folder: WorkFolder) -> Callable[[Request, Exception], Response]:
    def answer(request: Request, error: Exception) -> Response:
        return JSONResponse(refusal_document(error, folder.uploads), code)

    return answer
