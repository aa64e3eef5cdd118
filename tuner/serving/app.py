"""The web application over some bundles, from loading them to the last answer."""

import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.routing import Route

from routetune.configs.errors import ConfigError, MachineError
from routetune.runtime.engine import load
from routetune.serving import kserve, listening, openai, own, tei
from routetune.serving.endpoint import Endpoint
from routetune.serving.exchange import json_response
from routetune.serving.refusals import Refusal
from routetune.serving.site import Site

PROTOCOLS = (openai.PROTOCOL, tei.PROTOCOL, kserve.PROTOCOL, own.PROTOCOL)
# Longer than clients and load balancers keep an idle connection, so that none reuses a closed one.
_KEEP_ALIVE_S = 75


def application(site: Site) -> FastAPI:
    """Every protocol's routes."""
    app = FastAPI(openapi_url=None, exception_handlers={HTTPException: _no_such_route})
    app.router.routes += [
        Route(route.path, Endpoint(route, protocol.error_form, site), methods=[route.method])
        for protocol in PROTOCOLS
        for route in protocol.routes
    ]
    return app


def serve(
    bundles: Sequence[str],
    site: Site,
    host: str,
    port: int,
    on_ready: Callable[[str, Mapping[str, str]], None],
    **loading: Any,
) -> None:
    """Serve until interrupted, and then finish the requests that were accepted.

    `on_ready` is given the URL and each model's task, once all are warm. `loading` goes to `load`.
    """
    paths = _by_name(bundles)
    listener, url = listening.listen(host, port)
    with listener, ExitStack() as opened, running(site, listener) as has_stopped:
        engines = {
            name: opened.enter_context(load(path, **loading)) for name, path in paths.items()
        }
        for engine in engines.values():
            engine.warm_up()
        site.open(engines)
        with suppress(KeyboardInterrupt):
            on_ready(url, {name: engine.task for name, engine in engines.items()})
            has_stopped.wait()
            raise MachineError("The server stopped by itself. Its log has the cause.")


@contextmanager
def running(site: Site, listener: socket.socket) -> Iterator[threading.Event]:
    """Answer requests in a thread. Leaving refuses new connections, and waits for the answers."""
    if sys.platform == "linux":  # Drops a client that has stopped reading.
        stall_ms = round(1000 * site.limits.stall_s)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, stall_ms)
    config = uvicorn.Config(
        application(site),
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_S,
    )
    server, has_stopped = uvicorn.Server(config), threading.Event()

    def run() -> None:
        try:
            server.run([listener])
        finally:
            has_stopped.set()

    threading.Thread(target=run, name="http", daemon=True).start()
    try:
        yield has_stopped
    finally:
        server.should_exit = True
        has_stopped.wait()


def _by_name(bundles: Sequence[str]) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for path in map(Path, bundles):
        if path.stem in paths:
            raise ConfigError(
                f"{paths[path.stem]} and {path} would both be the model '{path.stem}'. Rename one."
            )
        paths[path.stem] = path
    return paths


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    """In the error form of the protocol whose paths begin as this one does."""
    path = request.url.path
    by_start = {"/v1/": openai.PROTOCOL, "/v2/": kserve.PROTOCOL}
    message = f"There is no route {request.method} {path[:200]}. docs/how-to/serve.md lists them."
    document = by_start.get(path[:4], own.PROTOCOL).error_form(Refusal(error.status_code, message))
    response = json_response(document, error.status_code)
    response.headers.update(error.headers or {})
    return response
